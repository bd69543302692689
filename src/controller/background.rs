//! Work that runs beside a resource's task, and wakes that task when it has ended.

use std::io;
use std::panic::AssertUnwindSafe;
use std::time::Duration;

use futures::FutureExt;
use tokio::sync::oneshot;
use tokio_util::task::AbortOnDropHandle;

/// The work stops when this is dropped.
pub struct BackgroundTask<T> {
    result: oneshot::Receiver<Option<T>>,
    _task: AbortOnDropHandle<()>,
}

impl<T: Send + 'static> BackgroundTask<T> {
    /// `wake` is called only once the result can be read, even after a panic. A task that was woken any earlier could
    /// find no result, and go back to a sleep that nothing ends.
    pub fn start(work: impl Future<Output = T> + Send + 'static, wake: impl FnOnce() + Send + 'static) -> Self {
        let (sender, result) = oneshot::channel();
        let task = tokio::spawn(async move {
            _ = sender.send(AssertUnwindSafe(work).catch_unwind().await.ok());
            wake();
        });
        Self { result, _task: AbortOnDropHandle::new(task) }
    }

    /// `None` if the work has not ended within `patience`. After any other answer, the task must be dropped.
    pub async fn result(&mut self, patience: Duration) -> Option<io::Result<T>> {
        let ended = tokio::time::timeout(patience, &mut self.result).await.ok()?;
        Some(ended.ok().flatten().ok_or_else(|| io::Error::other("the work has panicked")))
    }
}

#[cfg(test)]
mod tests {
    use std::future::pending;
    use std::sync::mpsc;

    use super::*;

    /// What the woken task finds while the background task's own thread is held up, just after the wake.
    async fn found_on_waking(work: impl Future<Output = u8> + Send + 'static) -> Option<io::Result<u8>> {
        let ((wake, woken), (_resume, held_up)) = (oneshot::channel(), mpsc::channel::<()>());
        let mut task = BackgroundTask::start(work, move || {
            wake.send(()).unwrap();
            _ = held_up.recv();
        });
        woken.await.unwrap();
        task.result(Duration::ZERO).await
    }

    #[tokio::test(flavor = "multi_thread", worker_threads = 2)]
    async fn whoever_is_woken_finds_the_result() {
        assert_eq!(found_on_waking(async { 7 }).await.unwrap().unwrap(), 7);
    }

    #[tokio::test(flavor = "multi_thread", worker_threads = 2)]
    async fn a_panic_wakes_too_and_is_an_error() {
        assert!(found_on_waking(async { panic!("this panic is part of the test") }).await.unwrap().is_err());
    }

    #[tokio::test]
    async fn work_that_goes_on_has_no_result() {
        assert!(BackgroundTask::start(pending::<()>(), || ()).result(Duration::ZERO).await.is_none());
    }
}
