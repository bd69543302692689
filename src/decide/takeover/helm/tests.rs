use std::io::Write;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use serde_json::{Value, json};

use super::*;
use crate::decide::base::limits::Limits;
use crate::decide::base::object::ObjectKey;

fn decode(stored: &Value) -> Result<Release, String> {
    let mut encoder = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::fast());
    write!(encoder, "{stored}").unwrap();
    Release::decode(BASE64_STANDARD.encode(encoder.finish().unwrap()).as_bytes(), &Limits::DEFAULT)
}

#[test]
fn objects_come_from_the_manifest_its_lists_and_the_crds_folder() {
    let named = |name: &str| json!({"kind": "Thing", "metadata": {"name": name}});
    let list = json!({"kind": "List", "items": [{"kind": "ThingList", "items": [{"metadata": {"name": "b"}}]}]});
    let file = |path: &str, name: &str| json!({"name": path, "data": BASE64_STANDARD.encode(named(name).to_string())});
    let files = [file("crds/c.yaml", "c"), file("crds/README.md", "x"), file("examples/y.yaml", "y")];
    let manifest = format!("---\r\n# Source: empty\r\n---\r\n{}\r\n---\r\n{list}\r\n", named("a"));
    let chart = json!({"metadata": {"appVersion": "v1.2.3"}, "files": files});
    let release = decode(&json!({"chart": chart, "manifest": manifest})).unwrap();
    assert_eq!(Vec::from_iter(release.objects.iter().map(|it| ObjectKey::of(it).name)), ["a", "b", "c"]);
    assert_eq!(release.version(), "1.2.3".parse().ok());
    assert!(decode(&json!({})).unwrap_err().contains("chart"));
    assert!(Release::decode(b"?", &Limits::DEFAULT).unwrap_err().contains("base64"));
}

#[test]
fn a_value_is_carried_only_if_the_chart_used_it_by_convention_and_the_user_set_no_other() {
    let (zone, tolerations) = (json!({"zone": "a"}), json!([{"key": "k"}]));
    let pod = json!({"nodeSelector": zone, "tolerations": tolerations, "containers": [{}]});
    let release = Release {
        app_version: String::new(),
        values: json!({
            "nodeSelector": zone, "tolerations": tolerations, "resources": {"size": "big"}, "tls": {"on": false},
        }),
        objects: vec![json!({"kind": "Deployment", "spec": {"template": {"spec": pod}}})],
    };
    let Values { config, lost } = Values::carry(&release, json!({"deploymentConfig": {"tolerations": []}}));
    assert_eq!(config, json!({"deploymentConfig": {"nodeSelector": zone, "tolerations": []}}));
    assert_eq!(lost, ["resources.size", "tls.on", "tolerations"]);
}
