//! The modules that read and write: registries, the disk, the cluster and the terminal.

pub mod apply;
pub mod catalog;
pub mod cli;
pub mod cluster;
pub mod controller;
pub mod image;
pub mod records;
pub mod takeover;
pub mod tls;
