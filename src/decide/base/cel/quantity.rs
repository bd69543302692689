//! Kubernetes' quantities, such as `512Mi` or `1.5`.

use std::sync::LazyLock;

use cel::ExecutionError;
use regex::Regex;

use super::evaluation::gap;
use crate::decide::base::pattern;

/// Quantities are rounded up to ten to this power.
const FINEST: i32 = -9;

#[derive(Clone, Copy, Debug)]
pub(super) struct Quantity {
    pub(super) billionths: i128,
    /// The power of ten at which Kubernetes holds it in an `int64`, if it does. That goes by how the quantity was written,
    /// and shows: `1000m` and `1.0` are no integers.
    scale: Option<i32>,
}

impl PartialEq for Quantity {
    fn eq(&self, other: &Self) -> bool {
        self.billionths == other.billionths
    }
}

impl Quantity {
    /// `None` if the text is no quantity.
    pub(super) fn parse(text: &str) -> Result<Option<Self>, ExecutionError> {
        static FORM: LazyLock<Regex> = LazyLock::new(|| {
            pattern::constant(r"^([+-]?)([0-9]*)\.?([0-9]*)([eE][+-]?[0-9]+|[KMGTPE]i|[numkMGTPE]?)$")
        });
        match FORM.captures(text).map(|parts| parts.extract()) {
            None | Some(("", _)) => Ok(None),
            Some((_, [sign, whole, fraction, suffix])) => {
                let size = Self::unsigned(whole, fraction, suffix).ok_or_else(|| gap("so unusual a quantity"))?;
                Ok(Some(if sign == "-" { size.negated() } else { size }))
            }
        }
    }

    /// `None` if there are no digits, or more than ratline holds.
    fn unsigned(whole: &str, fraction: &str, suffix: &str) -> Option<Self> {
        let digits: i128 = format!("{whole}{fraction}").parse().ok()?;
        let decimals = i32::try_from(fraction.len()).ok()?;
        let length = whole.trim_start_matches('0').len().max(1) + fraction.len();
        if let Some(step) = ["Ki", "Mi", "Gi", "Ti", "Pi", "Ei"].iter().position(|binary| *binary == suffix) {
            let billionths = scaled(digits.checked_mul(1 << (10 * (step + 1)))?, -decimals - FINEST)?;
            let is_small = decimals == 0 && length + 3 * (step + 1) <= 14;
            return Some(Self {
                billionths: billionths.min(Self::from(i64::MAX).billionths),
                scale: is_small.then_some(0),
            });
        }
        let power =
            match ["n", "u", "m", "", "k", "M", "G", "T", "P", "E"].iter().position(|decimal| *decimal == suffix) {
                Some(step) => FINEST + 3 * step as i32,
                None => suffix.get(1..)?.parse::<i16>().ok()?.into(),
            };
        let scale = power - decimals;
        Some(Self {
            billionths: scaled(digits, scale - FINEST)?,
            scale: (length <= 18 && scale >= FINEST).then_some(scale),
        })
    }

    pub(super) fn negated(self) -> Self {
        Self { billionths: -self.billionths, ..self }
    }

    pub(super) fn plus(self, other: Self) -> Result<Self, ExecutionError> {
        let billionths = self.billionths.checked_add(other.billionths).filter(|sum| *sum != i128::MIN);
        let scale = self.scale.zip(other.scale).map(|(own, others)| match (self.billionths, other.billionths) {
            (_, 0) => own,
            (0, _) => others,
            _ => own.min(others),
        });
        let sum = Self { billionths: billionths.ok_or_else(|| gap("so large a quantity"))?, scale };
        let fits = [self, other, sum].iter().all(|part| scale.and_then(|scale| part.digits(scale)).is_some());
        Ok(if fits { sum } else { Self { scale: None, ..sum } })
    }

    /// The quantity divided by ten to this power, if an `int64` holds that.
    fn digits(self, scale: i32) -> Option<i64> {
        i64::try_from(self.billionths / scaled(1, scale - FINEST)?).ok()
    }

    pub(super) fn integer(self) -> Option<i64> {
        if self.scale? >= 0 { self.digits(0) } else { None }
    }

    /// With the same two roundings as in Kubernetes.
    pub(super) fn float(self) -> f64 {
        let scale = self.scale.unwrap_or(FINEST);
        let digits = self.digits(scale).map_or(self.billionths as f64, |digits| digits as f64);
        digits * 10_f64.powi(scale)
    }
}

impl From<i64> for Quantity {
    fn from(integer: i64) -> Self {
        Self { billionths: i128::from(integer) * 1_000_000_000, scale: Some(0) }
    }
}

/// `digits`, which is not negative, times ten to this power, rounded up.
fn scaled(digits: i128, power: i32) -> Option<i128> {
    let factor = 10_i128.checked_pow(power.unsigned_abs())?;
    if power >= 0 { digits.checked_mul(factor) } else { Some(digits / factor + i128::from(digits % factor != 0)) }
}
