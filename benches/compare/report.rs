//! Samples, the targets that they are held against, and the table's lines.

use std::fmt::{self, Display, Formatter};
use std::time::Duration;

use crate::installer::Side;

pub const HEADER: &str = "\
| Work | Runs | ratline | OLM v1 | Baseline | OLM v1 ÷ ratline | ratline ÷ baseline | Target | Holds |
|-|-|-|-|-|-|-|-|-|";

#[derive(Clone, Copy)]
pub enum Unit {
    Seconds,
    MiB,
    Percent,
    Count,
}

/// What ratline's median must be.
#[derive(Clone)]
pub enum Target {
    None,
    Zero,
    Under(f64),
    /// The peer's, divided by this, or less.
    PeerOver(f64),
    /// The baseline's, times this, or less.
    BaselineTimes(f64),
}

#[derive(Default)]
pub struct Samples(Vec<f64>);

pub struct Line {
    work: String,
    unit: Unit,
    target: Target,
    ratline: Samples,
    peer: Samples,
    pub baseline: Samples,
}

/// The lines of a piece of work.
pub struct Costs {
    pub time: Line,
    pub cpu: Line,
    pub memory: Line,
    anonymous: Line,
}

/// What an installer has spent on a piece of work.
pub struct Cost {
    pub time: Duration,
    pub cpu: Duration,
    pub memory: f64,
    pub anonymous: f64,
}

impl Samples {
    pub fn push(&mut self, sample: f64) {
        self.0.push(sample);
        self.0.sort_by(f64::total_cmp);
    }

    fn median(&self) -> Option<f64> {
        let last = self.0.len().checked_sub(1)?;
        Some(f64::midpoint(self.0[last / 2], self.0[last.div_ceil(2)]))
    }

    /// The median, then the least and the most.
    fn show(&self, unit: Unit) -> String {
        let Some(median) = self.median() else { return String::new() };
        let (median, suffix) = (unit.number(median), unit.suffix());
        match self.0[..] {
            [least, .., most] => format!("{median}{suffix} ({}–{})", unit.number(least), unit.number(most)),
            _ => format!("{median}{suffix}"),
        }
    }
}

impl Unit {
    fn number(self, value: f64) -> String {
        let decimals = match self {
            Self::Seconds if value < 1.0 => 3,
            Self::Seconds | Self::Percent => 2,
            Self::MiB => 1,
            Self::Count => 0,
        };
        format!("{value:.decimals$}")
    }

    fn suffix(self) -> &'static str {
        match self {
            Self::Seconds => " s",
            Self::MiB => " MiB",
            Self::Percent => "%",
            Self::Count => "",
        }
    }
}

impl Target {
    /// `None` if there is no target, or a figure that decides it was not taken.
    fn holds(&self, line: &Line) -> Option<bool> {
        let ours = line.ratline.median()?;
        match self {
            Self::None => None,
            Self::Zero => Some(ours == 0.0),
            Self::Under(most) => Some(ours < *most),
            Self::PeerOver(factor) => Some(ours <= line.peer.median()? / factor),
            Self::BaselineTimes(factor) => Some(ours <= line.baseline.median()? * factor),
        }
    }

    fn describe(&self, unit: Unit) -> String {
        match self {
            Self::None => String::new(),
            Self::Zero => "0".to_owned(),
            Self::Under(most) => format!("< {most}{}", unit.suffix()),
            Self::PeerOver(factor) => format!("≤ OLM v1 ÷ {factor}"),
            Self::BaselineTimes(factor) => format!("≤ baseline × {factor}"),
        }
    }

    fn verdict(&self, line: &Line) -> &'static str {
        match (self, self.holds(line)) {
            (Self::None, _) => "",
            (_, Some(true)) => "yes",
            (_, Some(false)) => "**no**",
            (_, None) => "not measured",
        }
    }
}

impl Line {
    pub fn new(work: impl Into<String>, unit: Unit, target: Target) -> Self {
        let [ratline, peer, baseline]: [Samples; 3] = Default::default();
        Self { work: work.into(), unit, target, ratline, peer, baseline }
    }

    pub fn peak_memory() -> Self {
        Self::new("↳ peak memory", Unit::MiB, Target::Under(48.0))
    }

    pub fn add(&mut self, side: &Side, sample: f64) {
        match side {
            Side::Ratline => self.ratline.push(sample),
            Side::Peer(_) => self.peer.push(sample),
        }
    }
}

impl Display for Line {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let ratio = |above: &Samples, below: &Samples| match (above.median(), below.median()) {
            (Some(above), Some(below)) if below > 0.0 => {
                format!("{:.*}", if above < 3.0 * below { 2 } else { 1 }, above / below)
            }
            _ => String::new(),
        };
        let Self { work, unit, target, ratline, peer, baseline } = self;
        let figures = [ratline, peer, baseline].map(|samples| samples.show(*unit)).join(" | ");
        let ratios = [ratio(peer, ratline), ratio(ratline, baseline)].join(" | ");
        let (wanted, verdict) = (target.describe(*unit), target.verdict(self));
        let runs = match (ratline.0.len(), peer.0.len()) {
            (ours, theirs) if theirs == 0 || theirs == ours => ours.to_string(),
            (ours, theirs) => format!("{ours}, OLM v1 {theirs}"),
        };
        write!(f, "| {work} | {runs} | {figures} | {ratios} | {wanted} | {verdict} |")
    }
}

impl Costs {
    pub fn new(work: impl Into<String>, target: Target) -> Self {
        let time = Line::new(work, Unit::Seconds, target);
        let cpu = Line::new("↳ CPU time", Unit::Seconds, Target::None);
        let anonymous = Line::new("↳ of that, anonymous", Unit::MiB, Target::None);
        Self { time, cpu, memory: Line::peak_memory(), anonymous }
    }

    /// For ten times some work, whose baseline is ratline on the work itself.
    pub fn tenfold(work: &str, memory: Target) -> Self {
        Self { memory: Line::new("↳ peak memory", Unit::MiB, memory), ..Self::new(work, Target::BaselineTimes(12.0)) }
    }

    pub fn add(&mut self, side: &Side, cost: &Cost) {
        self.time.add(side, cost.time.as_secs_f64());
        self.cpu.add(side, cost.cpu.as_secs_f64());
        self.memory.add(side, cost.memory);
        self.anonymous.add(side, cost.anonymous);
    }

    pub fn add_baseline(&mut self, cost: &Cost) {
        self.time.baseline.push(cost.time.as_secs_f64());
        self.cpu.baseline.push(cost.cpu.as_secs_f64());
        self.memory.baseline.push(cost.memory);
        self.anonymous.baseline.push(cost.anonymous);
    }

    pub fn lines(self) -> Vec<Line> {
        vec![self.time, self.cpu, self.memory, self.anonymous]
    }
}
