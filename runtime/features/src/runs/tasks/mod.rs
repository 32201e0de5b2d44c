//! A2A's tasks. Each is a run, whose id follows from the message that began it.

#[cfg(feature = "a2a")]
mod inspect;
mod messages;
mod one_turn;
#[cfg(feature = "a2a")]
mod view;

#[cfg(feature = "a2a")]
pub(crate) use self::inspect::task_method;
#[cfg(feature = "a2a")]
pub use self::{
    messages::ids_for_message,
    view::{Task, TaskState, TaskStatus},
};
