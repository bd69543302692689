//! Work for the CPU, away from the async threads.

use std::io;
use std::sync::LazyLock;

use tokio::sync::Semaphore;

/// Runs work that needs only the CPU, on no more threads than there are cores.
pub async fn compute<T: Send + 'static>(work: impl FnOnce() -> T + Send + 'static) -> io::Result<T> {
    static CORES: LazyLock<Semaphore> =
        LazyLock::new(|| Semaphore::new(std::thread::available_parallelism().map_or(1, usize::from)));
    let _core = CORES.acquire().await.ok();
    tokio::task::spawn_blocking(work).await.map_err(io::Error::other)
}
