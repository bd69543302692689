//! The certificate of the catalogs' HTTP API: from files, or from the built-in CA.
//!
//! Either way a new one takes effect with the next handshake, and one that cannot be used leaves the last in place.
//! The built-in one lies in a Secret that every replica watches. The leader renews it, and publishes its CA in a
//! ConfigMap some time before the first handshake needs it.

use std::path::{Path, PathBuf};
use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;
use std::{fmt, fs};

use futures::StreamExt;
use k8s_openapi::api::core::v1::{ConfigMap, Secret};
use k8s_openapi::jiff::Timestamp;
use parking_lot::Mutex;
use rustls::crypto::aws_lc_rs;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use rustls::server::{ClientHello, ResolvesServerCert};
use rustls::sign::CertifiedKey;
use serde::de::IgnoredAny;
use serde_json::json;
use tokio::time::Instant;

use crate::cluster;
use crate::cluster::keys;
use crate::cluster::write::Own;
use crate::controller::{Shared, follow};
use crate::decide::bundle::certs::{Material, Pair};

const SECRET: &str = "ratline-catalog-tls";
const CONFIG_MAP: &str = "ratline-ca";
/// How long clients get to trust a new CA. The kubelet refreshes a mounted ConfigMap in a minute or two.
const TRUST_SPREADS_IN: Duration = Duration::from_mins(10);
const RETRY: Duration = Duration::from_secs(2);

#[derive(Debug, thiserror::Error)]
enum Error {
    #[error(transparent)]
    Cluster(#[from] cluster::Error),
    #[error(transparent)]
    Issue(#[from] keys::Error),
}

#[derive(Default)]
pub(super) struct Certificate {
    /// The chain and the key.
    files: Option<(PathBuf, PathBuf)>,
    current: Mutex<Option<(Pair, Arc<CertifiedKey>)>>,
}

impl Certificate {
    pub(super) fn from_files(chain: &Path, key: &Path) -> Result<Arc<Self>, String> {
        let certificate: Self = Self { files: Some((chain.to_owned(), key.to_owned())), ..Self::default() };
        certificate.reload()?;
        Ok(Arc::new(certificate))
    }

    pub(super) fn built_in(service: &str, shared: &Shared) -> Arc<Self> {
        let certificate: Arc<Self> = Arc::default();
        tokio::spawn(maintain(certificate.clone(), service.to_owned(), shared.clone()));
        certificate
    }

    fn reload(&self) -> Result<(), String> {
        let Some((chain, key)) = &self.files else { return Ok(()) };
        let read = |path: &Path| fs::read(path).map_err(|error| format!("{}: {error}", path.display()));
        self.set(&Pair { certificate: read(chain)?, key: read(key)? })
    }

    fn set(&self, pair: &Pair) -> Result<(), String> {
        let mut current = self.current.lock();
        if current.as_ref().is_none_or(|(held, _)| held != pair) {
            let chain: Result<Vec<_>, _> = CertificateDer::pem_slice_iter(&pair.certificate).collect();
            let chain = chain.map_err(|_| "the certificate is not PEM")?;
            let key = PrivateKeyDer::from_pem_slice(&pair.key).map_err(|_| "the key is not PEM")?;
            let usable = CertifiedKey::from_der(chain, key, &aws_lc_rs::default_provider())
                .map_err(|error| format!("the certificate and the key are not a pair: {error}"))?;
            *current = Some((pair.clone(), Arc::new(usable)));
        }
        Ok(())
    }
}

impl ResolvesServerCert for Certificate {
    fn resolve(&self, _: ClientHello<'_>) -> Option<Arc<CertifiedKey>> {
        self.reload().unwrap_or_else(|cause| tracing::warn!("keeping the last catalog certificate: {cause}"));
        self.current.lock().as_ref().map(|(_, usable)| usable.clone())
    }
}

impl fmt::Debug for Certificate {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Certificate").finish_non_exhaustive()
    }
}

async fn maintain(certificate: Arc<Certificate>, service: String, shared: Shared) {
    let mut secrets = pin!(follow::<Secret>(&shared, &shared.namespace, SECRET));
    let mut maps = pin!(follow::<ConfigMap>(&shared, &shared.namespace, CONFIG_MAP));
    let mut leader = shared.leader.clone();
    let (mut secret, mut map) = (secrets.next().await.flatten(), maps.next().await.flatten());
    let mut published: Option<(String, Instant)> = None;
    loop {
        let stored = secret.as_ref().and_then(|secret| Material::read(secret.data.as_ref()?));
        // What is stored and cannot be served is replaced.
        let material = stored.filter(|material| certificate.set(&material.serving).is_ok());
        material.iter().for_each(|material| shared.metrics.set_catalog_certificate(material.expires()));
        // The time for which the ConfigMap has held what it holds now.
        let ca = map.as_ref().and_then(|map| map.data.as_ref()?.get("ca.crt"));
        published = published.filter(|(held, _)| Some(held) == ca).or(ca.map(|ca| (ca.clone(), Instant::now())));
        let mut wait = TRUST_SPREADS_IN;
        if *leader.borrow_and_update()
            && let Err(error) = renew(&shared, &service, secret.as_ref(), material, published.as_ref()).await
        {
            tracing::warn!("cannot keep the catalog certificate: {error}");
            wait = RETRY;
        }
        tokio::select! {
            Some(new) = secrets.next() => secret = new,
            Some(new) = maps.next() => map = new,
            Ok(()) = leader.changed() => {}
            () = tokio::time::sleep(wait) => {}
        }
    }
}

/// Makes the one write that is due next, if any. The watch brings its result back.
async fn renew(
    shared: &Shared,
    service: &str,
    secret: Option<&Secret>,
    material: Option<Material>,
    published: Option<&(String, Instant)>,
) -> Result<(), Error> {
    let namespace: &str = &shared.namespace;
    let now: Timestamp = Timestamp::now();
    let next = match material {
        None => Some(keys::issue(service, namespace, now)?),
        Some(material) => {
            let Some((_, since)) = published.filter(|(ca, _)| ca.as_bytes() == material.trusted) else {
                let map = json!({
                    "apiVersion": "v1", "kind": "ConfigMap",
                    "metadata": {"namespace": namespace, "name": CONFIG_MAP},
                    "data": {"ca.crt": String::from_utf8_lossy(&material.trusted)},
                });
                return Ok(Own::ConfigMap { home: namespace }
                    .on(&shared.cluster)
                    .apply::<IgnoredAny>(&map)
                    .await
                    .map(drop)?);
            };
            let trusted = since.elapsed() >= TRUST_SPREADS_IN || material.expires() <= now;
            keys::staged_if_due(&material, service, namespace, now)?.or(if trusted { material.swapped() } else { None })
        }
    };
    let Some(next) = next else { return Ok(()) };
    let mut new: Secret = secret.cloned().unwrap_or_default();
    new.metadata.namespace = Some(namespace.to_owned());
    new.metadata.name = Some(SECRET.to_owned());
    new.type_.get_or_insert_with(|| "kubernetes.io/tls".to_owned());
    new.data = Some(next.data());
    let writer = Own::Secret { home: namespace }.on(&shared.cluster);
    let _: IgnoredAny = match secret {
        Some(_) => writer.replace(&json!(new)).await?,
        None => writer.create(&json!(new)).await?,
    };
    Ok(())
}
