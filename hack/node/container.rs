//! The one container of a pod that runs: its files, its environment and its command.
//!
//! A process has no address or file system of its own. So in its arguments and environment, `0.0.0.0` becomes the
//! pod's address, and a path in a volume becomes the path of that volume's folder.

use std::collections::BTreeMap;
use std::fs::File;
use std::path::PathBuf;
use std::process::{Command, Stdio};

use ratline::decide::base::object::{items, text};
use serde_json::{Value, json};

use crate::files;
use crate::node::{Node, Result};

pub struct Container {
    pub spec: Value,
    pub address: String,
    program: PathBuf,
    folder: PathBuf,
}

type Environment = BTreeMap<String, String>;

impl Container {
    /// The first container for whose image the node has a program.
    pub fn of(node: &Node, pod: &Value) -> Option<Self> {
        let (spec, program) = items(pod, "/spec/containers").iter().find_map(|spec| {
            let (_, program) = node.programs.iter().find(|(image, _)| text(spec, "/image").starts_with(image))?;
            Some((spec.clone(), program.clone()))
        })?;
        // Services take their addresses from below 127.251.0.0.
        let address = format!("127.{}.{}.{}", fastrand::u8(251..255), fastrand::u8(..), fastrand::u8(1..255));
        let folder = node.folder.join("pods").join(text(pod, "/metadata/namespace")).join(text(pod, "/metadata/name"));
        Some(Self { spec, address, program, folder })
    }

    pub async fn mount_volumes(&self, node: &Node, pod: &Value) -> Result<()> {
        for mount in items(&self.spec, "/volumeMounts") {
            let volume = items(pod, "/spec/volumes").iter().find(|volume| volume["name"] == mount["name"]);
            // The kubeconfig takes the place of the volume that Kubernetes adds for the account's token.
            if let Some(volume) = volume.filter(|volume| !text(volume, "/name").starts_with("kube-api-access-")) {
                files::mount(node, pod, volume, &self.folder.join(files::relative(text(mount, "/mountPath")))).await?;
            }
        }
        Ok(())
    }

    /// Writes the container's files, and returns its command. Of `command`, only the arguments are used.
    pub async fn prepare(&self, node: &Node, pod: &Value) -> Result<Command> {
        let (namespace, account) = (text(pod, "/metadata/namespace"), text(pod, "/spec/serviceAccountName"));
        self.mount_volumes(node, pod).await?;
        let bound = json!({"kind": "Pod", "name": pod["metadata"]["name"], "uid": pod["metadata"]["uid"]});
        let request = json!({"spec": {"expirationSeconds": 24 * 3600, "boundObjectRef": bound}});
        let token = node.post(namespace, &format!("serviceaccounts/{account}/token"), request).await?;
        let kubeconfig = self.folder.join("kubeconfig");
        files::write(&kubeconfig, node.kubeconfig(namespace, text(&token, "/status/token")).to_string().as_bytes())?;

        let environment = self.environment(node, pod).await?;
        let words = items(&self.spec, "/command").iter().skip(1).chain(items(&self.spec, "/args"));
        let log = File::options().create(true).append(true).open(self.folder.join("log"))?;
        let mut command = Command::new(&self.program);
        command.args(words.filter_map(Value::as_str).map(|word| self.localize(&expand(word, &environment))));
        command.env_clear().envs(environment.iter().map(|(name, value)| (name, self.localize(value))));
        command.env("KUBECONFIG", kubeconfig).env("HOSTNAME", text(pod, "/metadata/name")).env("POD_IP", &self.address);
        command.current_dir(&self.folder).stdin(Stdio::null()).stdout(log.try_clone()?).stderr(log);
        Ok(command)
    }

    async fn environment(&self, node: &Node, pod: &Value) -> Result<Environment> {
        let mut environment = Environment::new();
        let mut pod = pod.clone();
        pod["status"]["podIP"] = self.address.as_str().into();
        for source in items(&self.spec, "/envFrom") {
            for (kind, reference) in [("Secret", source.get("secretRef")), ("ConfigMap", source.get("configMapRef"))] {
                let Some(reference) = reference else { continue };
                for (key, value) in files::data(node, &pod, kind, reference).await? {
                    environment.insert(format!("{}{key}", text(source, "/prefix")), String::from_utf8(value)?);
                }
            }
        }
        for variable in items(&self.spec, "/env") {
            let from = &variable["valueFrom"];
            let keyed = [("Secret", &from["secretKeyRef"]), ("ConfigMap", &from["configMapKeyRef"])];
            let value = match keyed.into_iter().find(|(_, reference)| reference.is_object()) {
                Some((kind, reference)) => {
                    match files::data(node, &pod, kind, reference).await?.remove(text(reference, "/key")) {
                        Some(value) => String::from_utf8(value)?,
                        None if reference["optional"] == true => continue,
                        None => {
                            return Err(format!("no key {} in {kind} {}", reference["key"], reference["name"]).into());
                        }
                    }
                }
                None if from["fieldRef"].is_object() => files::field(&pod, &from["fieldRef"]),
                None => expand(text(variable, "/value"), &environment),
            };
            environment.insert(text(variable, "/name").to_owned(), value);
        }
        Ok(environment)
    }

    /// For a value, or an argument of the form `--flag=value`.
    fn localize(&self, word: &str) -> String {
        let (flag, value) = word.split_at(word.find('=').filter(|_| word.starts_with('-')).map_or(0, |at| at + 1));
        let mut mounts = items(&self.spec, "/volumeMounts").iter().map(|mount| text(mount, "/mountPath"));
        if mounts.any(|mount| std::path::Path::new(value).starts_with(mount)) {
            return format!("{flag}{}", self.folder.join(files::relative(value)).display());
        }
        match value.strip_prefix("0.0.0.0").unwrap_or(value).strip_prefix(':') {
            Some(port) if port.parse::<u16>().is_ok() => format!("{flag}{}:{port}", self.address),
            _ if value == "0.0.0.0" => format!("{flag}{}", self.address),
            _ => word.to_owned(),
        }
    }
}

/// Replaces each `$(NAME)`.
fn expand(text: &str, environment: &Environment) -> String {
    environment.iter().fold(text.to_owned(), |text, (name, value)| text.replace(&format!("$({name})"), value))
}
