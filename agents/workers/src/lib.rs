//! Handlers in other processes: Python workers that the host starts, and modules in any language
//! that attach to its socket. docs/workers.md has the protocol.
//!
//! A worker serves one request at a time, so whatever a handler does to its process costs that
//! request alone. Requests run side by side in several workers.

mod attach;
mod bridge;
mod frame;
mod operation;
mod pool;
mod python;
mod seats;
mod session;

use std::{
    path::{Path, PathBuf},
    sync::{Arc, OnceLock},
};

use agtp_agent::hosting::Handler;
use agtp_model::{Contract, Invalid};
use parking_lot::Mutex;
pub use python::Python;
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
    /// The file of the endpoint that is to blame, if one is.
    pub file: Option<PathBuf>,
    /// The cause and the remedy.
    pub fault: Invalid,
}

/// One deployment's workers. Nothing runs until [`start`](Self::start).
#[derive(Default)]
pub struct Workers {
    endpoints: Mutex<Vec<(Arc<Remote>, PathBuf)>>,
    pool: Pool,
    python: OnceLock<Arc<Supervisor>>,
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
        let declaration = json!({"input": contract.input_schema, "output": contract.output_schema, "required_scopes": contract.required_scopes, "owners": owners});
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

    /// Starts the first Python worker, which says which functions it has, and opens `socket` to
    /// modules for the rest. Workers are served on the calling runtime for as long as it runs.
    pub async fn start(
        self: &Arc<Self>,
        python: Python,
        socket: Option<&Path>,
        server_id: &str,
    ) -> Result<(), StartError> {
        let endpoints = self.endpoints.lock().clone();
        let (mut in_python, mut reasons) = (pool::Serves::default(), session::Reasons::new());
        if !endpoints.is_empty() && python.handlers().is_dir() {
            let remotes = endpoints.iter().map(|(remote, _)| Arc::clone(remote)).collect();
            let supervisor =
                Supervisor::start(Arc::downgrade(self), python, remotes, server_id).await;
            let (supervisor, why_not) =
                supervisor.map_err(|fault| StartError { file: None, fault })?;
            (in_python, reasons) = (supervisor.serves().clone(), why_not);
            self.python.get_or_init(|| supervisor);
        }
        let mut others =
            endpoints.into_iter().filter(|(remote, _)| !in_python.contains(&remote.label()));
        match socket {
            Some(socket) => {
                attach::listen(Arc::clone(self), socket, others.map(|(remote, _)| remote).collect(), server_id).map_err(|fault| StartError { file: None, fault })
            }
            None => others.next().map_or(Ok(()), |(remote, file)| {
                let reason = reasons.remove(&remote.label()).unwrap_or_else(|| "there is no handlers folder".to_owned());
                let fault = format!("the function {} is not registered in Rust, and {reason}; correct its name or add it", agtp_model::quote(&remote.function));
                Err(StartError { file: Some(file), fault: Invalid::new(fault) })
            }),
        }
    }
}
