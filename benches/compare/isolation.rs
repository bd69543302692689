//! The row about the rig's [`Storm`].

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
        time.baseline.push(storm.repair_time().as_secs_f64());
        storm.set_off();
        time.add(&Side::Ratline, storm.repair_time().as_secs_f64());
        storm.build_up();
        memory.add(&Side::Ratline, storm.peak_memory());
        assert!(storm.has_kept_the_lease());
    }
    vec![time, memory]
}
