//! Handlers in other processes: Python workers that the host starts, and modules in any language
//! that attach to its socket. docs/workers.md has the protocol.
//!
//! A plain handler has a worker to itself, so whatever it does to its process costs that request
//! alone. Python's `async` handlers share a few workers, with many turns in each.

mod attach;
mod bridge;
mod frame;
mod operation;
mod pool;
mod python;
mod run_operation;
mod seats;
mod session;

use std::{
    path::{Path, PathBuf},
    sync::{Arc, OnceLock},
};

use agtp_agent::hosting::Handler;
use agtp_model::{Contract, Invalid};
pub use attach::check_socket;
#[doc(hidden)]
pub use operation::count_operations;
use parking_lot::Mutex;
pub use python::{Python, PythonSettings};
use serde_json::{Value, json};

use crate::{pool::Pool, python::Supervisor};

/// An endpoint whose function is not Rust.
struct Remote {
    method: String,
    /// Its whole path, which with the method tells it from all others.
    path: String,
    function: String,
    errors: Vec<String>,
    /// What a worker is told of it.
    declaration: Value,
}

impl Remote {
    fn label(&self) -> String {
        format!("{} {}", self.method, self.path)
    }
}

/// Why the workers cannot start.
#[derive(Debug)]
pub struct StartError {
    /// Where the fault is, if that is known.
    pub blame: Option<Blame>,
    /// The cause and the remedy.
    pub fault: Invalid,
    /// Whether the host can serve all the same.
    pub is_warning: bool,
}

/// What an operator must change.
#[derive(Debug)]
pub enum Blame {
    /// The file of an endpoint.
    Endpoint(PathBuf),
    /// A key of `[python]`.
    Setting(&'static str),
}

/// One deployment's workers. Nothing runs until it is started, or after this is dropped.
#[derive(Default)]
pub struct Workers {
    endpoints: Mutex<Vec<(Arc<Remote>, PathBuf)>>,
    pool: Arc<Pool>,
    python: OnceLock<Arc<Supervisor>>,
    accepting: OnceLock<tokio::task::AbortHandle>,
}

/// Running turns hold the workers, so by now all are idle.
impl Drop for Workers {
    fn drop(&mut self) {
        self.pool.close();
        self.python.get().inspect(|python| python.retire_shared());
        self.accepting.get().inspect(|accepting| accepting.abort());
    }
}

impl Workers {
    /// A handler that has a worker run `function`. `path` is the endpoint's whole path, and
    /// `owners` are the agent or kind whose state it uses, and then the kind that this extends.
    pub fn bind(
        self: &Arc<Self>,
        (file, function): (&Path, &str),
        (path, owners): (String, &[String]),
        contract: &Contract,
    ) -> Handler {
        let declaration = json!({"input": contract.input_schema, "output": contract.output_schema, "required_scopes": contract.required_scopes, "owners": owners, "durable": contract.is_durable});
        let remote = Arc::new(Remote {
            method: contract.method.clone(),
            path,
            function: function.to_owned(),
            errors: contract.errors.clone(),
            declaration,
        });
        self.endpoints.lock().push((Arc::clone(&remote), file.to_owned()));
        let workers = Arc::clone(self);
        Arc::new(move |input, cx| {
            Box::pin(bridge::run(Arc::clone(&workers), Arc::clone(&remote), input, cx))
        })
    }

    /// Starts the first Python worker, which says which functions it has. One that it lacks is a
    /// fault, unless modules may attach and it does not look like Python's.
    /// Workers are served on the calling runtime.
    pub async fn start_python(
        &self,
        python: Python,
        has_socket: bool,
        server_id: &str,
    ) -> Vec<StartError> {
        let endpoints = self.not_in_python();
        let mut reasons = session::Reasons::new();
        if !endpoints.is_empty() && python.handlers().is_dir() {
            let remotes = endpoints.into_iter().map(|(remote, _)| remote).collect();
            let launcher = match python.prepare() {
                Ok(launcher) => launcher,
                Err((key, cause)) => {
                    let blame = Some(Blame::Setting(key));
                    let fault = Invalid::new(cause);
                    return vec![StartError { blame, fault, is_warning: false }];
                }
            };
            let pool = Arc::clone(&self.pool);
            match Supervisor::start(pool, &python, launcher, remotes, server_id).await {
                Ok((supervisor, why_not)) => {
                    reasons = why_not;
                    self.python.get_or_init(|| supervisor);
                }
                Err(fault) => return vec![StartError { blame: None, fault, is_warning: false }],
            }
        }
        let missing = |(remote, file): (Arc<Remote>, _)| {
            let reason = reasons
                .remove(&remote.label())
                .unwrap_or_else(|| "there is no handlers folder".to_owned());
            let function = agtp_model::quote(&remote.function);
            let is_warning = has_socket && !python.is_meant_by(&remote.function);
            let remedy = match is_warning {
                true => "it answers 503 until a module that has it attaches",
                false => "correct its name or add it",
            };
            let fault = format!(
                "the function {function} is not registered in Rust, and {reason}; {remedy}"
            );
            StartError {
                blame: Some(Blame::Endpoint(file)),
                fault: Invalid::new(fault),
                is_warning,
            }
        };
        let mut errors = Vec::from_iter(self.not_in_python().into_iter().map(missing));
        // With no Python at all, every such function is plainly a module's.
        errors.retain(|error| !error.is_warning || python.handlers().is_dir());
        errors
    }

    /// Has these workers count against the same limits as those that they replace.
    pub fn share_limits_with(&self, replaced: &Self) {
        self.pool.share_seats_with(&replaced.pool);
    }

    /// For workers that have been replaced. They finish the turns that they have, and keep none idle.
    pub fn retire(&self) {
        self.pool.retire();
        self.python.get().inspect(|python| python.retire_shared());
    }

    /// Offers modules the endpoints that Python lacks. `is_ours` says that the workers which these
    /// replace are listening there.
    pub fn open_socket(
        &self,
        socket: &Path,
        is_ours: bool,
        server_id: &str,
    ) -> Result<(), Invalid> {
        let endpoints = self.not_in_python().into_iter().map(|(remote, _)| remote).collect();
        let accepting =
            attach::listen(Arc::clone(&self.pool), socket, is_ours, endpoints, server_id)?;
        self.accepting.get_or_init(|| accepting);
        Ok(())
    }

    fn not_in_python(&self) -> Vec<(Arc<Remote>, PathBuf)> {
        let mut endpoints = self.endpoints.lock().clone();
        endpoints.retain(|(remote, _)| {
            self.python.get().is_none_or(|python| !python.serves().contains(&remote.label()))
        });
        endpoints
    }
}
