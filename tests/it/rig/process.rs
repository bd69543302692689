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

/// The most MiB that have been resident at once, the program's own code included.
pub fn peak_memory(pid: u32) -> f64 {
    let peak = field(Path::new(&format!("/proc/{pid}/status")), "VmHWM").expect("the process is alive");
    peak.trim_end_matches(" kB").parse::<f64>().unwrap() / 1024.0
}

/// User and system time of all its threads, past and present.
pub fn cpu_time(pid: u32) -> Duration {
    let stat = fs::read_to_string(format!("/proc/{pid}/stat")).unwrap();
    let after_name = stat.rsplit_once(") ").unwrap().1;
    TICK * after_name.split(' ').skip(11).take(2).map(|ticks| ticks.parse::<u32>().unwrap()).sum()
}
