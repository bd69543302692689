//! The images in the one registry. Each is made when a row first asks for it, and large layers pass through a file.

use std::cell::{OnceCell, RefCell};
use std::collections::BTreeMap;
use std::io::BufWriter;
use std::process::Command;

use flate2::Compression;
use flate2::write::GzEncoder;
use serde_json::{Value, json};
use tempfile::NamedTempFile;

use crate::baseline::Hashing;
use crate::generate::{self, Format};
use crate::real;
use crate::rig::{self, Bundle, Catalog, Cluster, Registry};

/// The repository of every catalog.
pub const REPOSITORY: &str = "bench/catalog";

pub struct Images {
    pub registry: Registry,
    log: std::path::PathBuf,
    catalogs: RefCell<BTreeMap<(Format, usize), Layer>>,
    real: OnceCell<Layer>,
}

/// A layer that is in the registry.
#[derive(Clone)]
pub struct Layer {
    pub digest: String,
    pub size: u64,
    diff_id: String,
}

impl Images {
    pub fn new(home: &Cluster) -> Self {
        Self {
            registry: home.registry.clone(),
            log: home.dir.join("registry.log"),
            catalogs: RefCell::default(),
            real: OnceCell::new(),
        }
    }

    pub fn catalog_layer(&self, format: Format, bytes: usize) -> Layer {
        let files = || generate::files(format, bytes).map(|(path, content)| (format!("configs/{path}"), content));
        let mut layers = self.catalogs.borrow_mut();
        layers.entry((format, bytes)).or_insert_with(|| self.push_layer(files(), Compression::default())).clone()
    }

    pub fn real_layer(&self) -> Layer {
        let files = || real::catalog().into_iter().map(|(path, content)| (format!("configs/{path}"), content));
        self.real.get_or_init(|| self.push_layer(files(), Compression::default())).clone()
    }

    /// As [`real_layer`](Self::real_layer), with a change to each document of the largest YAML file.
    pub fn changed_real_layer(&self) -> Layer {
        let mut files = real::catalog();
        let yaml = files.iter_mut().filter(|(path, _)| path.ends_with(".yaml")).map(|(_, content)| content);
        let largest = yaml.max_by_key(|content| content.len()).unwrap();
        *largest = String::from_utf8_lossy(largest).replace("\nschema:", "\nrevised: true\nschema:").into();
        let files = files.into_iter().map(|(path, content)| (format!("configs/{path}"), content));
        self.push_layer(files, Compression::default())
    }

    /// A gigabyte of noise outside the catalog's folder.
    pub fn base_layer(&self) -> Layer {
        let mut noise = vec![0; 4_000_000];
        fastrand::Rng::with_seed(1).fill(&mut noise);
        self.push_layer((0..250).map(|index| (format!("usr/lib/{index}.so"), &noise)), Compression::none())
    }

    /// Pushes a catalog image of these layers, and returns its reference by digest.
    pub fn catalog(&self, layers: &[&Layer]) -> String {
        let config = json!({
            "architecture": if cfg!(target_arch = "aarch64") { "arm64" } else { "amd64" }, "os": "linux",
            "config": {"Labels": {rig::CATALOG_LABEL: "/configs"}},
            "rootfs": {"type": "layers", "diff_ids": layers.iter().map(|layer| &layer.diff_id).collect::<Vec<_>>()},
        });
        let descriptor = |layer: &&Layer| json!({"mediaType": "application/vnd.oci.image.layer.v1.tar+gzip", "digest": layer.digest, "size": layer.size});
        let manifest: Value = json!({
            "schemaVersion": 2, "mediaType": "application/vnd.oci.image.manifest.v1+json",
            "config": self.registry.push_blob(REPOSITORY, "application/vnd.oci.image.config.v1+json", config.to_string().into()),
            "layers": layers.iter().map(descriptor).collect::<Vec<Value>>(),
        });
        self.reference(&self.registry.push_manifest(&format!("{REPOSITORY}:latest"), &manifest))
    }

    /// Pushes these bundles and a catalog of just them, and returns its reference by digest.
    pub fn catalog_of(&self, bundles: &[Bundle]) -> String {
        let image = Catalog::from(bundles.to_vec()).push_bundles(&self.registry, &self.registry.address, "bench");
        self.reference(&self.registry.push(&format!("{REPOSITORY}:latest"), &image))
    }

    /// How often a blob whose digest starts with `digest` has been downloaded, by the registry's own log.
    pub fn downloads(&self, digest: &str) -> usize {
        std::fs::read_to_string(&self.log).unwrap().matches(&format!("GET /v2/{REPOSITORY}/blobs/{digest}")).count()
    }

    fn reference(&self, digest: &str) -> String {
        format!("{}/{REPOSITORY}@{digest}", self.registry.address)
    }

    fn push_layer(&self, files: impl Iterator<Item = (String, impl AsRef<[u8]>)>, level: Compression) -> Layer {
        let file = NamedTempFile::new().unwrap();
        let compressed = Hashing::new(BufWriter::new(file.as_file()));
        let mut archive = tar::Builder::new(Hashing::new(GzEncoder::new(compressed, level)));
        for (path, content) in files {
            let mut header = tar::Header::new_gnu();
            header.set_size(content.as_ref().len() as u64);
            header.set_mode(0o644);
            archive.append_data(&mut header, path, content.as_ref()).unwrap();
        }
        let plain = archive.into_inner().unwrap();
        let diff_id = plain.digest();
        let compressed = plain.inner.finish().unwrap();
        let digest = compressed.digest();
        let size = compressed.inner.into_inner().unwrap().metadata().unwrap().len();

        let upload = format!("http://{}/v2/{REPOSITORY}/blobs/uploads/?digest={digest}", self.registry.address);
        let mut curl = Command::new("curl");
        curl.args(["-fsS", "--noproxy", "*", "--request", "POST", &upload, "--upload-file", "-"]);
        rig::output(curl.stdin(file.reopen().unwrap()));
        Layer { digest, size, diff_id }
    }
}
