//! Images, TLS, the catalog store and its HTTP API.

pub mod catalog;
pub mod image;
pub mod tls;
