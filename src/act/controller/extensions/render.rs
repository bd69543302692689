//! Rendering for the controller: off the async threads, and only so many bundles in memory at once.

use std::io;
use std::pin::pin;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, LazyLock};
use std::time::Duration;

use serde_json::Value;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};

use super::failure::Failure;
use super::fetch::Fetched;
use crate::apply::Desired;
use crate::bundle::{Bundle, Config};
use crate::fbc::Property;
use crate::limits::Limits;
use crate::preflight::requirements::{self, Requirement};
use crate::record::PodAnnotations;
use crate::takeover;
use crate::version::Version;

/// As JSON values, a bundle takes several times its size.
const LARGE_BYTES: u32 = 512 * 1024;
const LARGE_AT_ONCE: usize = 2;
const SMALL_AT_ONCE: usize = 16;
/// The bound on memory gives way when a queue stands still for this long, so that extensions that hang cannot hold
/// up the others.
const QUEUE_PATIENCE: Duration = Duration::from_secs(3);

pub(super) struct Renderer {
    limits: Limits,
    large: Queue,
    small: Queue,
}

struct Queue {
    places: Arc<Semaphore>,
    entered: AtomicU64,
}

/// All that a rendering depends on, beside the bundle's files.
pub(super) struct Order {
    pub extension: String,
    pub namespace: String,
    pub package: String,
    pub version: Version,
    pub config: Option<Value>,
    /// The watch scope to keep if the config names none.
    pub recorded_scope: Option<String>,
    /// What the catalog says that the bundle requires.
    pub requires: Vec<Property>,
    pub pod_annotations: PodAnnotations,
}

pub(super) struct Rendered {
    pub desired: Desired,
    pub watch_namespace: String,
    /// Only a new step is refused for them.
    pub requirements: Result<Vec<Requirement>, requirements::Error>,
    pub left_out: Vec<String>,
    _room: Option<OwnedSemaphorePermit>,
}

impl Renderer {
    pub fn new(limits: Limits) -> Self {
        Self { limits, large: Queue::new(LARGE_AT_ONCE), small: Queue::new(SMALL_AT_ONCE) }
    }

    pub async fn render(&self, files: Arc<Fetched>, order: Order) -> Result<Rendered, Failure> {
        let queue = if files.archive.unpacked_bytes() > LARGE_BYTES { &self.large } else { &self.small };
        let room = queue.enter().await;
        let limits = self.limits;
        compute(move || {
            let config = Config::parse(order.config.as_ref())?;
            let bundle = Bundle::parse(&files.archive.unpack()?, &limits)?;
            if bundle.package() != order.package {
                return Err(Failure::OtherPackage { found: bundle.package().to_owned(), wanted: order.package });
            }
            let watch_namespace = bundle.watch_scope(&config, &order.namespace, order.recorded_scope.as_deref())?;
            let (requirements, left_out) =
                (requirements::collect(&bundle, &order.requires), bundle.left_out().to_vec());
            let mut rendering = bundle.render(&order.namespace, &watch_namespace, &config)?;
            takeover::keep_pod_annotations(&mut rendering.objects, &order.pod_annotations);
            let desired = Desired::new(rendering, &order.extension, &order.namespace, &order.version);
            Ok(Rendered { desired, watch_namespace, requirements, left_out, _room: room })
        })
        .await?
    }
}

impl Queue {
    fn new(places: usize) -> Self {
        Self { places: Arc::new(Semaphore::new(places)), entered: AtomicU64::new(0) }
    }

    /// Waits for a place for as long as the queue moves.
    async fn enter(&self) -> Option<OwnedSemaphorePermit> {
        let mut place = pin!(self.places.clone().acquire_owned());
        loop {
            let before = self.entered.load(Ordering::Relaxed);
            if let Ok(place) = tokio::time::timeout(QUEUE_PATIENCE, &mut place).await {
                self.entered.fetch_add(1, Ordering::Relaxed);
                return place.ok();
            }
            if self.entered.load(Ordering::Relaxed) == before {
                return None;
            }
        }
    }
}

/// Runs work that needs only the CPU, on no more threads than there are cores.
pub(super) async fn compute<T: Send + 'static>(work: impl FnOnce() -> T + Send + 'static) -> io::Result<T> {
    static CORES: LazyLock<Semaphore> =
        LazyLock::new(|| Semaphore::new(std::thread::available_parallelism().map_or(1, usize::from)));
    let _core = CORES.acquire().await.ok();
    tokio::task::spawn_blocking(work).await.map_err(io::Error::other)
}
