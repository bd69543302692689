//! Every integration test, in one binary because each one more would link the whole crate again.
//!
//! A file per behaviour. Tests that read the corpus are in modules named `corpus`, so that they can be left out.

mod rig;

mod bundles;
mod catalog_api;
mod catalog_cache;
mod catalog_faults;
mod catalog_files;
mod choosing;
mod cli;
mod cli_live;
mod conformance;
mod crd_differential;
mod crd_safety;
mod customizing;
mod dependents;
mod documents;
mod drift;
mod failover;
mod fuzz;
mod health_gates;
mod images;
mod independence;
mod installing;
mod interruption;
mod isolation;
mod keeping_data;
mod kustomize;
mod layout;
mod mid_hop;
mod migrate;
mod mirroring;
mod missing;
mod node;
mod operating;
mod operator_needs;
mod operator_trials;
mod ownership;
mod permissions;
mod planning;
mod real_chains;
mod recovery;
mod registries;
mod released;
mod render;
mod resolving;
mod rig_itself;
mod sharing;
mod signatures;
mod soak;
mod takeover;
mod uninstalling;
mod upgrading;
mod validation;
mod webhooks;
