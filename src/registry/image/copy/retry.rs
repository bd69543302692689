//! Tries a step of a copy again where that can help. Unlike the controller, a command has no later pass.

use std::time::Duration;

use crate::registry::image::error::Fault;

const TRIES: usize = 3;
const FIRST_PAUSE: Duration = Duration::from_millis(250);
/// A registry that asks for more patience than this has run out of quota, which the user should hear of.
const LONGEST_WAIT: Duration = Duration::from_secs(120);

/// `step` is given the number of the attempt, which picks one of the source's `places`. Whatever the fault at the source,
/// each place is tried once. Beyond that, only a fault that may pass is retried.
pub(super) async fn retry<T>(places: usize, step: impl AsyncFn(usize) -> Result<T, Fault>) -> Result<T, Fault> {
    let mut attempt = 0;
    loop {
        let fault = match step(attempt).await {
            Ok(value) => return Ok(value),
            Err(fault) => fault,
        };
        attempt += 1;
        if attempt < places && matches!(fault, Fault::Source(_)) {
            continue;
        }
        match pause_after(&fault) {
            Some(pause) if attempt < TRIES * places => {
                tokio::time::sleep(pause.max(FIRST_PAUSE * attempt as u32)).await
            }
            _ => return Err(fault),
        }
    }
}

fn pause_after(fault: &Fault) -> Option<Duration> {
    match fault {
        Fault::Source(fault) => pause_after(fault),
        Fault::Busy { wait, .. } => Some(*wait).filter(|wait| *wait <= LONGEST_WAIT),
        Fault::Status(status) if status.is_server_error() || matches!(status.as_u16(), 408 | 429) => Some(FIRST_PAUSE),
        Fault::Transport(_) | Fault::Stalled(_) | Fault::Corrupt(_) => Some(FIRST_PAUSE),
        _ => None,
    }
}
