//! Makes a parsed expression safe to run: it pays for what it handles, and calls only functions that are known.

use cel::common::ast::{CallExpr, EntryExpr, Expr, IdedExpr, LiteralValue};

use super::evaluation::{GAP, ORDERED, SPEND};
use super::library;
use crate::decide::base::text;

/// Evaluation recurses, with large frames.
pub(super) const MAX_DEPTH: usize = 24;
/// `replace` and `join` repeat their argument, so it must be a literal no longer than this.
const MAX_REPEATED_BYTES: usize = 8;

/// Those that the crate evaluates.
#[rustfmt::skip]
const FUNCTIONS: [&str; 25] = [
    "bool", "bytes", "charAt", "contains", "double", "dyn", "endsWith", "hasValue", "int", "lowerAscii", "none", "of",
    "ofNonZeroValue", "or", "orValue", "size", "split", "startsWith", "string", "substring", "trim", "type", "uint",
    "upperAscii", "value",
];
#[rustfmt::skip]
const NAMES: [&str; 13] = [
    "self", "oldSelf", "optional", "bool", "bytes", "double", "int", "list", "map", "null_type", "string", "type", "uint",
];
/// The calls whose work does not grow with their arguments.
const CHEAP: [&str; 8] = ["size", "type", "_&&_", "_||_", "!_", "_?_:_", "_[_]", "@not_strictly_false"];

/// Returns the first part that cannot be evaluated. Each such part now fails if it is reached.
pub(super) fn rewrite(tree: &mut IdedExpr) -> Option<String> {
    let mut rewriter = Rewriter::default();
    rewriter.rewrite(tree, 0);
    rewriter.gap
}

#[derive(Default)]
struct Rewriter {
    /// The variables of the loops around the present part.
    bound: Vec<String>,
    gap: Option<String>,
}

impl Rewriter {
    fn rewrite(&mut self, tree: &mut IdedExpr, depth: usize) {
        if let Expr::Call(call) = &mut tree.expr {
            self.route_to_library(call);
        }
        if let Some(what) = self.gap_at(tree, depth) {
            let what = text::shorten(&what, 100);
            *tree = literal(&what);
            wrap(tree, GAP);
            self.gap.get_or_insert(what);
            return;
        }
        let outer = self.bound.len();
        if let Expr::Comprehension(each) = &tree.expr {
            self.bound.extend([each.iter_var.clone(), each.accu_var.clone()]);
        }
        for (part, is_charged) in parts(tree) {
            self.rewrite(part, depth + 1);
            if is_charged && !is_special(part) && !matches!(part.expr, Expr::Literal(_) | Expr::List(_)) {
                wrap(part, SPEND);
            }
        }
        self.bound.truncate(outer);
        match &mut tree.expr {
            Expr::Comprehension(each) if matches!(each.iter_range.expr, Expr::List(_)) => {
                wrap(&mut each.iter_range, SPEND);
            }
            Expr::Call(call) if minds_order(call) => call.args.iter_mut().take(1).for_each(|left| wrap(left, ORDERED)),
            _ => {}
        }
    }

    /// Turns `a.f(b)`, `f(a, b)` and `sets.f(a, b)` into a call of the library, with the function's name first.
    fn route_to_library(&self, call: &mut CallExpr) {
        if let Some(Expr::Ident(name)) = call.target.as_deref().map(|target| &target.expr)
            && library::NAMESPACES.contains(&name.as_str())
            && !self.bound.contains(name)
        {
            call.func_name = format!("{name}.{}", call.func_name);
            call.target = None;
        }
        if library::has(&call.func_name) {
            call.args.splice(0..0, [literal(&call.func_name)].into_iter().chain(call.target.take().map(|it| *it)));
            call.func_name = library::CALL.to_owned();
        }
    }

    fn gap_at(&self, tree: &IdedExpr, depth: usize) -> Option<String> {
        match &tree.expr {
            _ if depth > MAX_DEPTH => Some("so deep an expression".to_owned()),
            Expr::Ident(name) if !NAMES.contains(&name.as_str()) && !self.bound.contains(name) => {
                Some(format!("the name {name}"))
            }
            Expr::Call(call) if !is_supported(call) => Some(format!("{}()", call.func_name)),
            Expr::Struct(_) | Expr::Unspecified => Some("a message literal".to_owned()),
            _ => None,
        }
    }
}

/// Each part, and whether its value is looped over, built into another or searched.
fn parts(tree: &mut IdedExpr) -> Vec<(&mut IdedExpr, bool)> {
    match &mut tree.expr {
        Expr::Ident(_) | Expr::Literal(_) | Expr::Struct(_) | Expr::Unspecified => Vec::new(),
        Expr::Select(select) => vec![(&mut select.operand, false)],
        Expr::List(list) => list.elements.iter_mut().map(|element| (element, true)).collect(),
        Expr::Map(map) => {
            let entries = map.entries.iter_mut().filter_map(|entry| match &mut entry.expr {
                EntryExpr::MapEntry(entry) => Some([(&mut entry.key, true), (&mut entry.value, true)]),
                EntryExpr::StructField(_) => None,
            });
            entries.flatten().collect()
        }
        Expr::Call(CallExpr { func_name, target, args }) => {
            let is_charged = !CHEAP.contains(&func_name.as_str());
            target.as_deref_mut().into_iter().chain(args).map(|part| (part, is_charged)).collect()
        }
        Expr::Comprehension(each) => {
            let rest = [&mut each.accu_init, &mut each.loop_cond, &mut each.loop_step, &mut each.result];
            rest.map(|part| (part, false)).into_iter().chain([(&mut each.iter_range, true)]).collect()
        }
    }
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

/// The crate recognises these by their shape: a namespace, and the `@result + [item]` of a loop.
fn is_special(tree: &IdedExpr) -> bool {
    matches!(&tree.expr, Expr::Ident(name) if name == "optional" || name.starts_with('@'))
}

/// Whether the outcome may depend on the left operand's being a set. It does not beside `[]`, nor beside `oldSelf`,
/// which has the same order.
fn minds_order(call: &CallExpr) -> bool {
    let [left, right] = &call.args[..] else { return false };
    let is_empty = matches!(&right.expr, Expr::List(list) if list.elements.is_empty());
    let is_old = |side: &IdedExpr| side.references().has_variable("oldSelf");
    match call.func_name.as_str() {
        _ if is_empty || is_special(left) => false,
        "_==_" | "_!=_" => !is_old(left) && !is_old(right),
        name => name == "_+_",
    }
}

fn literal(text: &str) -> IdedExpr {
    IdedExpr { id: 0, expr: Expr::Literal(LiteralValue::String(text.to_owned().into())) }
}

fn wrap(tree: &mut IdedExpr, function: &str) {
    let args = vec![std::mem::take(tree)];
    tree.expr = Expr::Call(CallExpr { func_name: function.to_owned(), target: None, args });
}
