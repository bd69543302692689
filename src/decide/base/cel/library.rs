//! The functions that Kubernetes adds to CEL, and those of CEL's own that the crate lacks or reads differently.

use std::cell::RefCell;
use std::cmp::Ordering;
use std::net::IpAddr;

use cel::common::types::{CelBool, CelDouble, CelInt, CelList, CelOptional, CelString, DYN_TYPE};
use cel::common::value::{CowVal, Val};
use cel::{DeclarationError, Env, ExecutionError};
use ipnet::IpNet;

use super::evaluation::{self, Evaluated, gap, unsuitable};
use super::quantity::Quantity;
use super::time;
use super::typed::Typed;
use super::url::{self, Parsed};
use crate::decide::base::names;
use crate::decide::base::pattern::Patterns;

/// The function through which all others are called. Its first argument is the name, and a method's target comes next.
pub(super) const CALL: &str = "@library";
pub(super) const NAMESPACES: [&str; 3] = ["format", "ip", "sets"];

type Answer<'v> = Result<Box<dyn Val + 'v>, ExecutionError>;
type Family = for<'v> fn(&str, &[Argument<'_, 'v>]) -> Answer<'v>;

#[rustfmt::skip]
const FAMILIES: [(Family, &[&str]); 7] = [
    (on_times, &[
        "duration", "timestamp", "getDate", "getDayOfMonth", "getDayOfWeek", "getDayOfYear", "getFullYear", "getHours",
        "getMilliseconds", "getMinutes", "getMonth", "getSeconds",
    ]),
    (on_quantities, &[
        "quantity", "isQuantity", "add", "asApproximateFloat", "asInteger", "compareTo", "isGreaterThan", "isInteger",
        "isLessThan", "sign", "sub",
    ]),
    (on_addresses, &[
        "ip", "isIP", "cidr", "isCIDR", "ip.isCanonical", "containsCIDR", "containsIP", "family", "isLoopback",
        "isUnspecified", "masked", "prefixLength",
    ]),
    (on_urls, &["url", "isURL", "getHost", "getHostname", "getPort", "getScheme"]),
    (on_lists, &[
        "indexOf", "isSorted", "lastIndexOf", "max", "min", "sum", "sets.contains", "sets.equivalent", "sets.intersects",
    ]),
    (on_patterns, &["find", "findAll", "matches"]),
    (on_formats, &[
        "format.dns1035Label", "format.dns1123Label", "format.dns1123Subdomain", "format.labelValue",
        "format.qualifiedName", "validate",
    ]),
];

/// A value, in a form that a `match` can take apart.
#[derive(Clone, Copy)]
enum Argument<'a, 'v> {
    Int(i64),
    Text(&'a str),
    List(&'a [Box<dyn Val + 'v>]),
    Own(&'a Typed),
    Other(&'a (dyn Val + 'v)),
}

use Argument::{Int, List, Other, Own, Text};

impl<'a, 'v> Argument<'a, 'v> {
    fn of(value: &'a (dyn Val + 'v)) -> Self {
        let int = value.downcast_ref::<CelInt>().map(|int| Int(*int.inner()));
        int.or_else(|| value.downcast_ref::<CelString>().map(|text| Text(text.inner())))
            .or_else(|| value.downcast_ref::<CelList>().map(|list| List(list.inner())))
            .or_else(|| value.downcast_ref::<Typed>().map(Own))
            .unwrap_or(Other(value))
    }
}

fn family(name: &str) -> Option<Family> {
    FAMILIES.iter().find(|(_, names)| names.contains(&name)).map(|(family, _)| *family)
}

pub(super) fn has(name: &str) -> bool {
    family(name).is_some()
}

pub(super) fn declare(env: &mut Env) -> Result<(), DeclarationError> {
    for count in 1..=4 {
        env.add_overload(CALL, &format!("{CALL}{count}"), (0..count).map(|_| DYN_TYPE).collect(), call)?;
    }
    // The crate tries its own conversions first.
    env.add_overload("int", "typed_to_int", vec![DYN_TYPE], |args| convert("int", &args))?;
    env.add_overload("string", "typed_to_string", vec![DYN_TYPE], |args| convert("string", &args))
}

fn call<'b, 'v>(args: Vec<CowVal<'b, 'v>>) -> Evaluated<'b, 'v> {
    let args: Vec<Argument> = args.iter().map(|value| Argument::of(value.as_ref())).collect();
    let [Text(name), rest @ ..] = &args[..] else { return Err(unsuitable()) };
    family(name).map_or_else(|| unknown(name), |family| family(name, rest)).map(CowVal::Owned)
}

fn convert<'b, 'v>(to: &str, args: &[CowVal<'b, 'v>]) -> Evaluated<'b, 'v> {
    let converted = match (to, args.first().and_then(|value| value.downcast_ref::<Typed>())) {
        (_, None) => Err(unsuitable()),
        ("int", Some(Typed::Duration(nanoseconds))) => int(*nanoseconds),
        ("int", Some(Typed::Time(nanoseconds))) => int(nanoseconds.div_euclid(time::SECOND.into()) as i64),
        ("string", Some(Typed::Duration(nanoseconds))) => {
            let seconds = (nanoseconds / time::SECOND) as f64 + (nanoseconds % time::SECOND) as f64 / 1e9;
            string(&format!("{seconds}s"))
        }
        ("string", Some(Typed::Ip(address))) => string(&address.to_string()),
        ("string", Some(Typed::Cidr(network))) => string(&network.to_string()),
        _ => unknown(to),
    };
    converted.map(CowVal::Owned)
}

fn boolean<'v>(flag: bool) -> Answer<'v> {
    Ok(Box::new(CelBool::from(flag)))
}

fn int<'v>(number: impl Into<i64>) -> Answer<'v> {
    Ok(Box::new(CelInt::from(number.into())))
}

fn string<'v>(text: &str) -> Answer<'v> {
    Ok(Box::new(CelString::from(text.to_owned())))
}

/// `None` is a value that Kubernetes fails on too.
fn typed<'v>(value: Option<Typed>) -> Answer<'v> {
    Ok(Box::new(value.ok_or_else(unsuitable)?))
}

fn unknown<'v>(name: &str) -> Answer<'v> {
    Err(gap(&format!("{name}() with these arguments")))
}

fn on_times<'v>(name: &str, args: &[Argument<'_, 'v>]) -> Answer<'v> {
    match (name, args) {
        ("duration", [Text(text)]) => typed(time::duration(text).map(Typed::Duration)),
        ("timestamp", [Text(text)]) => typed(time::timestamp(text).and_then(Typed::time)),
        ("timestamp", [Int(seconds)]) => typed(Typed::time(i128::from(*seconds) * i128::from(time::SECOND))),
        ("duration", [Own(same @ Typed::Duration(_))]) | ("timestamp", [Own(same @ Typed::Time(_))]) => {
            typed(Some((*same).clone()))
        }
        (_, [Own(Typed::Duration(span))]) => time::duration_in(name, *span).map_or_else(|| unknown(name), int),
        (_, [Own(Typed::Time(time))] | [Own(Typed::Time(time)), Text("UTC")]) => {
            time::part_of(name, *time).map_or_else(|| unknown(name), int)
        }
        _ => unknown(name),
    }
}

fn on_quantities<'v>(name: &str, args: &[Argument<'_, 'v>]) -> Answer<'v> {
    let (own, other) = match (name, args) {
        ("quantity", [Text(text)]) => return typed(Quantity::parse(text)?.map(Typed::Quantity)),
        ("isQuantity", [Text(text)]) => return boolean(Quantity::parse(text)?.is_some()),
        (_, [Own(Typed::Quantity(own))]) => (*own, None),
        (_, [Own(Typed::Quantity(own)), Own(Typed::Quantity(other))]) => (*own, Some(*other)),
        ("add" | "sub", [Own(Typed::Quantity(own)), Int(other)]) => (*own, Some(Quantity::from(*other))),
        _ => return unknown(name),
    };
    match (name, other) {
        ("sign", None) => int(own.billionths.signum() as i64),
        ("isInteger", None) => boolean(own.integer().is_some()),
        ("asInteger", None) => int(own.integer().ok_or_else(unsuitable)?),
        ("asApproximateFloat", None) => Ok(Box::new(CelDouble::from(own.float()))),
        ("compareTo", Some(other)) => int(own.billionths.cmp(&other.billionths) as i64),
        ("isGreaterThan", Some(other)) => boolean(own.billionths > other.billionths),
        ("isLessThan", Some(other)) => boolean(own.billionths < other.billionths),
        ("add", Some(other)) => typed(Some(Typed::Quantity(own.plus(other)?))),
        ("sub", Some(other)) => typed(Some(Typed::Quantity(own.plus(other.negated())?))),
        _ => unknown(name),
    }
}

/// Kubernetes takes no IPv4 address that is written as an IPv6 one.
fn address(text: &str) -> Option<IpAddr> {
    text.parse().ok().filter(|address: &IpAddr| address.to_canonical() == *address)
}

fn network(text: &str) -> Option<IpNet> {
    let (first, length) = text.split_once('/')?;
    let bits = length.parse().ok().filter(|bits: &u8| bits.to_string() == length)?;
    IpNet::new(address(first)?, bits).ok()
}

fn on_addresses<'v>(name: &str, args: &[Argument<'_, 'v>]) -> Answer<'v> {
    let as_address = |text: &str| address(text).ok_or_else(unsuitable);
    match (name, args) {
        ("ip", [Text(text)]) => typed(address(text).map(Typed::Ip)),
        ("isIP", [Text(text)]) => boolean(address(text).is_some()),
        ("ip.isCanonical", [Text(text)]) => boolean(as_address(text)?.to_string() == *text),
        ("family", [Own(Typed::Ip(ip))]) => int(if ip.is_ipv4() { 4 } else { 6 }),
        ("isLoopback", [Own(Typed::Ip(ip))]) => boolean(ip.is_loopback()),
        ("isUnspecified", [Own(Typed::Ip(ip))]) => boolean(ip.is_unspecified()),
        ("cidr", [Text(text)]) => typed(network(text).map(Typed::Cidr)),
        ("isCIDR", [Text(text)]) => boolean(network(text).is_some()),
        ("ip", [Own(Typed::Cidr(cidr))]) => typed(Some(Typed::Ip(cidr.addr()))),
        ("masked", [Own(Typed::Cidr(cidr))]) => typed(Some(Typed::Cidr(cidr.trunc()))),
        ("prefixLength", [Own(Typed::Cidr(cidr))]) => int(cidr.prefix_len()),
        ("containsIP", [Own(Typed::Cidr(cidr)), Own(Typed::Ip(ip))]) => boolean(cidr.contains(ip)),
        ("containsIP", [Own(Typed::Cidr(cidr)), Text(text)]) => boolean(cidr.contains(&as_address(text)?)),
        ("containsCIDR", [Own(Typed::Cidr(cidr)), Own(Typed::Cidr(inner))]) => boolean(cidr.contains(inner)),
        ("containsCIDR", [Own(Typed::Cidr(cidr)), Text(text)]) => {
            boolean(cidr.contains(&network(text).ok_or_else(unsuitable)?))
        }
        _ => unknown(name),
    }
}

fn on_urls<'v>(name: &str, args: &[Argument<'_, 'v>]) -> Answer<'v> {
    let parse = |text: &str| match url::parse(text) {
        Parsed::Valid(url) => Ok(Some(url)),
        Parsed::Invalid => Ok(None),
        Parsed::Undecided => Err(gap("so unusual a URL")),
    };
    match (name, args) {
        ("url", [Text(text)]) => typed(parse(text)?.map(Typed::Url)),
        ("isURL", [Text(text)]) => boolean(parse(text)?.is_some()),
        ("getScheme", [Own(Typed::Url(url))]) => string(&url.scheme),
        ("getHost", [Own(Typed::Url(url))]) => string(&url.host),
        ("getHostname", [Own(Typed::Url(url))]) => string(&url.hostname),
        ("getPort", [Own(Typed::Url(url))]) => string(&url.port),
        _ => unknown(name),
    }
}

fn on_lists<'v>(name: &str, args: &[Argument<'_, 'v>]) -> Answer<'v> {
    let compare = |a: &dyn Val, b: &dyn Val| a.as_comparer().ok_or_else(unsuitable)?.compare(b);
    let index = |found: Option<usize>| int(found.map_or(-1, |index| index as i64));
    match (name, args) {
        ("indexOf" | "lastIndexOf", [Text(text), Text(part)]) => {
            let offset = if name == "indexOf" { text.find(part) } else { text.rfind(part) };
            index(offset.map(|offset| text[..offset].chars().count()))
        }
        ("indexOf" | "lastIndexOf", [List(items), wanted]) => {
            let wanted = match *wanted {
                Int(number) => int(number)?,
                Text(text) => string(text)?,
                Own(value) => value.clone_as_boxed(),
                Other(value) => value.clone_as_boxed(),
                List(_) => return unknown(name),
            };
            let mut matching = (0..items.len()).filter(|&index| items[index].equals(wanted.as_ref()));
            index(if name == "indexOf" { matching.next() } else { matching.next_back() })
        }
        ("isSorted", [List(items)]) => {
            let steps = items.iter().zip(items.iter().skip(1)).map(|(a, b)| compare(a.as_ref(), b.as_ref()));
            boolean(!steps.collect::<Result<Vec<Ordering>, ExecutionError>>()?.contains(&Ordering::Greater))
        }
        ("min" | "max", [List([])]) => Err(unsuitable()),
        ("min" | "max", [List([first, rest @ ..])]) => {
            let better = if name == "min" { Ordering::Less } else { Ordering::Greater };
            let mut best = first;
            for item in rest {
                if compare(item.as_ref(), best.as_ref())? == better {
                    best = item;
                }
            }
            Ok(best.clone_as_boxed())
        }
        ("sum", [List([])]) => int(0),
        ("sum", [List([first, rest @ ..])]) => {
            let mut sum = first.clone_as_boxed();
            for item in rest {
                evaluation::charge(evaluation::cost(sum.as_ref()))?;
                let next = sum.as_adder().ok_or_else(unsuitable)?.add(item.as_ref())?.into_owned();
                sum = next;
            }
            Ok(sum)
        }
        (_, [List(a), List(b)]) => on_sets(name, a, b),
        _ => unknown(name),
    }
}

fn on_sets<'v>(name: &str, a: &[Box<dyn Val + 'v>], b: &[Box<dyn Val + 'v>]) -> Answer<'v> {
    let size: usize = a.iter().map(|item| evaluation::cost(item.as_ref())).sum();
    evaluation::charge(size.saturating_mul(b.len()))?;
    let is_in = |list: &[Box<dyn Val + 'v>], wanted: &dyn Val| list.iter().any(|item| item.equals(wanted));
    let contains = |list, part: &[Box<dyn Val + 'v>]| part.iter().all(|item| is_in(list, item.as_ref()));
    match name {
        "sets.contains" => boolean(contains(a, b)),
        "sets.equivalent" => boolean(contains(a, b) && contains(b, a)),
        "sets.intersects" => boolean(b.iter().any(|item| is_in(a, item.as_ref()))),
        _ => unknown(name),
    }
}

fn on_patterns<'v>(name: &str, args: &[Argument<'_, 'v>]) -> Answer<'v> {
    thread_local! {
        static PATTERNS: RefCell<Patterns> = RefCell::default();
    }
    let [Text(text), Text(pattern)] = args else { return unknown(name) };
    PATTERNS.with_borrow_mut(|patterns| {
        let regex = patterns.compiled(pattern).ok_or_else(|| gap("this regular expression"))?;
        match name {
            "matches" => boolean(regex.is_match(text)),
            "find" => string(regex.find(text).map_or("", |found| found.as_str())),
            _ => {
                // Each search may read the whole text again.
                let each = regex.find_iter(text).map(|found| {
                    evaluation::charge(1 + text.len() / evaluation::BYTES_PER_UNIT)?;
                    string(found.as_str())
                });
                let found = each.collect::<Result<Vec<_>, ExecutionError>>()?;
                Ok(Box::new(CelList::from(found)) as Box<dyn Val + 'v>)
            }
        }
    })
}

fn on_formats<'v>(name: &str, args: &[Argument<'_, 'v>]) -> Answer<'v> {
    let (format, text) = match (name, args) {
        (_, []) => return typed(Some(Typed::Format(name.to_owned()))),
        ("validate", [Own(Typed::Format(format)), Text(text)]) => (format.as_str(), *text),
        _ => return unknown(name),
    };
    let is_valid = match format {
        "format.dns1035Label" => names::is_strict_label(text),
        "format.dns1123Label" => names::is_label(text),
        "format.dns1123Subdomain" => names::is_subdomain(text),
        "format.labelValue" => names::is_label_value(text),
        "format.qualifiedName" => names::is_qualified(text),
        _ => return unknown(name),
    };
    // Kubernetes gives a list of complaints, whose words and number are not known here.
    Ok(Box::new(if is_valid { CelOptional::none() } else { CelOptional::of(Box::new(Typed::Unreadable)) }))
}
