//! Actors and tasks: who starts them, restarts them after a crash, and ends them.

mod registry;
mod table;
mod tasks;

pub(crate) use self::tasks::Tasks;
pub use self::{
    registry::{Actors, Registry},
    table::Permit,
};
