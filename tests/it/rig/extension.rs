//! A ClusterExtension as its user sees it: the spec, the status, the record and the Events.

use std::sync::{Arc, Mutex};

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use serde_json::{Value, json};

use super::{Cluster, NAMESPACE, Refused, Watch, eventually, items, text, until};

pub struct Extension {
    pub name: String,
    cluster: Arc<Cluster>,
    history: Arc<Mutex<Vec<String>>>,
    _record: Watch,
}

/// A condition of any object. All is empty if it is absent.
#[derive(Clone, Debug, PartialEq)]
pub struct Condition {
    /// Status and reason, as in `True/Succeeded`.
    pub state: String,
    pub message: String,
    /// Whether it speaks of the object's present generation.
    pub is_current: bool,
}

/// The content of a release Secret.
#[derive(Clone, Debug, PartialEq)]
pub struct Record {
    pub package: String,
    pub bundle: String,
    /// Empty while the first install is pending.
    pub version: String,
    /// `release.json`.
    pub release: Value,
}

impl Condition {
    pub fn of(object: &Value, kind: &str) -> Self {
        let found = items(&object["status"]["conditions"]).iter().find(|condition| condition["type"] == kind);
        let condition = found.unwrap_or(&Value::Null);
        Self {
            state: found.map(|it| format!("{}/{}", text(&it["status"]), text(&it["reason"]))).unwrap_or_default(),
            message: text(&condition["message"]),
            is_current: found.is_some() && condition["observedGeneration"] == object["metadata"]["generation"],
        }
    }

    /// Whether it is current, and its state starts with `state`: `True/Succeeded`, or just `True`.
    pub fn is(&self, state: &str) -> bool {
        self.is_current && self.state.starts_with(state)
    }
}

impl Record {
    pub fn of(secret: &Value) -> Self {
        let field = |key: &str| String::from_utf8(STANDARD.decode(text(&secret["data"][key])).unwrap()).unwrap();
        let release = serde_json::from_str(&field("release.json")).unwrap_or_default();
        Self { package: field("packageName"), bundle: field("bundleName"), version: field("bundleVersion"), release }
    }
}

impl Extension {
    /// Starts to follow an extension, which need not exist yet.
    pub fn follow(cluster: &Arc<Cluster>, name: &str) -> Self {
        let history = Arc::new(Mutex::new(Vec::new()));
        let (versions, fields) = (history.clone(), format!("metadata.name=ratline.release.{name}"));
        let record = cluster.watch("Secret", NAMESPACE, &fields, move |_, secret| {
            let (version, mut versions) = (Record::of(secret).version, versions.lock().unwrap());
            if !version.is_empty() && versions.last() != Some(&version) {
                versions.push(version);
            }
        });
        Self { name: name.to_owned(), cluster: cluster.clone(), history, _record: record }
    }

    // What the user does.

    /// Merges `patch` into the spec.
    #[track_caller]
    pub fn edit(&self, patch: Value) {
        self.cluster.patch("ClusterExtension", &self.name, json!({"spec": patch}));
    }

    /// Sets the version or range.
    #[track_caller]
    pub fn pin(&self, version: &str) {
        self.edit(json!({"source": {"catalog": {"version": version}}}));
    }

    pub fn switch_to(&self, channel: &str) {
        self.edit(json!({"source": {"catalog": {"channels": [channel]}}}));
    }

    /// Deletes it, and does not wait.
    pub fn delete(&self) {
        self.cluster.delete("ClusterExtension", &self.name);
    }

    /// Deletes it, and waits until it is gone.
    #[track_caller]
    pub fn uninstall(&self) {
        self.delete();
        self.cluster.gone("ClusterExtension", &self.name);
    }

    // What the user waits for.

    /// Waits until the spec is reached, and checks that status and record are then at `version`.
    #[track_caller]
    pub fn reaches(&self, version: &str) {
        until(&format!("{} to reach {version}", self.name), || {
            let object = self.object();
            Condition::of(&object, "Progressing").is("True/Succeeded")
                && object["status"]["install"]["bundle"]["version"] == version
        });
        assert_eq!(self.installed().as_deref(), Some(version), "the record differs from the status");
    }

    /// Waits for a condition to be in `state` (see [`Condition::is`]), and returns its message.
    #[track_caller]
    pub fn shows(&self, kind: &str, state: &str) -> String {
        let what = format!("{kind} of {} to be {state}", self.name);
        eventually(&what, || Some(self.condition(kind)).filter(|condition| condition.is(state))).message
    }

    /// Waits for a current condition whose message holds `words`.
    #[track_caller]
    pub fn says(&self, kind: &str, words: &str) -> Condition {
        let what = format!("{kind} of {} to say {words:?}", self.name);
        eventually(&what, || Some(self.condition(kind)).filter(|it| it.is_current && it.message.contains(words)))
    }

    // What the user sees now.

    #[track_caller]
    pub fn object(&self) -> Value {
        self.cluster.get("ClusterExtension", &self.name).expect("the extension exists")
    }

    pub fn status(&self) -> Value {
        self.object()["status"].take()
    }

    pub fn condition(&self, kind: &str) -> Condition {
        Condition::of(&self.object(), kind)
    }

    /// The `namespace/name` of the release Secret.
    pub fn secret(&self) -> String {
        format!("{NAMESPACE}/ratline.release.{}", self.name)
    }

    pub fn record(&self) -> Option<Record> {
        self.cluster.get("Secret", &self.secret()).as_ref().map(Record::of)
    }

    /// The version in the record.
    pub fn installed(&self) -> Option<String> {
        self.record().map(|record| record.version).filter(|version| !version.is_empty())
    }

    /// Each version that the record has held, in order, as a watch saw them.
    pub fn history(&self) -> Vec<String> {
        eventually("the watch on the record to catch up", || {
            let (installed, history) = (self.installed(), self.history.lock().unwrap().clone());
            (installed.is_none() || history.last() == installed.as_ref()).then_some(history)
        })
    }

    /// Its Events, each as `Reason: message`.
    pub fn events(&self) -> Vec<String> {
        let path = format!(
            "/api/v1/events?fieldSelector=involvedObject.kind=ClusterExtension,involvedObject.name={}",
            self.name
        );
        let list = self.cluster.request(reqwest::Method::GET, &path, None).unwrap();
        items(&list["items"])
            .iter()
            .map(|event| format!("{}: {}", text(&event["reason"]), text(&event["message"])))
            .collect()
    }

    /// The objects of a kind that carry its owner label.
    pub fn owned(&self, kind: &str) -> Vec<Value> {
        self.cluster.list(kind, "", &format!("olm.operatorframework.io/owner-name={}", self.name))
    }

    /// Makes its orphans of a kind look as if they had been applied by hand.
    pub fn try_unlabel(&self, kind: &str) -> Result<(), Refused> {
        let marks = ["olm.operatorframework.io/owner-kind", "olm.operatorframework.io/owner-name", "ratline/orphan-of"];
        let patch = json!({"metadata": {"labels": Value::from_iter(marks.map(|label| (label, Value::Null)))}});
        for object in self.owned(kind).iter().filter(|it| it["metadata"]["labels"]["ratline/hook"].is_null()) {
            let name = format!("{}/{}", text(&object["metadata"]["namespace"]), text(&object["metadata"]["name"]));
            self.cluster.try_patch(kind, &name, patch.clone())?;
        }
        Ok(())
    }
}
