//! What everything else is made of: text, documents, untyped objects, versions, image references and expressions.

pub mod cel;
pub mod document;
pub mod limits;
pub mod names;
pub mod object;
pub mod pattern;
pub mod reference;
pub mod text;
pub mod version;
