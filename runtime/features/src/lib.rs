//! The host's features. Each is one folder, with its rows, rules, methods and timers, and is handed
//! the few things that it needs. A feature imports only those listed below it.
//!
//! | Module | Holds |
//! |---|---|
//! | `method_table` | Every built-in method, one line each |
//! | `features` | [`Features`], which builds them all for one shard |
//! | [`hosting`] | Tenants, deploys and secrets, and what administrators do to agents |
//! | [`operate`] | Key rotation, backup, compaction, and a look at an agent's state |
//! | [`discovery`] | DISCOVER, DESCRIBE, QUERY, SUMMARIZE, PLAN |
//! | [`audit`] | INSPECT, and the log's witnesses |
//! | [`lifecycle`] | Registration, status, parking, erasure |
//! | [`bodies`] | The bodies that endpoints keep beside the log |
//! | [`negotiation`] | PROPOSE, the gate, and contracts |
//! | [`peers`] | Calls to the agents of other hosts |
//! | [`runs`] | Runs of recipes and of durable handlers |
//! | [`effects`] | What a handler sends and changes |
//! | [`standing`] | The agents that a request needs in service |
//! | [`delegation`] | Delegation chains and DELEGATE |
//! | [`governance`] | Principals, certificates, tiers, purchases, prices |
//! | [`reminders`] | Calls that an agent schedules for itself |
//! | [`escalations`] | ESCALATE, CONFIRM, and paused tasks |
//! | [`sessions`] | Sessions |
//! | [`inbox`] | NOTIFY, and the delivery of notifications |
//! | [`identity`] | An agent's documents |
//! | [`idempotency`] | Idempotency keys |
//! | [`execute`] | EXECUTE, which names an endpoint by its action |
//! | `slots` | A bound on background work, which several features share |

pub mod audit;
pub mod bodies;
pub mod delegation;
pub mod discovery;
pub mod effects;
pub mod escalations;
pub mod execute;
mod features;
pub mod governance;
pub mod hosting;
pub mod idempotency;
pub mod identity;
pub mod inbox;
pub mod lifecycle;
mod method_table;
pub mod negotiation;
pub mod operate;
pub mod peers;
pub mod reminders;
pub mod runs;
pub mod sessions;
mod slots;
pub mod standing;

pub use features::Features;
pub use method_table::{answer_builtin, builtins};
