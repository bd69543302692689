//! The cache folder: locked for one process, and the home of that process's identity.

use std::fs::{self, File, TryLockError};
use std::io::{self, Read, Write};
use std::path::Path;
use std::time::Duration;

/// A process that was just killed may hold its lock for a moment longer.
const LOCK_TRIES: u32 = 40;
const LOCK_PAUSE: Duration = Duration::from_millis(50);

pub struct CacheDir {
    /// The name under which the Lease is held. Whoever has the lock knows that the last process of this name is dead,
    /// and so may take its Lease at once.
    pub identity: String,
    _lock: File,
}

impl CacheDir {
    pub fn lock(path: &Path) -> io::Result<Self> {
        fs::create_dir_all(path)?;
        let mut file = File::options().create(true).read(true).append(true).open(path.join("identity"))?;
        for tries_left in (0..LOCK_TRIES).rev() {
            match file.try_lock() {
                Ok(()) => break,
                Err(TryLockError::WouldBlock) if tries_left > 0 => std::thread::sleep(LOCK_PAUSE),
                Err(TryLockError::WouldBlock) => return Err(io::Error::other("another ratline has locked it")),
                Err(TryLockError::Error(error)) => return Err(error),
            }
        }
        let mut stored: Vec<u8> = Vec::new();
        file.read_to_end(&mut stored)?;
        let mut identity = String::from_utf8_lossy(&stored).into_owned();
        if identity.is_empty() || identity.len() > 253 || !identity.chars().all(|c| c.is_ascii_graphic()) {
            let host = std::env::var("HOSTNAME").unwrap_or_else(|_| "ratline".to_owned());
            identity = format!("{host}_{:016x}", fastrand::u64(..));
            // On a full disk the process still runs; its successor then waits for the Lease to run out.
            let _ = file.set_len(0).and_then(|()| file.write_all(identity.as_bytes()));
        }
        Ok(Self { identity, _lock: file })
    }
}
