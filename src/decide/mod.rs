//! The modules that take values and return values. `docs/architecture.md` says what each is for.

pub mod api;
pub mod bundle;
pub mod cel;
pub mod certs;
pub mod convert;
pub mod customize;
pub mod desired;
pub mod document;
pub mod fbc;
pub mod fleet;
pub mod limits;
pub mod object;
pub mod ownership;
pub mod pattern;
pub mod plan;
pub mod preflight;
pub mod program;
pub mod record;
pub mod reference;
pub mod relevance;
pub mod resolve;
pub mod solve;
pub mod text;
pub mod trust;
pub mod version;
pub mod window;
