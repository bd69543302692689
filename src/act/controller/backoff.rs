//! How long to wait before trying again.

use std::time::Duration;

const SHORTEST: Duration = Duration::from_millis(250);
const LONGEST: Duration = Duration::from_secs(60);

/// Half the time for which the work has been failing, with jitter. The delays grow exponentially, and a try that
/// some event brought forward does not lengthen them.
pub fn after(failing_for: Duration) -> Duration {
    (failing_for / 2).clamp(SHORTEST, LONGEST).mul_f64(1.0 - fastrand::f64() / 5.0)
}
