//! A tenant's workers. None runs until a request needs one, so an idle tenant costs no process.

use std::{
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
    time::{Duration, Instant},
};

use agtp_model::{Failure, Reason};

use crate::{Interpreter, StartError, Workers, supervised::Place};

/// So that code which cannot start is not tried for every request.
const PAUSE_AFTER_FAILED_START: Duration = Duration::from_secs(5);

pub(crate) struct OnDemand {
    interpreters: Vec<Interpreter>,
    server_id: String,
    has_started: AtomicBool,
    /// Held during a start. It has the time of the last one that failed.
    starting: tokio::sync::Mutex<Option<Instant>>,
}

impl Workers {
    /// Has the first request start the workers. Call it once all endpoints are bound.
    pub fn start_on_demand(&self, interpreters: Vec<Interpreter>, server_id: &str) {
        self.on_demand.get_or_init(|| OnDemand {
            interpreters,
            server_id: server_id.to_owned(),
            has_started: false.into(),
            starting: Default::default(),
        });
    }

    /// Starts each language's first worker on the host's own machine.
    pub async fn start_now(&self) -> Vec<StartError> {
        self.start_all(Place::Here).await
    }

    async fn start_all(&self, place: Place) -> Vec<StartError> {
        let Some(own) = self.on_demand.get() else { return Vec::new() };
        let mut errors = Vec::new();
        for interpreter in &own.interpreters {
            errors.extend(self.start_at(place, interpreter, false, &own.server_id).await);
        }
        own.has_started.store(errors.is_empty(), Relaxed);
        errors
    }

    /// Waits until they have been started, or refuses the request.
    pub(crate) async fn await_start(self: &Arc<Self>) -> Result<(), Failure> {
        let is_ready = || self.on_demand.get().is_none_or(|own| own.has_started.load(Relaxed));
        if !is_ready() {
            let this = Arc::clone(self);
            // A task of its own, so that a start is not cut short with the turn that wanted it.
            let _ = tokio::spawn(async move { this.start_unless_just_failed().await }).await;
        }
        is_ready().then_some(()).ok_or_else(|| {
            let explanation =
                "this tenant's code does not start; its administrators' `agtp-host logs` says why";
            Failure::new(503, Reason::WorkerUnavailable, explanation)
                .retry_after(PAUSE_AFTER_FAILED_START.as_secs())
        })
    }

    async fn start_unless_just_failed(&self) {
        let Some(own) = self.on_demand.get() else { return };
        let mut failed_at = own.starting.lock().await;
        if own.has_started.load(Relaxed)
            || failed_at.is_some_and(|time| time.elapsed() < PAUSE_AFTER_FAILED_START)
        {
            return;
        }
        let errors = self.start_all(Place::Anywhere).await;
        *failed_at = Some(Instant::now());
        let compartment = own.interpreters.first().and_then(|first| first.sandbox.compartment());
        for StartError { fault, .. } in errors {
            compartment.inspect(|own| own.budget.report(&format!("no worker starts: {fault}")));
        }
    }
}
