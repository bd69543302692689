//! The row about the rig's [`Storm`].

use std::time::Instant;

use crate::Bench;
use crate::installer::Side;
use crate::report::{Line, Target, Unit};
use crate::rig::Storm;

pub fn repair(bench: &Bench) -> Vec<Line> {
    let mut time =
        Line::new("A repair under every bad input at once; the baseline is at rest", Unit::Seconds, Target::Under(2.0));
    let mut memory = Line::new("↳ peak memory", Unit::MiB, Target::Under(192.0));
    for _ in 0..bench.runs {
        // One repair each, because repair slows down for an object that keeps being deleted.
        let mut storm = Storm::gather();
        time.baseline.push(repair_seconds(&storm));
        storm.set_off();
        time.add(&Side::Ratline, repair_seconds(&storm));
        storm.build_up();
        memory.add(&Side::Ratline, storm.peak_memory());
        assert!(storm.has_kept_the_lease());
    }
    vec![time, memory]
}

fn repair_seconds(storm: &Storm) -> f64 {
    let start = Instant::now();
    storm.repair();
    start.elapsed().as_secs_f64()
}
