//! The author API, on a `TestHost`.

mod calls;
mod messages;
mod recipe_scopes;
mod reminders;
mod runs;
mod state;
mod supervision;

use std::sync::Arc;

use agtp_host::CallError;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use tokio::sync::Semaphore;

#[derive(Serialize, Deserialize, JsonSchema)]
struct Nothing {}

/// Lets a test hold handlers at one point, and know that they have reached it.
#[derive(Clone)]
struct Gate(Arc<(Semaphore, Semaphore)>);

impl Gate {
    fn new() -> Self {
        Self(Arc::new((Semaphore::new(0), Semaphore::new(0))))
    }

    async fn pass(&self) {
        self.0.0.add_permits(1);
        self.0.1.acquire().await.unwrap().forget();
    }

    async fn reached(&self, handlers: u32) {
        crate::harness::soon(self.0.0.acquire_many(handlers)).await.unwrap().forget();
    }

    fn open(&self, handlers: usize) {
        self.0.1.add_permits(handlers);
    }
}

#[track_caller]
fn gist<T: std::fmt::Debug>(outcome: Result<T, CallError>) -> String {
    let error = outcome.unwrap_err();
    format!("{} {}", error.status(), error.reason())
}
