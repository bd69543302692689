//! The planner in a world of values: by example, and under a model checker.

mod defaults;
mod fleet_model;
mod model;
mod recovery;
mod sharing_model;
mod statuses;
mod steps;
mod timing;
mod world;
