//! Asks the modules of `handlers/` which endpoints they declare. They are the author's code, so a
//! confined worker imports them, answers, and ends.

use std::{fs, path::PathBuf};

use agtp_model::{Digest, Invalid};
use agtp_sandbox::SCRATCH_FOLDER;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use super::{Interpreter, process::Process, sources::Sources};
use crate::{StartError, session};

/// What one language's modules declare.
#[derive(Default, Serialize, Deserialize)]
pub struct Declarations {
    /// Their endpoints.
    pub endpoints: Vec<Declaration>,
    /// What is wrong with them.
    pub errors: Vec<ModuleFault>,
}

/// An endpoint that stands beside its function.
#[derive(Clone, Serialize, Deserialize)]
pub struct Declaration {
    /// Its module, as a path from the deployment.
    pub file: PathBuf,
    /// Its line there.
    pub line: Option<usize>,
    /// How a worker finds its function.
    pub reference: String,
    /// What an endpoint file would say.
    pub fields: Map<String, Value>,
}

/// A module that cannot be imported, or a function whose signature gives no endpoint.
#[derive(Serialize, Deserialize)]
pub struct ModuleFault {
    /// The module, if that is known.
    pub file: Option<PathBuf>,
    /// The line, if that is known.
    pub line: Option<usize>,
    /// The cause and the remedy.
    pub detail: String,
}

impl Interpreter {
    /// It blocks while the modules are imported. With `may_reuse`, the last answer for the same
    /// files stands, since importing a framework takes seconds.
    pub(crate) fn declarations(
        &self,
        sources: &Sources,
        may_reuse: bool,
    ) -> Result<Declarations, StartError> {
        // A deploy is to find every fault that it can, so all of a tenant's modules are imported.
        let is_a_deploy = self.sandbox.compartment().is_some();
        if !(sources.may_declare || (is_a_deploy && !sources.is_empty())) {
            return Ok(Declarations::default());
        }
        let kept = self
            .sandbox
            .folder()
            .join(SCRATCH_FOLDER)
            .join(format!("{}.json", self.language.key()));
        let digest = Digest::of(sources.frame()?);
        let last = || serde_json::from_slice::<(Digest, Declarations)>(&fs::read(&kept).ok()?).ok();
        if may_reuse && let Some((_, declared)) = last().filter(|(of, _)| *of == digest) {
            return Ok(declared);
        }
        let launcher = self.prepare()?;
        // On a thread of its own, since the caller may be inside a runtime.
        let ask = || {
            let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build();
            let asked = Process::start(self.language, &launcher, sources, |framed| {
                session::ask_for_declarations(framed, is_a_deploy)
            });
            runtime.map_err(Invalid::new)?.block_on(async {
                let (process, answer) = asked.await?;
                process.end().await;
                serde_json::from_value::<Declarations>(answer).map_err(Invalid::new)
            })
        };
        let declared = std::thread::scope(|scope| scope.spawn(ask).join())
            .unwrap_or_else(|_| Err(Invalid::new("the handlers could not be imported")))?;
        if declared.errors.is_empty() && !is_a_deploy {
            // Without it, the next command is only slower.
            let _ = serde_json::to_vec(&(digest, &declared)).map(|json| fs::write(&kept, json));
        }
        Ok(declared)
    }
}
