//! Handlers in other processes: Python and Node workers that the host starts, and modules in any
//! language that attach to its socket. docs/reference/worker-protocol.md has the protocol.
//!
//! A plain handler has a worker to itself, so whatever it does to its process costs that request
//! alone. Node's handlers and Python's `async` ones share a few workers, with many turns in each.

mod attach;
mod bridge;
mod frame;
mod on_demand;
mod operation;
mod pool;
mod run_operation;
mod seats;
mod session;
mod supervised;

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
use serde_json::{Value, json};
pub use supervised::{
    AttachError, Declaration, Declarations, Host, Interpreter, Language, Launch, MachineReport,
    Machines, ModuleFault, NODE_PACKAGE, PROTOCOL, Packages, RemoteWorkers, Tunnel, WorkerSettings,
    lend,
};

use crate::{
    pool::Pool,
    supervised::{Place, Sources, Supervisor},
};

/// An endpoint whose function is not Rust.
struct Remote {
    method: String,
    /// Its whole path, which with the method tells it from all others.
    path: String,
    function: String,
    /// The language of the module that has declared it, if no file has.
    declared_in: Option<Language>,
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

impl From<Invalid> for StartError {
    fn from(fault: Invalid) -> Self {
        Self { blame: None, fault, is_warning: false }
    }
}

/// What an operator must change.
#[derive(Debug)]
pub enum Blame {
    /// The file of an endpoint.
    Endpoint(PathBuf),
    /// A key of `[python]` or `[node]`.
    Setting(Language, &'static str),
}

/// One deployment's workers. Nothing runs until it is started, or after this is dropped.
#[derive(Default)]
pub struct Workers {
    endpoints: Mutex<Vec<(Arc<Remote>, PathBuf)>>,
    pool: Arc<Pool>,
    /// These two are by language.
    sources: [OnceLock<Result<Arc<Sources>, Invalid>>; Language::ALL.len()],
    supervisors: [OnceLock<Arc<Supervisor>>; Language::ALL.len()],
    modules: OnceLock<Arc<attach::Modules>>,
    on_demand: OnceLock<on_demand::OnDemand>,
}

/// Running turns hold the workers, so by now all are idle.
impl Drop for Workers {
    fn drop(&mut self) {
        self.pool.close();
        self.supervisors().for_each(|supervisor| supervisor.retire_shared());
    }
}

impl Workers {
    /// A handler that has a worker run `function`. `path` is the endpoint's whole path, and
    /// `owners` are the agent or kind whose state it uses, and then the kind that this extends.
    pub fn bind(
        self: &Arc<Self>,
        (file, function, declared_in): (&Path, &str, Option<Language>),
        (path, owners): (String, &[String]),
        contract: &Contract,
    ) -> Handler {
        let declaration = json!({"input": contract.input_schema, "output": contract.output_schema, "required_scopes": contract.required_scopes, "owners": owners, "durable": contract.is_durable});
        let remote = Arc::new(Remote {
            method: contract.method.clone(),
            path,
            function: function.to_owned(),
            declared_in,
            errors: contract.errors.clone(),
            declaration,
        });
        self.endpoints.lock().push((Arc::clone(&remote), file.to_owned()));
        let workers = Arc::clone(self);
        Arc::new(move |input, cx| {
            Box::pin(bridge::run(Arc::clone(&workers), Arc::clone(&remote), input, cx))
        })
    }

    /// The endpoints that one language's modules declare. It blocks while a worker imports them.
    /// With `may_reuse`, an earlier answer for the same files will do.
    pub fn declarations(
        &self,
        interpreter: &Interpreter,
        may_reuse: bool,
    ) -> Result<Declarations, StartError> {
        match interpreter.handlers().is_dir() {
            true => interpreter.declarations(&*self.sources(interpreter)?, may_reuse),
            false => Ok(Declarations::default()),
        }
    }

    /// Starts a language's first worker, which says which functions it has. One that it lacks is a
    /// fault, unless modules may attach and it does not look like Python's.
    /// Workers are served on the calling runtime.
    pub async fn start(
        &self,
        interpreter: &Interpreter,
        has_socket: bool,
        server_id: &str,
    ) -> Vec<StartError> {
        self.start_at(Place::Here, interpreter, has_socket, server_id).await
    }

    async fn start_at(
        &self,
        place: Place,
        interpreter: &Interpreter,
        has_socket: bool,
        server_id: &str,
    ) -> Vec<StartError> {
        let language = interpreter.language;
        let has_handlers = interpreter.handlers().is_dir();
        let unserved = || {
            let mut endpoints = self.unserved();
            endpoints
                .retain(|(remote, _)| remote.declared_in.unwrap_or(Language::Python) == language);
            endpoints
        };
        let remotes = Vec::from_iter(unserved().into_iter().map(|(remote, _)| remote));
        let mut reasons = session::Reasons::new();
        let is_running = self.supervisors[language as usize].get().is_some();
        if !remotes.is_empty() && has_handlers && !is_running {
            let start = async {
                Supervisor::start(
                    Arc::clone(&self.pool),
                    interpreter,
                    self.sources(interpreter)?,
                    remotes,
                    (server_id, place),
                )
                .await
            };
            match start.await {
                Ok((supervisor, why_not)) => {
                    reasons = why_not;
                    self.supervisors[language as usize].get_or_init(|| supervisor);
                }
                Err(error) => return vec![error],
            }
        }
        let missing = |(remote, file): (Arc<Remote>, _)| {
            let function = agtp_model::quote(&remote.function);
            if remote.declared_in.is_some() {
                let fault = format!(
                    "{function} was declared by one import of the handlers, and not by the next; declare it whenever its module is imported"
                );
                return Invalid::new(fault).into();
            }
            let reason = reasons
                .remove(&remote.label())
                .unwrap_or_else(|| "there is no handlers folder".to_owned());
            let is_warning = has_socket && !interpreter.is_meant_by(&remote.function);
            let remedy = match is_warning {
                true => "it answers 503 until a module that has it attaches",
                false => "correct its name or add it",
            };
            let fault = match interpreter.sandbox.compartment() {
                Some(_) => format!("the function {function} cannot be found: {reason}; {remedy}"),
                None => format!(
                    "the function {function} is not registered in Rust, and {reason}; {remedy}"
                ),
            };
            StartError {
                blame: Some(Blame::Endpoint(file)),
                fault: Invalid::new(fault),
                is_warning,
            }
        };
        let mut errors = Vec::from_iter(unserved().into_iter().map(missing));
        // With no Python at all, every such function is plainly a module's.
        errors.retain(|error| !error.is_warning || has_handlers);
        errors
    }

    /// Has these workers count against the same limits as those that they replace, and keep their modules.
    pub fn share_limits_with(&self, replaced: &Self) {
        self.pool.share_seats_with(&replaced.pool);
        self.modules.get_or_init(|| Arc::clone(replaced.modules()));
    }

    /// For workers that have been replaced. They finish the turns that they have, and keep none idle.
    pub fn retire(&self) {
        self.pool.retire();
        self.supervisors().for_each(|supervisor| supervisor.retire_shared());
    }

    /// Offers modules the endpoints that no worker has, or with no socket lets them go. `prefixes` says,
    /// by a module's id, what the names of its functions begin with.
    pub fn open_socket(
        &self,
        socket: Option<&Path>,
        prefixes: std::collections::BTreeMap<String, Vec<String>>,
        server_id: &str,
    ) -> Result<(), Invalid> {
        let endpoints = self.unserved().into_iter().map(|(remote, _)| remote).collect();
        self.modules()
            .offer(socket, attach::Offer { endpoints, prefixes, server_id: server_id.to_owned() })
    }

    fn modules(&self) -> &Arc<attach::Modules> {
        self.modules.get_or_init(Arc::default)
    }

    /// Read once, so that the workers run the very code that declared their endpoints.
    fn sources(
        &self,
        Interpreter { language, sandbox, .. }: &Interpreter,
    ) -> Result<Arc<Sources>, Invalid> {
        let read = || Sources::read(sandbox.folder(), *language).map(Arc::new);
        self.sources[*language as usize].get_or_init(read).clone()
    }

    fn supervisors(&self) -> impl Iterator<Item = &Arc<Supervisor>> {
        self.supervisors.iter().filter_map(OnceLock::get)
    }

    fn supervisor_of(&self, label: &str) -> Option<&Arc<Supervisor>> {
        self.supervisors().find(|supervisor| supervisor.serves().contains(label))
    }

    fn unserved(&self) -> Vec<(Arc<Remote>, PathBuf)> {
        let mut endpoints = self.endpoints.lock().clone();
        endpoints.retain(|(remote, _)| self.supervisor_of(&remote.label()).is_none());
        endpoints
    }
}
