//! What Linux has counted for a process.

use std::fs;
use std::path::Path;
use std::time::Duration;

/// The unit of the times in /proc, on every architecture that Kubernetes runs on.
const TICK: Duration = Duration::from_millis(10);

/// The value of the first line `name: value` in a file of /proc.
pub fn field(file: &Path, name: &str) -> Option<String> {
    let content = fs::read_to_string(file).unwrap();
    let mut fields = content.lines().filter_map(|line| line.split_once(':'));
    fields.find(|(key, _)| key.trim() == name).map(|(_, value)| value.trim().to_owned())
}

/// MiB, as `/proc/PID/status` has them under this name.
pub fn memory(pid: u32, name: &str) -> f64 {
    let size = field(Path::new(&format!("/proc/{pid}/status")), name).expect("the process is alive");
    size.trim_end_matches(" kB").parse::<f64>().unwrap() / 1024.0
}

/// The most MiB that have been resident at once, the program's own code included.
pub fn peak_memory(pid: u32) -> f64 {
    memory(pid, "VmHWM")
}

/// The peak without the mapped files. Linux keeps no peak of that, but a program's mapped code only grows.
pub fn peak_anonymous_memory(pid: u32) -> f64 {
    peak_memory(pid) - memory(pid, "RssFile")
}

/// User and system time of all its threads, past and present.
pub fn cpu_time(pid: u32) -> Duration {
    let stat = fs::read_to_string(format!("/proc/{pid}/stat")).unwrap();
    let after_name = stat.rsplit_once(") ").unwrap().1;
    TICK * after_name.split(' ').skip(11).take(2).map(|ticks| ticks.parse::<u32>().unwrap()).sum()
}
