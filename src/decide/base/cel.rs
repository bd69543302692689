//! CEL expressions on `self` that give true or false.
//!
//! The `cel` crate parses and evaluates. It has no limit on cost, and expressions come from bundles, so each is checked
//! against a list of functions and then made to pay, as it runs, for the size of the values that it handles.
//! Kubernetes' own libraries (`quantity`, `url`, `ip`, `format`, `sets`) are not there. Durations and timestamps are
//! whole nanoseconds, which is enough to compare, add and subtract them.

use std::cell::{Cell, RefCell};
use std::collections::HashMap;
use std::panic::{self, AssertUnwindSafe};
use std::sync::{Arc, LazyLock};

use cel::common::ast::{CallExpr, EntryExpr, Expr, IdedExpr, LiteralValue};
use cel::common::types::{CelBool, CelBytes, CelInt, CelOptional, CelString, DYN_TYPE, Kind, STRING_TYPE};
use cel::common::value::{CowVal, Val};
use cel::parser::PrattParser;
use cel::{Context, DeclarationError, Env, ExecutionError};
use k8s_openapi::jiff::{SignedDuration, Timestamp};
use serde_json::Value;

use crate::decide::base::pattern::Patterns;
use crate::decide::base::text;

const MAX_SOURCE_BYTES: usize = 8 << 10;
/// The failure of an expression whose value is no boolean.
pub const NO_VERDICT: &str = "gives neither true nor false";
/// Evaluation recurses, with large frames.
const MAX_DEPTH: usize = 24;
/// What one evaluation may spend. A value costs one, and text one more for each [`BYTES_PER_UNIT`].
const BUDGET: usize = 200_000;
const BYTES_PER_UNIT: usize = 64;
/// `replace` and `join` repeat their argument, so it must be a literal no longer than this.
const MAX_REPEATED_BYTES: usize = 8;
/// The function that charges for a value and returns it. No expression can spell this name.
const SPEND: &str = "@spend";

#[rustfmt::skip]
const FUNCTIONS: [&str; 28] = [
    "bool", "bytes", "charAt", "contains", "double", "duration", "dyn", "endsWith", "hasValue", "int", "lowerAscii",
    "matches", "none", "of", "ofNonZeroValue", "or", "orValue", "size", "split", "startsWith", "string", "substring",
    "timestamp", "trim", "type", "uint", "upperAscii", "value",
];
#[rustfmt::skip]
const NAMES: [&str; 13] = [
    "self", "oldSelf", "optional", "bool", "bytes", "double", "int", "list", "map", "null_type", "string", "type", "uint",
];

thread_local! {
    // The crate's overloads are plain functions, so their state cannot be captured.
    static LEFT: Cell<Option<usize>> = const { Cell::new(None) };
    static PATTERNS: RefCell<Patterns> = RefCell::default();
}

/// No message quotes a value, which may be a secret.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Error {
    #[error("it is not valid CEL: {0}")]
    Syntax(String),
    /// Kubernetes may well evaluate it.
    #[error("ratline cannot evaluate {0}")]
    Unsupported(String),
    /// It fails on this value in Kubernetes too.
    #[error("it {0}")]
    Failed(&'static str),
}

#[derive(Clone, Debug)]
pub struct Expression {
    tree: IdedExpr,
    uses_old_self: bool,
}

impl Expression {
    pub fn compile(source: &str) -> Result<Self, Error> {
        if source.len() > MAX_SOURCE_BYTES {
            return Err(Error::Unsupported(format!("an expression of more than {MAX_SOURCE_BYTES} bytes")));
        }
        let parser = PrattParser::new().enable_optional_syntax(true).max_recursion_depth(MAX_DEPTH as u16);
        let mut tree = without_panic(|| parser.parse(source))?.map_err(|errors| {
            let first = errors.errors.first().map_or("", |error| &error.msg);
            Error::Syntax(text::shorten(&text::printable(first), 200))
        })?;
        meter(&mut tree, &mut Vec::new(), 0)?;
        Ok(Self { uses_old_self: tree.references().has_variable("oldSelf"), tree })
    }

    pub fn uses_old_self(&self) -> bool {
        self.uses_old_self
    }

    /// Whether the expression is true of `value` as `self`. `oldSelf` is the same value.
    pub fn holds(&self, value: &Value) -> Result<bool, Error> {
        self.holds_after(Some(value), value, false)
    }

    /// Whether it is true when `old` becomes `value`. If `oldSelf` `is_optional`, it is wrapped in a CEL optional.
    pub fn holds_after(&self, old: Option<&Value>, value: &Value, is_optional: bool) -> Result<bool, Error> {
        static ENV: LazyLock<Result<Arc<Env>, DeclarationError>> = LazyLock::new(|| environment().map(Arc::new));
        let mut context = Context::with_env(ENV.clone().map_err(|error| Error::Unsupported(error.to_string()))?);
        let old = old.filter(|_| self.uses_old_self).and_then(|old| Box::<dyn Val>::try_from(to_cel(old)).ok());
        if is_optional {
            context.add_variable_as_val("oldSelf", Box::new(old.map_or_else(CelOptional::none, CelOptional::of)));
        } else if let Some(old) = old {
            context.add_variable_as_val("oldSelf", old);
        }
        context.add_variable_from_value("self", to_cel(value));
        LEFT.set(Some(BUDGET));
        match without_panic(|| context.resolve(&self.tree))? {
            _ if LEFT.get().is_none() => Err(Error::Unsupported("so costly an expression".to_owned())),
            Ok(cel::Value::Bool(holds)) => Ok(holds),
            Ok(_) => Err(Error::Failed(NO_VERDICT)),
            Err(ExecutionError::InternalError(what)) => Err(Error::Unsupported(what)),
            Err(ExecutionError::NoSuchKey(_)) => Err(Error::Failed("reads a field that is absent")),
            Err(ExecutionError::IndexOutOfBounds(_)) => Err(Error::Failed("reads past the end of a list")),
            Err(_) => Err(Error::Failed("applies a function or an operator to a value that does not suit it")),
        }
    }
}

/// A Go duration, such as `1h30m`, as expressions see it.
pub fn duration(text: &str) -> Option<i64> {
    let duration = if text == "0" { SignedDuration::ZERO } else { text.parse().ok()? };
    duration.as_nanos().try_into().ok()
}

/// An RFC 3339 time as expressions see it.
pub fn timestamp(text: &str) -> Option<i64> {
    text.parse::<Timestamp>().ok()?.as_nanosecond().try_into().ok()
}

fn without_panic<T>(work: impl FnOnce() -> T) -> Result<T, Error> {
    panic::catch_unwind(AssertUnwindSafe(work)).map_err(|_| Error::Unsupported("this expression".to_owned()))
}

/// Refuses what cannot be evaluated, and wraps in [`SPEND`] each value that is looped over, built or searched.
/// `bound` holds the variables of the loops around `tree`.
fn meter(tree: &mut IdedExpr, bound: &mut Vec<String>, depth: usize) -> Result<(), Error> {
    let unsupported = |what: &str| Err(Error::Unsupported(text::shorten(what, 100)));
    if depth > MAX_DEPTH {
        return unsupported("so deep an expression");
    }
    let outer = bound.len();
    // Each part, and whether its value is charged for.
    let parts: Vec<(&mut IdedExpr, bool)> = match &mut tree.expr {
        Expr::Ident(name) if !NAMES.contains(&name.as_str()) && !bound.contains(name) => {
            return unsupported(&format!("the name {name}"));
        }
        Expr::Ident(_) | Expr::Literal(_) => Vec::new(),
        Expr::Select(select) => vec![(&mut select.operand, false)],
        Expr::List(list) => list.elements.iter_mut().map(|element| (element, true)).collect(),
        Expr::Map(map) => {
            let entries = map.entries.iter_mut().filter_map(|entry| match &mut entry.expr {
                EntryExpr::MapEntry(entry) => Some([(&mut entry.key, true), (&mut entry.value, true)]),
                EntryExpr::StructField(_) => None,
            });
            entries.flatten().collect()
        }
        Expr::Call(call) if !is_supported(call) => return unsupported(&format!("{}()", call.func_name)),
        Expr::Call(CallExpr { func_name, target, args }) => {
            let is_cheap = ["size", "type", "_&&_", "_||_", "!_", "_?_:_", "_[_]", "@not_strictly_false"];
            let charged = !is_cheap.contains(&func_name.as_str());
            target.as_deref_mut().into_iter().chain(args).map(|part| (part, charged)).collect()
        }
        Expr::Comprehension(each) => {
            bound.extend([each.iter_var.clone(), each.accu_var.clone()]);
            let rest = [&mut each.accu_init, &mut each.loop_cond, &mut each.loop_step, &mut each.result];
            rest.map(|part| (part, false)).into_iter().chain([(&mut each.iter_range, true)]).collect()
        }
        Expr::Struct(_) | Expr::Unspecified => return unsupported("a message literal"),
    };
    for (part, charged) in parts {
        meter(part, bound, depth + 1)?;
        // The crate recognises these by their shape: a namespace, and the `@result + [item]` of a loop.
        let is_special = matches!(&part.expr, Expr::Ident(name) if name == "optional" || name.starts_with('@'));
        if charged && !is_special && !matches!(part.expr, Expr::Literal(_) | Expr::List(_)) {
            charge_for(part);
        }
    }
    if let Expr::Comprehension(each) = &mut tree.expr
        && matches!(each.iter_range.expr, Expr::List(_))
    {
        charge_for(&mut each.iter_range);
    }
    bound.truncate(outer);
    Ok(())
}

fn charge_for(tree: &mut IdedExpr) {
    let args = vec![std::mem::take(tree)];
    tree.expr = Expr::Call(CallExpr { func_name: SPEND.to_owned(), target: None, args });
}

fn is_supported(call: &CallExpr) -> bool {
    let is_short = |repeated: &IdedExpr| match &repeated.expr {
        Expr::Literal(LiteralValue::String(text)) => text.inner().len() <= MAX_REPEATED_BYTES,
        _ => false,
    };
    match call.func_name.as_str() {
        "replace" => call.args.get(1).is_some_and(is_short),
        "join" => call.args.first().is_none_or(is_short),
        name => FUNCTIONS.contains(&name) || !name.starts_with(char::is_alphabetic),
    }
}

type Evaluated<'b, 'v> = Result<CowVal<'b, 'v>, ExecutionError>;

fn environment() -> Result<Env, DeclarationError> {
    let mut env = Env::stdlib();
    env.add_extension(cel::extensions::strings)?;
    env.add_overload(SPEND, SPEND, vec![DYN_TYPE], spend)?;
    env.add_overload("matches", "matches", vec![STRING_TYPE, STRING_TYPE], matches)?;
    env.add_member_overload("matches", "string.matches", STRING_TYPE, vec![STRING_TYPE], matches)?;
    env.add_overload("duration", "duration", vec![DYN_TYPE], |args| nanoseconds(&args, duration))?;
    env.add_overload("timestamp", "timestamp", vec![DYN_TYPE], |args| nanoseconds(&args, timestamp))?;
    Ok(env)
}

fn spend<'b, 'v>(mut args: Vec<CowVal<'b, 'v>>) -> Evaluated<'b, 'v> {
    let value = args.pop().ok_or(ExecutionError::MissingArgumentOrTarget)?;
    LEFT.set(LEFT.get().and_then(|left| left.checked_sub(cost(value.as_ref()))));
    LEFT.get().map(|_| value).ok_or_else(|| ExecutionError::InternalError(String::new()))
}

fn cost(value: &dyn Val) -> usize {
    let text = value.downcast_ref::<CelString>().map(|text| text.inner().len());
    let bytes = text.or_else(|| value.downcast_ref::<CelBytes>().map(|bytes| bytes.inner().len()));
    let mut total = 1 + bytes.unwrap_or_default() / BYTES_PER_UNIT;
    total += value.downcast_ref::<CelOptional>().and_then(CelOptional::inner).map_or(0, cost);
    if let Some(iterable) = value.as_iterable() {
        let map = value.as_indexer().filter(|_| value.get_type().kind() == Kind::Map);
        let mut items = iterable.iter();
        while let Some(item) = items.next() {
            total += cost(item) + map.and_then(|map| map.get(item).ok()).map_or(0, |entry| cost(entry.as_ref()));
        }
    }
    total
}

fn text_at<'a>(args: &'a [CowVal<'_, '_>], at: usize) -> Option<&'a str> {
    Some(args.get(at)?.as_ref().downcast_ref::<CelString>()?.inner())
}

fn matches<'b, 'v>(args: Vec<CowVal<'b, 'v>>) -> Evaluated<'b, 'v> {
    let found = PATTERNS.with_borrow_mut(|patterns| patterns.matches(text_at(&args, 1)?, text_at(&args, 0)?));
    let found = found.ok_or_else(|| ExecutionError::InternalError("this regular expression".to_owned()))?;
    Ok(CowVal::Owned(Box::new(CelBool::from(found))))
}

fn nanoseconds<'b, 'v>(args: &[CowVal<'b, 'v>], parse: fn(&str) -> Option<i64>) -> Evaluated<'b, 'v> {
    let converted = args.first().and_then(|value| value.as_ref().downcast_ref::<CelInt>()).map(|given| *given.inner());
    let failed = || ExecutionError::function_error("parse", "not a duration or a time");
    let count = converted.or_else(|| parse(text_at(args, 0)?)).ok_or_else(failed)?;
    Ok(CowVal::Owned(Box::new(CelInt::from(count))))
}

fn to_cel(value: &Value) -> cel::Value {
    match value {
        Value::Null => cel::Value::Null,
        Value::Bool(flag) => cel::Value::Bool(*flag),
        Value::Number(number) => {
            number.as_i64().map_or_else(|| cel::Value::Float(number.as_f64().unwrap_or_default()), cel::Value::Int)
        }
        Value::String(text) => text.as_str().into(),
        Value::Array(items) => items.iter().map(to_cel).collect::<Vec<_>>().into(),
        Value::Object(fields) => {
            fields.iter().map(|(name, field)| (name.as_str(), to_cel(field))).collect::<HashMap<_, _>>().into()
        }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn run(source: &str) -> Result<bool, Error> {
        let conditions = json!([{"type": "Ready", "status": "True"}, {"type": "Old"}]);
        let value =
            json!({"size": 7, "ratio": 0.5, "name": "Db-1", "every": "90s", "status": {"conditions": conditions}});
        Expression::compile(source)?.holds(&value)
    }

    #[test]
    fn expressions_read_the_value() {
        for source in [
            "self.size > 5 && self.ratio < 1 && self == oldSelf",
            "self.status.conditions.exists(c, c.status == 'True' && c.type == 'Ready')",
            "self.status.conditions.filter(c, has(c.status)).map(c, c.type) == ['Ready']",
            "self.status.conditions.exists_one(c, c.type in ['Old', 'New'])",
            r"self.name.lowerAscii().matches('^db-\\d$') && self.name.split('-').join('+') == 'Db+1'",
            "self.?absent.orValue(1) == 1 && optional.of(1).hasValue() && type(self.name) == string",
            "duration(self.every) > duration('1m') && timestamp('2024-01-01T01:00:00+01:00') == timestamp('2024-01-01T00:00:00Z')",
        ] {
            assert_eq!((run(source), run(&format!("!({source})"))), (Ok(true), Ok(false)), "{source}");
        }
    }

    #[test]
    fn a_fault_of_the_value_is_told_from_a_gap_in_ratline() {
        assert_eq!(run("self.absent == 1"), Err(Error::Failed("reads a field that is absent")));
        assert!(matches!(run("self.name > 1"), Err(Error::Failed(_))));
        assert!(matches!(run("self.size"), Err(Error::Failed(_))));
        assert!(matches!(run("self.size >"), Err(Error::Syntax(_))));
        assert_eq!(run("quantity(self.name).sign() > 0"), Err(Error::Unsupported("sign()".to_owned())));
        assert_eq!(run("status.ready"), Err(Error::Unsupported("the name status".to_owned())));
    }

    #[test]
    fn no_expression_takes_much_time_memory_or_stack() {
        let loops = (0..9).fold("true".to_owned(), |inner, n| format!("[0,1,2,3,4,5,6,7,8,9].all(v{n}, {inner})"));
        let grown = |step: &str| format!("['aaaaaaaa']{}.size() > 0", format!(".map(a, {step})").repeat(18));
        let sums = format!("1{} > 0", "+1".repeat(4000));
        for source in [loops, grown("a + a + a"), grown("[a, a, a]"), grown("a.replace('', a)"), sums] {
            assert!(matches!(run(&source), Err(Error::Unsupported(_))), "{source}");
        }
        assert!(run(&"(".repeat(4000)).is_err());
    }
}
