//! How long to wait before trying again.

use std::time::{Duration, Instant};

const SHORTEST: Duration = Duration::from_millis(250);
const PATIENCE: Duration = Duration::from_secs(5);
const LONGEST: Duration = Duration::from_secs(60);

/// Half the time for which the work has been failing, with jitter. The delays grow exponentially, and a try that
/// some event brought forward does not lengthen them.
pub fn after(failing_for: Duration) -> Duration {
    (failing_for / 2).clamp(SHORTEST, LONGEST).mul_f64(1.0 - fastrand::f64() / 5.0)
}

/// Since when one piece of work has been failing.
#[derive(Clone, Copy, Default)]
pub struct Backoff(Option<Instant>);

impl Backoff {
    /// Takes in a try. If it has failed, returns how long to wait for the next.
    pub fn note(&mut self, has_failed: bool) -> Option<Duration> {
        self.0 = has_failed.then(|| self.0.unwrap_or_else(Instant::now));
        has_failed.then(|| after(self.lasts()))
    }

    /// Whether the work has been failing for so long that a change set should do without what holds it up.
    pub fn is_overdue(&self) -> bool {
        self.lasts() > PATIENCE
    }

    pub fn lasts(&self) -> Duration {
        self.0.map(|since| since.elapsed()).unwrap_or_default()
    }
}
