//! Endpoints composed of others. This crate is for the host's own use, and may change in any release.
//!
//! An operator writes a [`Recipe`], or the [`planner`] finds one for a [`Proposal`]. [`check`] holds
//! it against the endpoints that it calls, and [`run`] takes it through a [`run::Port`], which is
//! its only way out.

pub mod check;
mod contract;
mod pattern;
pub mod planner;
mod proposal;
mod recipe;
pub mod run;
mod shape;
mod wiring;

pub use contract::{Origin, Synthesis};
pub use pattern::Pattern;
pub use proposal::{Proposal, Sketch};
pub use recipe::{Aggregation, Call, Declared, Recipe, Step};
pub use shape::schema_of;
#[doc(hidden)]
pub use wiring::{escape, fill};
