//! The types that Kubernetes adds to CEL, and the operators on them.

use std::any::Any;
use std::cmp::Ordering;
use std::net::IpAddr;

use cel::ExecutionError;
use cel::common::traits::{Adder, Comparer, Subtractor};
use cel::common::types::{DYN_TYPE, Type};
use cel::common::value::{CowVal, StaticVal, Val};
use ipnet::IpNet;

use super::evaluation::{self, Evaluated, unsuitable};
use super::quantity::Quantity;
use super::time;
use super::url::Url;

pub(super) const UNREADABLE: &str = "a value that the API server may fail to read in its format";

#[derive(Clone, Debug, PartialEq)]
pub(super) enum Typed {
    /// In nanoseconds.
    Duration(i64),
    /// In nanoseconds since 1970.
    Time(i128),
    Quantity(Quantity),
    Ip(IpAddr),
    Cidr(IpNet),
    Url(Url),
    /// One of `format`'s, by its name.
    Format(String),
    /// Nothing can be done with it, nor said of it.
    Unreadable,
}

impl Typed {
    /// `None` outside CEL's range, as for [`Self::time`].
    fn duration(nanoseconds: i128) -> Option<Self> {
        i64::try_from(nanoseconds).ok().map(Self::Duration)
    }

    pub(super) fn time(nanoseconds: i128) -> Option<Self> {
        time::RANGE.contains(&nanoseconds).then_some(Self::Time(nanoseconds))
    }
}

impl StaticVal for Typed {}

impl Val for Typed {
    fn get_type(&self) -> &Type {
        static DURATION: Type = Type::new_unspecified_type("google.protobuf.Duration");
        static TIME: Type = Type::new_unspecified_type("google.protobuf.Timestamp");
        // An expression has no name to compare the other types with.
        static OTHER: Type = Type::new_unspecified_type("kubernetes");
        match self {
            Self::Duration(_) => &DURATION,
            Self::Time(_) => &TIME,
            _ => &OTHER,
        }
    }

    fn cel_type() -> &'static Type {
        &DYN_TYPE
    }

    fn as_adder<'b, 'v>(&'b self) -> Option<&'b (dyn Adder + 'v)>
    where
        Self: 'v,
    {
        Some(self)
    }

    fn as_subtractor<'b, 'v>(&'b self) -> Option<&'b (dyn Subtractor + 'v)>
    where
        Self: 'v,
    {
        Some(self)
    }

    fn as_comparer(&self) -> Option<&dyn Comparer> {
        Some(self)
    }

    fn equals(&self, other: &dyn Val) -> bool {
        if *self == Self::Unreadable {
            evaluation::void(UNREADABLE);
        }
        other.downcast_ref::<Self>() == Some(self)
    }

    fn clone_as_boxed<'v>(&self) -> Box<dyn Val + 'v>
    where
        Self: 'v,
    {
        Box::new(self.clone())
    }

    fn as_any(&self) -> Option<&dyn Any> {
        Some(self)
    }
}

impl Comparer for Typed {
    fn compare(&self, other: &dyn Val) -> Result<Ordering, ExecutionError> {
        match (self, other.downcast_ref::<Self>()) {
            (Self::Duration(a), Some(Self::Duration(b))) => Ok(a.cmp(b)),
            (Self::Time(a), Some(Self::Time(b))) => Ok(a.cmp(b)),
            _ => Err(unsuitable()),
        }
    }
}

impl Adder for Typed {
    fn add<'b, 'v>(&'b self, other: &(dyn Val + 'v)) -> Evaluated<'b, 'v>
    where
        Self: 'v,
    {
        let sum = match (self, other.downcast_ref::<Self>()) {
            (Self::Duration(a), Some(Self::Duration(b))) => a.checked_add(*b).map(Self::Duration),
            (Self::Time(time), Some(Self::Duration(span))) | (Self::Duration(span), Some(Self::Time(time))) => {
                Self::time(time + i128::from(*span))
            }
            _ => None,
        };
        sum.map(CowVal::owned).ok_or_else(unsuitable)
    }
}

impl Subtractor for Typed {
    fn sub<'b, 'v>(&'b self, other: &(dyn Val + 'v)) -> Evaluated<'b, 'v>
    where
        Self: 'v,
    {
        let difference = match (self, other.downcast_ref::<Self>()) {
            (Self::Duration(a), Some(Self::Duration(b))) => a.checked_sub(*b).map(Self::Duration),
            (Self::Time(time), Some(Self::Duration(span))) => Self::time(time - i128::from(*span)),
            (Self::Time(a), Some(Self::Time(b))) => Self::duration(a - b),
            _ => None,
        };
        difference.map(CowVal::owned).ok_or_else(unsuitable)
    }
}
