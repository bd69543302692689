//! Rendered objects with the marks that make them an extension's.

use serde_json::{Value, json};

use crate::decide::api::marks;
use crate::decide::base::object::{self, CRD, DEPLOYMENT, JOB, ObjectKey, WORKLOADS};
use crate::decide::base::version::Version;
use crate::decide::bundle::customize::ignore;
use crate::decide::bundle::{self, Packed, Phase, Rendering, WebhookService};

#[derive(Clone)]
pub struct Manifest {
    pub key: ObjectKey,
    /// A CRD's schemas may be missing here. [`Self::whole`] and [`Self::json`] have them.
    pub object: Value,
    /// A digest of the object without certificates and ignored values. It is also its [`marks::MANIFEST`] annotation.
    pub digest: String,
    packed: Option<Packed>,
    /// Whether the rendered object had the field `annotations`, even if empty, before `digest` was added to it.
    had_annotations: bool,
}

/// All that one release puts on the cluster, in the order in which it is applied.
pub struct Desired {
    pub manifests: Vec<Manifest>,
    pub services: Vec<WebhookService>,
    pub namespace: String,
    pub version: Version,
    /// See [`Rendering::is_plain`].
    pub is_plain: bool,
}

impl Manifest {
    fn new(mut object: Value, packed: Option<Packed>, extension: &str, version: &Version) -> Self {
        let key = ObjectKey::of(&object);
        object::set(&mut object, &["metadata", "labels", marks::OWNER_KIND], "ClusterExtension");
        object::set(&mut object, &["metadata", "labels", marks::OWNER_NAME], extension);
        if key.kind == DEPLOYMENT {
            object::set(&mut object, &["metadata", "annotations", marks::BUNDLE_VERSION], version.to_string());
        }
        let digest = digest(&object, packed.as_ref());
        let had_annotations = object["metadata"].get("annotations").is_some();
        object::set(&mut object, &["metadata", "annotations", marks::MANIFEST], digest.clone());
        Self { key, object, digest, packed, had_annotations }
    }

    /// The digest that it would have if another extension wrote it.
    pub fn digest_for(&self, extension: &str) -> String {
        let mut object = self.object.clone();
        object::set(&mut object, &["metadata", "labels", marks::OWNER_NAME], extension);
        object::remove(&mut object, "/metadata/annotations", marks::MANIFEST);
        if !self.had_annotations {
            object::remove(&mut object, "/metadata", "annotations");
        }
        digest(&object, self.packed.as_ref())
    }

    /// Objects of one wave are written at once. Bindings follow the roles, because the API server looks a role up to
    /// decide whether an account may bind it.
    pub fn wave(&self) -> (Phase, bool) {
        let phase = if self.is_data() { Phase::Data } else { Phase::of(&self.key.kind) };
        (phase, self.key.kind.ends_with("RoleBinding"))
    }

    /// Whether it is an object of one of a plain bundle's own CRDs.
    pub fn is_data(&self) -> bool {
        self.object["metadata"]["annotations"][marks::DATA].is_string()
    }

    /// Whether it is a workload that is to keep pods running.
    pub fn needs_pods(&self) -> bool {
        WORKLOADS.contains(&self.key.kind.as_str()) && self.key.kind != JOB && self.object["spec"]["replicas"] != 0
    }

    pub fn whole(&self) -> Value {
        let mut whole = self.object.clone();
        self.packed.iter().for_each(|packed| packed.put_back(&mut whole));
        whole
    }

    /// [`Self::whole`] as text.
    pub fn json(&self) -> String {
        json(&self.object, self.packed.as_ref())
    }

    /// Turns a CRD's schemas into text.
    pub fn pack(&mut self) {
        if self.packed.is_none() {
            self.packed = Packed::take(&mut self.object);
        }
    }

    /// Puts a CRD's schemas into `object`.
    pub fn unpack(&mut self) {
        self.packed.take().inspect(|packed| packed.put_back(&mut self.object));
    }

    pub fn is_crd(&self) -> bool {
        self.key.kind == CRD
    }
}

fn json(object: &Value, packed: Option<&Packed>) -> String {
    packed.map_or_else(|| object.to_string(), |packed| packed.json(object))
}

/// The values of ignored fields do not count. Nor does the mount of `ca.crt`, which a Deployment that an earlier
/// release of ratline has applied gets only with its next change.
fn digest(object: &Value, packed: Option<&Packed>) -> String {
    if bundle::mounts_ca(object) {
        let mut without = object.clone();
        bundle::unmount_ca(&mut without);
        return digest(&without, packed);
    }
    let counted = if ignore::has_paths(object) { &ignore::blanked(object) } else { object };
    object::digest(json(counted, packed))
}

impl Desired {
    /// The certificate Secrets are among the manifests, with no data yet.
    pub fn new(mut rendering: Rendering, extension: &str, namespace: &str, version: &Version) -> Self {
        let secrets = rendering.webhook_services.iter().map(|service| {
            let metadata = json!({"namespace": namespace, "name": service.secret});
            json!({"apiVersion": "v1", "kind": "Secret", "metadata": metadata, "type": "kubernetes.io/tls"})
        });
        let objects = rendering.objects.into_iter().chain(secrets);
        let mark = |object: Value| {
            let packed = rendering.packed.remove(&ObjectKey::of(&object));
            Manifest::new(object, packed, extension, version)
        };
        let mut manifests: Vec<Manifest> = objects.map(mark).collect();
        manifests.sort_by_key(Manifest::wave);
        Self {
            manifests,
            services: rendering.webhook_services,
            namespace: namespace.to_owned(),
            version: version.clone(),
            is_plain: rendering.is_plain,
        }
    }

    pub fn get(&self, key: &ObjectKey) -> Option<&Manifest> {
        self.manifests.iter().find(|manifest| manifest.key == *key)
    }

    pub fn objects(&self) -> Vec<Value> {
        self.manifests.iter().map(Manifest::whole).collect()
    }

    pub fn needing_pods(&self) -> Vec<ObjectKey> {
        self.manifests.iter().filter(|manifest| manifest.needs_pods()).map(|manifest| manifest.key.clone()).collect()
    }

    pub fn keys(&self) -> Vec<ObjectKey> {
        self.manifests.iter().map(|manifest| manifest.key.clone()).collect()
    }
}
