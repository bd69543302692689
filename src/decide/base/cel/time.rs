//! Durations and times, in nanoseconds. Kubernetes reads a duration in one way for `duration()`, and in another for a
//! field with `format: duration`.

use std::ops::Range;
use std::sync::LazyLock;

use k8s_openapi::jiff::SignedDuration;
use k8s_openapi::jiff::civil::{self, DateTime};
use regex::Regex;

use crate::decide::base::pattern;

pub(super) const SECOND: i64 = 1_000_000_000;
const MINUTE: i64 = 60 * SECOND;
const HOUR: i64 = 60 * MINUTE;
const EPOCH: DateTime = civil::datetime(1970, 1, 1, 0, 0, 0, 0);
/// The years 1 to 9999.
pub(super) const RANGE: Range<i128> = -62_135_596_800 * SECOND as i128..253_402_300_800 * SECOND as i128;

/// Each unit's length, its symbols, and the beginning of its name.
const UNITS: [(i64, &[&str], &str); 8] = [
    (1, &["ns"], "nano"),
    (1_000, &["us", "\u{b5}s", "\u{3bc}s"], "micro"),
    (1_000_000, &["ms"], "milli"),
    (SECOND, &["s"], "sec"),
    (MINUTE, &["m"], "min"),
    (HOUR, &["h", "hr"], "hour"),
    (24 * HOUR, &["d"], "day"),
    (7 * 24 * HOUR, &["w", "wk"], "week"),
];

/// A Go duration, such as `1h30m` or `-1.5s`.
pub(super) fn duration(text: &str) -> Option<i64> {
    static PART: LazyLock<Regex> =
        LazyLock::new(|| pattern::constant(r"^([0-9]*)\.?([0-9]*)([nu\u{b5}\u{3bc}m]?s|m|h)"));
    let mut rest = text.strip_prefix(['+', '-']).unwrap_or(text);
    if rest == "0" {
        return Some(0);
    }
    let mut total: i128 = 0;
    loop {
        let (part, [whole, fraction, symbol]) = PART.captures(rest)?.extract();
        if whole.is_empty() && fraction.is_empty() {
            return None;
        }
        let (unit, ..) = UNITS.into_iter().find(|(_, symbols, _)| symbols.contains(&symbol))?;
        let number = |digits: &str| if digits.is_empty() { Some(0) } else { digits.parse::<u64>().ok() };
        let fraction = &fraction[..fraction.len().min(18)];
        // Go takes the fraction through a float, and so must this, to agree in the last nanosecond.
        let below_one = number(fraction)? as f64 * (unit as f64 / 10_f64.powi(fraction.len() as i32));
        total = total.checked_add(i128::from(number(whole)?) * i128::from(unit) + below_one as i128)?;
        rest = &rest[part.len()..];
        if rest.is_empty() {
            return i64::try_from(if text.starts_with('-') { -total } else { total }).ok();
        }
    }
}

/// A field with `format: duration`: a Go duration, or else the sum of each `3d` or `2 weeks` anywhere in the text.
pub fn schema_duration(text: &str) -> Option<i64> {
    static PART: LazyLock<Regex> = LazyLock::new(|| pattern::constant(r"([0-9]+)[\t\n\f\r ]*([A-Za-z\u{b5}]+)"));
    duration(text).or_else(|| {
        let mut total: Option<i64> = None;
        for (_, [count, word]) in PART.captures_iter(text).map(|part| part.extract()) {
            let count: i64 = count.parse().ok()?;
            let word = word.to_ascii_lowercase();
            let unit = UNITS.iter().find(|(_, symbols, name)| symbols.contains(&&*word) || word.starts_with(name));
            if let Some((unit, ..)) = unit {
                total = Some(total.unwrap_or(0).wrapping_add(count.wrapping_mul(*unit)));
            }
        }
        total
    })
}

/// An RFC 3339 time, as Go reads one.
pub(super) fn timestamp(text: &str) -> Option<i128> {
    static TIME: LazyLock<Regex> = LazyLock::new(|| {
        pattern::constant(
            r"(?-u)^(\d{4})-(\d\d)-(\d\d)T(\d\d?):(\d\d):(\d\d)(?:[.,](\d{1,9})\d*)?(?:Z|([+-])(\d\d):(\d\d))$",
        )
    });
    let parts = TIME.captures(text)?;
    let part = |at: usize| parts.get(at).map_or("0", |part| part.as_str());
    let small = |at: usize| part(at).parse::<i8>().ok();
    let nanosecond: i32 = format!("{:0<9}", part(7)).parse().ok()?;
    let local = DateTime::new(part(1).parse().ok()?, small(2)?, small(3)?, small(4)?, small(5)?, small(6)?, nanosecond);
    let [hours, minutes] = [small(9)?, small(10)?].map(i64::from);
    if hours > 24 || minutes > 60 {
        return None;
    }
    let offset = (hours * HOUR + minutes * MINUTE) * if part(8) == "-" { -1 } else { 1 };
    Some(local.ok()?.duration_since(EPOCH).as_nanos() - i128::from(offset))
}

/// A duration in the whole units that a method such as `getHours` names.
pub(super) fn duration_in(method: &str, nanoseconds: i64) -> Option<i64> {
    let unit = match method {
        "getHours" => HOUR,
        "getMinutes" => MINUTE,
        "getSeconds" => SECOND,
        "getMilliseconds" => 1_000_000,
        _ => return None,
    };
    Some(nanoseconds / unit)
}

/// The part of a time, in UTC, that a method such as `getHours` names.
pub(super) fn part_of(method: &str, nanoseconds: i128) -> Option<i64> {
    let time = EPOCH.checked_add(SignedDuration::from_nanos_i128(nanoseconds)).ok()?;
    Some(match method {
        "getFullYear" => time.year().into(),
        "getMonth" => i64::from(time.month()) - 1,
        "getDate" => time.day().into(),
        "getDayOfMonth" => i64::from(time.day()) - 1,
        "getDayOfYear" => i64::from(time.day_of_year()) - 1,
        "getDayOfWeek" => time.weekday().to_sunday_zero_offset().into(),
        "getHours" => time.hour().into(),
        "getMinutes" => time.minute().into(),
        "getSeconds" => time.second().into(),
        "getMilliseconds" => time.millisecond().into(),
        _ => return None,
    })
}
