//! The YAML parser, in a crate of its own so that it can be compiled for speed.
//!
//! The parser is generic, so it is compiled with the settings of the crate that uses it. ratline is compiled for size,
//! which makes the parser about a third slower. `#[inline(never)]` keeps its code here.

#![forbid(unsafe_code)]

use granit_parser::{Event, Parser, ScanError, Span, StrInput};

pub struct Events<'a>(Parser<'a, StrInput<'a>>);

impl<'a> Events<'a> {
    /// Collections that are nested deeper than `max_nesting` are an error.
    #[inline(never)]
    pub fn new(text: &'a str, max_nesting: usize) -> Self {
        let options = granit_parser::options! { flow_nesting_limit: max_nesting, block_nesting_limit: max_nesting };
        Self(Parser::new_from_str_with_options(text, options))
    }
}

impl<'a> Iterator for Events<'a> {
    type Item = Result<(Event<'a>, Span), ScanError>;

    #[inline(never)]
    fn next(&mut self) -> Option<Self::Item> {
        self.0.next()
    }
}
