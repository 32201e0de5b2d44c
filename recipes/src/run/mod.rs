//! Runs a recipe: an actor per run, and an actor per step.
//!
//! A run is only its [`Progress`]. Each step is committed through the [`Port`] before the next
//! begins, so an actor that is started on the same progress goes on where the last one stopped.

mod actor;
mod progress;
mod report;
mod step;

use std::{rc::Rc, time::Duration};

use actix::{Actor, Context};
use agtp_model::{AgentId, AuditId, Failure};
use futures_util::future::LocalBoxFuture;
pub use progress::{Progress, Settled, Slot};
pub use report::FAILED;
use serde_json::Value;
use tokio::sync::oneshot;

use crate::Recipe;

/// One run's way out. It has the caller's authority, and the run can name no other.
pub trait Port {
    /// Makes a call. The same slot and attempt take effect once, however often they are sent.
    fn call(self: Rc<Self>, request: StepRequest) -> LocalBoxFuture<'static, Attempt>;
    /// Whether the time for all steps together has yet to run out.
    fn has_time_left(&self) -> bool;
    /// Whether a step's endpoint may be repeated.
    fn is_idempotent(&self, step: usize) -> bool;
    /// Keeps how a step ended, ahead of whatever the run does next.
    fn commit(&self, slot: Slot, settled: &Settled);
    /// Fits the result to the endpoint's output schema, or refuses it.
    fn accept(self: Rc<Self>, result: Value) -> LocalBoxFuture<'static, Result<Value, Failure>>;
    /// Runs one of the run's actors on this thread, until it stops or the host ends it.
    fn spawn(&self, actor: LocalBoxFuture<'static, ()>);
    /// Waits.
    fn sleep(&self, time: Duration) -> LocalBoxFuture<'static, ()>;
}

/// A call whose references and path have been filled in.
#[derive(Clone)]
pub struct StepRequest {
    /// Which call of the recipe it is.
    pub slot: Slot,
    /// From 0. It stays 0 where every try must count as the same one.
    pub attempt: u32,
    /// Its verb.
    pub method: String,
    /// Its whole path.
    pub path: String,
    /// Its body.
    pub input: Value,
    /// Its deadline, if less than its endpoint's.
    pub timeout: Option<Duration>,
}

/// How a call went.
pub enum Attempt {
    /// It has ended.
    Settled(Settled),
    /// It waits for a decision, and has left this record.
    Waiting(Option<(AgentId, AuditId)>),
}

/// Where a run has stopped.
pub enum Halt {
    /// It is done, or undone as far as it can be.
    Ended(Ended),
    /// It waits for a decision. Start it again when there may be one.
    Waiting(Vec<(AgentId, AuditId)>),
}

/// The end of a run.
pub struct Ended {
    /// Its result, or `composition_failed`.
    pub outcome: Result<Value, Failure>,
    /// The records of its steps and undos.
    pub records: Vec<(AgentId, AuditId)>,
    /// Whether an undo failed, or a step's effect is unknown, so that a person must look.
    pub needs_attention: bool,
}

/// Starts a run's actor on this arbiter. `None` means that an actor crashed.
pub async fn drive(
    recipe: std::sync::Arc<Recipe>,
    input: Value,
    progress: Progress,
    port: Rc<dyn Port>,
) -> Option<Halt> {
    let (halted, halt) = oneshot::channel();
    start(&*port, actor::RunActor::new(recipe, input, progress, Rc::clone(&port), halted));
    halt.await.ok()
}

fn start<A: Actor<Context = Context<A>>>(port: &dyn Port, actor: A) {
    port.spawn(Box::pin(Context::new().into_future(actor)));
}
