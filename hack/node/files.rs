//! What a pod reads from the cluster: the downward API, Secrets and ConfigMaps, and the volumes made of them.

use std::collections::BTreeMap;
use std::fs;
use std::path::{Component, Path};

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use ratline::decide::base::object::{items, text};
use serde_json::Value;

use crate::node::{Node, Result};

pub type Data = BTreeMap<String, Vec<u8>>;

/// The value of a `fieldRef`, such as `metadata.name` or `metadata.annotations['a']`.
pub fn field(pod: &Value, reference: &Value) -> String {
    let path = text(reference, "/fieldPath");
    let (path, key) = path.strip_suffix("']").and_then(|path| path.split_once("['")).unwrap_or((path, ""));
    let value = path.split('.').chain([key]).filter(|part| !part.is_empty()).fold(pod, |value, part| &value[part]);
    value.as_str().unwrap_or_default().to_owned()
}

/// The content of the Secret or ConfigMap that `reference` names. One that is optional may be absent.
pub async fn data(node: &Node, pod: &Value, kind: &str, reference: &Value) -> Result<Data> {
    let name = reference["secretName"].as_str().unwrap_or(text(reference, "/name"));
    let Some(object) = node.api(kind, text(pod, "/metadata/namespace")).get_opt(name).await? else {
        return if reference["optional"] == true { Ok(Data::new()) } else { Err(format!("no {kind} {name}").into()) };
    };
    let mut data = Data::new();
    for (field, is_encoded) in [("data", kind == "Secret"), ("binaryData", true)] {
        for (key, value) in object.data[field].as_object().into_iter().flatten() {
            let value = value.as_str().unwrap_or_default();
            data.insert(key.clone(), if is_encoded { BASE64_STANDARD.decode(value)? } else { value.into() });
        }
    }
    Ok(data)
}

/// Writes a volume's files into `folder`. Any other kind of volume is an empty folder.
pub async fn mount(node: &Node, pod: &Value, volume: &Value, folder: &Path) -> Result<()> {
    fs::create_dir_all(folder)?;
    for source in items(volume, "/projected/sources").iter().chain([volume]) {
        for (kind, reference) in [("Secret", source.get("secret")), ("ConfigMap", source.get("configMap"))] {
            let Some(reference) = reference else { continue };
            let chosen = items(reference, "/items");
            for (key, content) in data(node, pod, kind, reference).await? {
                let renamed = chosen.iter().filter(|item| item["key"] == key).map(|item| text(item, "/path"));
                for path in renamed.chain(chosen.is_empty().then_some(key.as_str())) {
                    write(&folder.join(relative(path)), &content)?;
                }
            }
        }
        for item in items(source, "/downwardAPI/items") {
            write(&folder.join(relative(text(item, "/path"))), field(pod, &item["fieldRef"]).as_bytes())?;
        }
    }
    Ok(())
}

/// A path that stays inside whatever folder it is joined to.
pub fn relative(path: &str) -> std::path::PathBuf {
    Path::new(path).components().filter(|part| matches!(part, Component::Normal(_))).collect()
}

/// Replaces a file in one step, so that the process never reads half of it.
pub fn write(path: &Path, content: &[u8]) -> Result<()> {
    if fs::read(path).is_ok_and(|present| present == content) {
        return Ok(());
    }
    let folder = path.parent().ok_or("a file needs a folder")?;
    fs::create_dir_all(folder)?;
    let draft = folder.join("..draft");
    fs::write(&draft, content)?;
    Ok(fs::rename(draft, path)?)
}
