//! CEL expressions on `self` that give true or false, evaluated as Kubernetes does.
//!
//! The `cel` crate parses and evaluates. It has no limit on cost, and expressions come from bundles, so each is
//! rewritten to pay, as it runs, for the size of the values that it handles. Of Kubernetes' own libraries, only what is
//! known to agree with the API server is here. All else is [`Error::Unsupported`], and is never guessed.

mod error;
mod evaluation;
mod input;
mod library;
mod quantity;
mod rewrite;
#[cfg(test)]
mod tests;
mod time;
mod typed;
mod url;

use std::panic::{self, AssertUnwindSafe};
use std::sync::{Arc, LazyLock};

use cel::common::ast::IdedExpr;
use cel::common::types::CelOptional;
use cel::parser::PrattParser;
use cel::{Context, DeclarationError, Env, ExecutionError};
pub use error::{Error, NO_VERDICT};
pub use input::Input;
use serde_json::Value;
pub use time::schema_duration;
pub use url::is_url;

use crate::decide::base::text;

const MAX_SOURCE_BYTES: usize = 8 << 10;

#[derive(Clone, Debug)]
pub struct Expression {
    source: String,
    tree: IdedExpr,
    uses_old_self: bool,
    /// The first part that cannot be evaluated.
    gap: Option<String>,
}

impl Expression {
    /// Fails unless every part of the expression can be evaluated.
    pub fn compile(source: &str) -> Result<Self, Error> {
        let expression = Self::compile_with_gaps(source)?;
        expression.gap.clone().map_or(Ok(expression), |gap| Err(Error::Unsupported(gap)))
    }

    /// A part that cannot be evaluated fails only for a value whose outcome depends on that part.
    pub fn compile_with_gaps(source: &str) -> Result<Self, Error> {
        if source.len() > MAX_SOURCE_BYTES {
            return Err(Error::Unsupported(format!("an expression of more than {MAX_SOURCE_BYTES} bytes")));
        }
        let parser = PrattParser::new().enable_optional_syntax(true).max_recursion_depth(rewrite::MAX_DEPTH as u16);
        let mut tree = without_panic(|| parser.parse(source))?.map_err(|errors| {
            let first = errors.errors.first().map_or("", |error| &error.msg);
            Error::Syntax(text::shorten(&text::printable(first), 200))
        })?;
        let gap = rewrite::rewrite(&mut tree);
        let uses_old_self = tree.references().has_variable("oldSelf") || (gap.is_some() && source.contains("oldSelf"));
        Ok(Self { source: source.to_owned(), tree, uses_old_self, gap })
    }

    pub fn uses_old_self(&self) -> bool {
        self.uses_old_self
    }

    /// Whether the expression is true of `value` as `self`. `oldSelf` is the same value.
    pub fn holds(&self, value: &Value) -> Result<bool, Error> {
        let input = Input::Json(value);
        self.holds_after(Some(&input), &input, false)
    }

    /// Whether it is true when `old` becomes `value`. If `oldSelf` `is_optional`, it is wrapped in a CEL optional.
    pub fn holds_after(&self, old: Option<&Input>, value: &Input, is_optional: bool) -> Result<bool, Error> {
        static ENV: LazyLock<Result<Arc<Env>, DeclarationError>> = LazyLock::new(|| environment().map(Arc::new));
        if matches!(value, Input::Unreadable) {
            return Err(Error::Failed("is given a value that the API server cannot read in its format"));
        }
        let named = value.named_in(&self.source);
        // Even `has()` fails on such a field, which the crate cannot be made to imitate.
        if named.any(&|part| matches!(part, Input::Unreadable)) {
            return Err(Error::Unsupported(typed::UNREADABLE.to_owned()));
        }
        let mut context = Context::with_env(ENV.clone().map_err(|error| Error::Unsupported(error.to_string()))?);
        if self.uses_old_self {
            match old.map(Input::to_cel) {
                old if is_optional => {
                    context
                        .add_variable_as_val("oldSelf", Box::new(old.map_or_else(CelOptional::none, CelOptional::of)));
                }
                Some(old) => context.add_variable_as_val("oldSelf", old),
                None => {}
            }
        }
        context.add_variable_as_val("self", value.to_cel());
        let has_unordered_lists = named.any(&|part| matches!(part, Input::List { is_ordered: false, .. }));
        let (outcome, gap) = evaluation::run(has_unordered_lists, || without_panic(|| context.resolve(&self.tree)))?;
        match (outcome?, gap) {
            // As in `true || x`, the outcome did not depend on any gap that was met.
            (Ok(cel::Value::Bool(holds)), _) => Ok(holds),
            (Ok(_), _) => Err(Error::Failed(NO_VERDICT)),
            (Err(_), Some(what)) | (Err(ExecutionError::InternalError(what)), _) => Err(Error::Unsupported(what)),
            (Err(ExecutionError::NoSuchKey(_)), _) => Err(Error::Failed("reads a field that is absent")),
            (Err(ExecutionError::IndexOutOfBounds(_)), _) => Err(Error::Failed("reads past the end of a list")),
            (Err(_), _) => Err(Error::Failed("applies a function or an operator to a value that does not suit it")),
        }
    }
}

fn without_panic<T>(work: impl FnOnce() -> T) -> Result<T, Error> {
    panic::catch_unwind(AssertUnwindSafe(work)).map_err(|_| Error::Unsupported("this expression".to_owned()))
}

fn environment() -> Result<Env, DeclarationError> {
    let mut env = Env::stdlib();
    env.add_extension(cel::extensions::strings)?;
    env.add_extension(evaluation::declare)?;
    env.add_extension(library::declare)?;
    Ok(env)
}
