//! How an agent is written, and the actor that runs one.
//!
//! An agent belongs to a [`Kind`]: a set of [`Endpoint`]s, each bound to an async function. The
//! schemas come from the function's types, and the host has checked caller, scope and input
//! before it runs.
//!
//! ```
//! use agtp_agent::{Context, Endpoint, Kind, Outcome, declare_errors};
//! use schemars::JsonSchema;
//! use serde::{Deserialize, Serialize};
//!
//! #[derive(Deserialize, JsonSchema)]
//! struct Order { count: u32 }
//! declare_errors! { enum OrderError { TooMany = "the shelf cannot hold that many" } }
//!
//! const ADD: Endpoint<Order, u32, OrderError> =
//!     Endpoint::new("DEPOSIT", "/items", "Puts items on the shelf.").scopes(&["shelf:write"]);
//!
//! #[derive(Default, Serialize, Deserialize)]
//! struct Shelf { items: u32 }
//!
//! impl Shelf {
//!     async fn add(&mut self, order: Order, _: &Context) -> Outcome<u32, OrderError> {
//!         self.items = self.items.checked_add(order.count).ok_or(OrderError::TooMany)?;
//!         Ok(self.items)
//!     }
//! }
//!
//! let shelf = Kind::named("shelf").on(ADD, Shelf::add).build()?;
//! # Ok::<(), agtp_model::Invalid>(())
//! ```

mod call;
mod call_error;
mod context;
mod declared_error;
mod durable;
mod effects;
mod endpoint;
mod error;
mod fault;
pub mod hosting;
mod kind;
mod lane;
mod library;
mod operations;
mod outbound;
mod port;
mod reminder;
mod run_error;
mod run_port;
mod state;
mod stock;

pub use call::Caller;
pub use call_error::CallError;
pub use context::Context;
pub use declared_error::{DeclaredError, NoError};
pub use durable::StepResult;
pub use endpoint::{Endpoint, NOTIFICATIONS};
pub use error::{HandlerError, Outcome};
pub use kind::{Kind, KindBuilder};
pub use library::Library;
pub use reminder::{Fired, Schedule};
pub use run_error::{Decision, RunError};
pub use run_port::Step;
pub use state::{KEY_BYTES_MAX, OldState, State, StateError};
