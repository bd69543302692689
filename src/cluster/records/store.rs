//! Reading and writing the Secrets, and the view of all records that follows from them.

use std::collections::BTreeMap;
use std::sync::Arc;

use futures::{TryStreamExt, future};
use k8s_openapi::ByteString;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;
use parking_lot::{Mutex, MutexGuard};
use serde::Deserialize;
use serde_json::{Value, json};

use super::Archive;
use crate::cluster::index::{Index, SlimObject};
use crate::cluster::write::{Own, Writer};
use crate::cluster::{self, Cluster, Kind, Selection};
use crate::decide::base::object::{self, ObjectKey};
use crate::decide::check::Topic;
use crate::decide::fleet::Fleet;
use crate::decide::plan::recovery::Found;
use crate::decide::record::{Receipt, Record, Stored, Unreadable};

const RECORD: &str = "ratline.release.";
const BUNDLE: &str = "ratline.bundle.";
const RELEASE_JSON: &str = "release.json";
const RECEIPT_JSON: &str = "receipt.json";
const PART: &str = "part";
/// For people, to select an extension's Secrets. It is not an owner label: these are no objects of the bundle.
const EXTENSION_LABEL: &str = "ratline/extension";
/// On a record's Secret, so that all records can be listed without the bundles. Earlier releases did not set it.
const RECORD_LABEL: &str = "ratline/record";
/// On a stored bundle's Secrets: the image that it came from.
const IMAGE_ANNOTATION: &str = "ratline/image";

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error(transparent)]
    Cluster(#[from] cluster::Error),
    #[error("{0}")]
    Watch(String),
}

#[derive(Deserialize)]
struct Secret {
    metadata: ObjectMeta,
    #[serde(default)]
    data: BTreeMap<String, ByteString>,
}

#[derive(Clone, PartialEq)]
struct Identity {
    uid: String,
    version: String,
    image: Option<String>,
}

/// One of a stored bundle's Secrets.
struct Part {
    name: String,
    secret: Identity,
    digest: String,
}

pub fn record_key(namespace: &str, extension: &str) -> ObjectKey {
    ObjectKey::new("", "Secret", namespace, &format!("{RECORD}{extension}"))
}

/// An extension's record, straight from the cluster.
pub async fn read(cluster: &Cluster, namespace: &str, extension: &str) -> Result<Option<Found>, cluster::Error> {
    let secret: Option<Secret> = cluster.get(&record_key(namespace, extension)).await?;
    Ok(secret.map(Found::from))
}

/// The fleet as the records on the cluster show it, for a command that runs once.
pub async fn read_fleet(cluster: &Cluster, namespace: &str) -> Result<Fleet, cluster::Error> {
    let kind = secret_kind(cluster).await?;
    let selection = Selection { namespace, metadata_only: true, ..Selection::default() };
    let secrets: Vec<cluster::Metadata> = cluster.list(&kind, selection).try_collect().await?;
    let names = secrets.iter().filter_map(|secret| secret.metadata.name.as_deref());
    let mut fleet = Fleet::default();
    for (name, found) in read_all(cluster, namespace, names).await? {
        fleet.enter(&name, found.record.as_ref().ok());
    }
    Ok(fleet)
}

/// The records among these Secrets, by extension. Those that have the label come in a list, and the others one by one.
async fn read_all(
    cluster: &Cluster,
    namespace: &str,
    secrets: impl Iterator<Item = &str>,
) -> Result<BTreeMap<String, Found>, cluster::Error> {
    let kind = secret_kind(cluster).await?;
    let selection = Selection { namespace, labels: RECORD_LABEL, ..Selection::default() };
    let named = |secret: Secret| Some((secret.metadata.name.as_ref()?.strip_prefix(RECORD)?.to_owned(), secret.into()));
    let listed = cluster.list(&kind, selection).try_filter_map(|secret| future::ok(named(secret)));
    let mut records: BTreeMap<String, Found> = listed.try_collect().await?;
    let others = secrets.filter_map(|name| name.strip_prefix(RECORD)).filter(|name| !records.contains_key(*name));
    let reads =
        others.map(async |name| Ok(read(cluster, namespace, name).await?.map(|found| (name.to_owned(), found))));
    let read: Result<Vec<_>, cluster::Error> = future::try_join_all(reads).await;
    records.extend(read?.into_iter().flatten());
    Ok(records)
}

async fn secret_kind(cluster: &Cluster) -> Result<Arc<Kind>, cluster::Error> {
    cluster.kind_of(&json!({"apiVersion": "v1", "kind": "Secret"})).await
}

/// A stored bundle, unless a part is missing or is not what its name says.
pub async fn fetch(
    cluster: &Cluster,
    namespace: &str,
    extension: &str,
    stored: &Stored,
) -> Result<Option<Archive>, cluster::Error> {
    let mut bytes: Vec<u8> = Vec::new();
    for name in part_names(extension, stored) {
        let Some(part) = read_part(cluster, &ObjectKey::new("", "Secret", namespace, &name)).await? else {
            return Ok(None);
        };
        bytes.extend(part);
    }
    Ok(Some(Archive::from_bytes(bytes)).filter(|archive| archive.stored() == *stored))
}

async fn read_part(cluster: &Cluster, key: &ObjectKey) -> Result<Option<Vec<u8>>, cluster::Error> {
    let secret: Option<Secret> = cluster.get(key).await?;
    Ok(secret.and_then(|mut secret| secret.data.remove(PART)).map(|part| part.0))
}

impl From<Secret> for Found {
    fn from(Secret { metadata, data }: Secret) -> Self {
        let record = match data.get(RELEASE_JSON) {
            Some(json) => Record::parse(&json.0),
            None => Err(Unreadable::Damaged(format!("it has no {RELEASE_JSON}"))),
        };
        let plain = |key: &str| data.get(key).map(|value| String::from_utf8_lossy(&value.0).into_owned());
        let agrees = |record: &Record| plain_keys(record).into_iter().all(|(key, value)| plain(key) == value);
        Self {
            version: metadata.resource_version.unwrap_or_default(),
            consistent: record.as_ref().is_ok_and(agrees),
            package: plain("packageName"),
            receipt: data.get(RECEIPT_JSON).and_then(|json| serde_json::from_slice(&json.0).ok()),
            record,
        }
    }
}

/// The keys for people and scripts. They name the installed bundle, never a pending one.
fn plain_keys(record: &Record) -> [(&'static str, Option<String>); 3] {
    let installed = record.installed.as_ref();
    [
        ("packageName", Some(record.package.clone())),
        ("bundleName", installed.map(|release| release.name.clone())),
        ("bundleVersion", installed.map(|release| release.version.to_string())),
    ]
}

/// All records in the controller's namespace.
pub struct Store {
    cluster: Cluster,
    namespace: String,
    secrets: Index<Identity>,
    fleet: Mutex<Fleet>,
    /// The records as they were read at the start, each until its extension first asks for it.
    first_read: Mutex<BTreeMap<String, Found>>,
    announce: Box<dyn Fn(Vec<Topic>) + Send + Sync>,
}

impl Store {
    /// Reads every record into the fleet. `changed` is told of an extension whose record someone else changes,
    /// and `announce` of what any change means for other extensions.
    pub async fn open(
        cluster: &Cluster,
        namespace: &str,
        changed: impl Fn(&str) + Send + Sync + 'static,
        announce: impl Fn(Vec<Topic>) + Send + Sync + 'static,
    ) -> Result<Self, Error> {
        let kind = secret_kind(cluster).await?;
        let identify = |SlimObject { metadata, .. }: &SlimObject| Identity {
            uid: metadata.uid.clone().unwrap_or_default(),
            version: metadata.resource_version.clone().unwrap_or_default(),
            image: metadata.annotations.as_ref().and_then(|annotations| annotations.get(IMAGE_ANNOTATION).cloned()),
        };
        let selection = Selection { namespace, metadata_only: true, ..Selection::default() };
        let secrets = Index::start(cluster, kind, selection, identify, move |name, _| {
            name.strip_prefix(RECORD).into_iter().for_each(&changed);
        });
        secrets.synced().await.map_err(Error::Watch)?;
        let names = secrets.select(namespace, RECORD, |_| true);
        let records = read_all(cluster, namespace, names.iter().map(|(name, _)| name.as_str())).await?;
        let mut fleet = Fleet::default();
        for (name, found) in &records {
            fleet.enter(name, found.record.as_ref().ok());
        }
        Ok(Self {
            cluster: cluster.terse(),
            namespace: namespace.to_owned(),
            secrets,
            fleet: fleet.into(),
            first_read: records.into(),
            announce: Box::new(announce),
        })
    }

    pub fn namespace(&self) -> &str {
        &self.namespace
    }

    pub fn fleet(&self) -> MutexGuard<'_, Fleet> {
        self.fleet.lock()
    }

    /// Makes the fleet agree with an extension's record, or with its absence.
    pub fn enter(&self, extension: &str, record: Option<&Record>) {
        let topics = self.fleet().enter(extension, record);
        (self.announce)(topics);
    }

    /// The resource version of the record's Secret, as last seen. It costs no request.
    pub fn version(&self, extension: &str) -> Option<String> {
        self.secrets.get(&self.namespace, &record_key(&self.namespace, extension).name).map(|secret| secret.version)
    }

    pub async fn load(&self, extension: &str) -> Result<Option<Found>, cluster::Error> {
        let first = self.first_read.lock().remove(extension);
        let found = match first.filter(|first| self.version(extension).as_ref() == Some(&first.version)) {
            Some(first) => Some(first),
            None => read(&self.cluster, &self.namespace, extension).await?,
        };
        self.enter(extension, found.as_ref().and_then(|found| found.record.as_ref().ok()));
        Ok(found)
    }

    /// Writes the record if its Secret is still at `version` or, with none, still absent. Returns the new version.
    pub(super) async fn save(
        &self,
        extension: &str,
        record: &Record,
        receipt: Option<&Receipt>,
        version: Option<&str>,
    ) -> Result<String, cluster::Error> {
        let whole = json!(record).to_string();
        let receipt = receipt.map(|receipt| json!(receipt).to_string());
        let keys = plain_keys(record).into_iter().chain([(RELEASE_JSON, Some(whole)), (RECEIPT_JSON, receipt)]);
        let data: BTreeMap<&str, ByteString> =
            keys.filter_map(|(key, value)| Some((key, ByteString(value?.into())))).collect();
        let mut secret = self.secret(extension, &record_key(&self.namespace, extension).name, json!(data));
        object::set(&mut secret, &["metadata", "labels", RECORD_LABEL], "true");
        let reply = match version {
            Some(version) => {
                object::set(&mut secret, &["metadata", "resourceVersion"], version);
                self.writer().replace(&secret).await?
            }
            None => self.writer().create(&secret).await?,
        };
        Ok(self.secrets.note(&reply).version)
    }

    pub async fn store(&self, extension: &str, image: &str, archive: &Archive) -> Result<(), cluster::Error> {
        for (name, part) in part_names(extension, &archive.stored()).zip(archive.parts()) {
            if self.secrets.get(&self.namespace, &name).is_some()
                && read_part(&self.cluster, &self.key(&name)).await?.is_some_and(|kept| kept == part)
            {
                continue;
            }
            if let Some(damaged) = self.secrets.get(&self.namespace, &name) {
                self.writer().delete(&self.key(&name), &damaged.uid).await?;
            }
            let mut secret = self.secret(extension, &name, json!({PART: ByteString(part.to_vec())}));
            object::set(&mut secret, &["immutable"], true);
            object::set(&mut secret, &["metadata", "annotations", IMAGE_ANNOTATION], image);
            self.secrets.note(&self.writer().create(&secret).await?);
        }
        Ok(())
    }

    pub async fn fetch(&self, extension: &str, stored: &Stored) -> Result<Option<Archive>, cluster::Error> {
        fetch(&self.cluster, &self.namespace, extension, stored).await
    }

    /// Whether the watch shows each Secret of a stored bundle.
    pub fn holds(&self, extension: &str, stored: &Stored) -> bool {
        stored.parts > 0 && part_names(extension, stored).all(|name| self.secrets.get(&self.namespace, &name).is_some())
    }

    /// Deletes the extension's stored bundles that `record` does not name. With none, it costs no request.
    pub async fn collect(&self, extension: &str, record: Option<&Record>) -> Result<(), cluster::Error> {
        for Part { name, secret, digest } in self.parts(extension) {
            if !record.into_iter().flat_map(Record::releases).any(|release| release.files.digest == digest) {
                self.writer().delete(&self.key(&name), &secret.uid).await?;
                self.secrets.forget(&self.namespace, &name);
            }
        }
        Ok(())
    }

    /// The files that were stored from `image`, for a record that has lost their name.
    pub fn find(&self, extension: &str, image: &str) -> Option<Stored> {
        let parts = self.parts(extension);
        let digest: &str = &parts.iter().find(|part| part.secret.image.as_deref() == Some(image))?.digest;
        Some(Stored { digest: digest.to_owned(), parts: parts.iter().filter(|part| part.digest == digest).count() })
    }

    fn parts(&self, extension: &str) -> Vec<Part> {
        let prefix = format!("{BUNDLE}{extension}.");
        let part = |(name, secret): (String, Identity)| {
            // With more dots, the name is of another extension, whose own name begins with this one's.
            let (digest, _) = name.strip_prefix(&prefix)?.split_once('.').filter(|(_, rest)| !rest.contains('.'))?;
            Some(Part { digest: digest.to_owned(), name, secret })
        };
        self.secrets.select(&self.namespace, &prefix, |_| true).into_iter().filter_map(part).collect()
    }

    /// Deletes the stored bundles, and then the record.
    pub async fn remove(&self, extension: &str) -> Result<(), cluster::Error> {
        self.collect(extension, None).await?;
        let key = record_key(&self.namespace, extension);
        if let Some(uid) = self.cluster.metadata(&key).await?.and_then(|metadata| metadata.uid) {
            self.writer().delete(&key, &uid).await?;
        }
        self.enter(extension, None);
        Ok(())
    }

    fn writer(&self) -> Writer<'_> {
        Own::Secret { home: &self.namespace }.on(&self.cluster)
    }

    fn key(&self, name: &str) -> ObjectKey {
        ObjectKey::new("", "Secret", &self.namespace, name)
    }

    fn secret(&self, extension: &str, name: &str, data: Value) -> Value {
        let metadata = json!({"namespace": self.namespace, "name": name, "labels": {EXTENSION_LABEL: extension}});
        let mut secret = json!({"apiVersion": "v1", "kind": "Secret", "metadata": metadata});
        object::set(&mut secret, &["data"], data);
        secret
    }
}

fn part_names(extension: &str, stored: &Stored) -> impl Iterator<Item = String> + use<> {
    let prefix = format!("{BUNDLE}{extension}.{}", stored.digest);
    (0..stored.parts).map(move |part| format!("{prefix}.{part}"))
}
