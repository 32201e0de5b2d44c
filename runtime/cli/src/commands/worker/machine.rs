//! A remote worker's requests to its host, and its copies of the tenant's code.

use std::{
    cell::RefCell,
    collections::{BTreeMap, VecDeque},
    sync::Arc,
};

use agtp_client::{Call, Client, Error, Upgraded};
use agtp_model::{AgentName, Digest, Invalid, base64url};
use agtp_sandbox::ProcessBudget;
use agtp_server::{Code, Workplace};
use agtp_workers::{AttachError, Host, Interpreter, Language, Launch, PROTOCOL};
use serde_json::json;
use tokio::sync::{Mutex, mpsc};

use crate::connect::ask;

/// More than a host has in use at once.
const VERSIONS_KEPT: usize = 16;
/// Past this, lines do not reach the host.
const LINES_WAITING_MAX: usize = 1024;
const LINE_CHARACTERS_MAX: usize = 8192;

pub(super) struct Machine {
    client: Client,
    tenant: AgentName,
    workplace: Arc<Workplace>,
    workers: usize,
    memory_mib: Option<u32>,
    budget: Arc<ProcessBudget>,
    lines: Mutex<mpsc::Receiver<String>>,
    /// The last used last.
    prepared: RefCell<VecDeque<Digest>>,
    /// One version is prepared at a time, since that removes the files of others.
    preparing: Mutex<()>,
}

impl Machine {
    pub(super) fn new(
        client: Client,
        tenant: AgentName,
        workplace: Workplace,
        (workers, memory_mib): (usize, Option<u32>),
    ) -> Self {
        let (to_host, lines) = mpsc::channel(LINES_WAITING_MAX);
        let budget = ProcessBudget::new(workplace.folder.scratch(), move |line| {
            tracing::info!("{line}");
            let _ = to_host.try_send(format!("{line:.LINE_CHARACTERS_MAX$}"));
        });
        let lines = Mutex::new(lines);
        let workplace = Arc::new(workplace);
        let (prepared, preparing) = Default::default();
        Self { client, tenant, workplace, workers, memory_mib, budget, lines, prepared, preparing }
    }

    pub(super) fn end_processes(&self) {
        self.budget.end_all();
    }

    /// Also notes that it is in use.
    fn has_prepared(&self, version: Digest) -> bool {
        let mut prepared = self.prepared.borrow_mut();
        let found = prepared.iter().position(|own| *own == version);
        let found = found.and_then(|place| prepared.remove(place));
        prepared.extend(found);
        found.is_some()
    }

    /// Writes a version's files, and removes those of the versions that were used longest ago.
    async fn fetch(&self, version: Digest) -> Result<(), Invalid> {
        let path = format!("/hosting/tenants/{}/versions/{version}", self.tenant);
        let answer = ask(&self.client, "FETCH", &path, &json!({})).await.map_err(Invalid::new)?;
        let mut kept = self.prepared.borrow().clone();
        kept.drain(..kept.len().saturating_sub(VERSIONS_KEPT - 1));
        self.prepared.replace(kept.clone());
        let workplace = Arc::clone(&self.workplace);
        let write = move || {
            let archive = answer["archive"].as_str().and_then(base64url::decode);
            let code = Code::unpack(&archive.unwrap_or_default())?;
            if code.parts().digest() != version {
                return Err(Invalid::new("the host has sent other code than that of this version"));
            }
            workplace.folder.write(version, &code).map_err(Invalid::new)?;
            workplace.keep_only(kept.into_iter().chain([version])).map_err(Invalid::new)
        };
        // This thread carries every turn, and the heartbeat.
        tokio::task::spawn_blocking(write).await.map_err(Invalid::new)?
    }
}

impl Host for Machine {
    type Connection = Upgraded;

    async fn attach(&self, ticket: Option<u64>) -> Result<Upgraded, AttachError> {
        let path = format!("/hosting/tenants/{}/workers", self.tenant);
        let mut body = json!({"protocol": PROTOCOL, "workers": self.workers});
        ticket.inspect(|ticket| body["ticket"] = (*ticket).into());
        let call = Call::new("ATTACH", path.parse().map_err(AttachError::Refused)?).json(&body);
        self.client.upgrade(&call).await.map_err(|cause| match &cause {
            Error::Refused(failure)
                if failure.status < 500 && !matches!(failure.status, 408 | 429) =>
            {
                AttachError::Refused(Invalid::new(cause))
            }
            _ => AttachError::Unavailable(Invalid::new(cause)),
        })
    }

    async fn prepare(&self, version: Digest) -> Result<(), Invalid> {
        if self.has_prepared(version) {
            return Ok(());
        }
        let _alone = self.preparing.lock().await;
        if self.has_prepared(version) {
            return Ok(());
        }
        self.fetch(version).await?;
        for language in Language::ALL {
            let own =
                self.workplace.interpreter((version, language), BTreeMap::new(), &self.budget);
            own.map_err(Invalid::new)?.install_packages().await?;
        }
        self.prepared.borrow_mut().push_back(version);
        Ok(())
    }

    fn interpreter(&self, language: Language, launch: Launch) -> Result<Interpreter, Invalid> {
        let program = &self.workplace.interpreters[language as usize];
        if self.workplace.sandbox.find_program(program).is_none() {
            let (program, flag) = (program.display(), language.key());
            return Err(Invalid::new(format!(
                "there is no program {program}; install {language}, or give the worker --{flag}"
            )));
        }
        let own_bytes = self.memory_mib.map(|mib| u64::from(mib) << 20);
        self.budget.set_memory_bytes(own_bytes.unwrap_or(launch.memory_bytes));
        let code = (launch.version, language);
        self.workplace.interpreter(code, launch.secrets, &self.budget).map_err(Invalid::new)
    }

    async fn next_line(&self) -> Option<String> {
        self.lines.lock().await.recv().await
    }
}
