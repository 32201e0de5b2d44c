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
use tokio::sync::{Mutex, broadcast};

use crate::connect::ask;

/// More than a host has in use at once.
const VERSIONS_KEPT: usize = 16;
/// Past this, the oldest lines do not reach the host.
const LINES_WAITING_MAX: usize = 1024;

pub(super) struct Machine {
    client: Client,
    tenant: AgentName,
    workplace: Workplace,
    workers: usize,
    memory_mib: Option<u32>,
    budget: Arc<ProcessBudget>,
    lines: broadcast::Sender<String>,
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
        let lines = broadcast::Sender::new(LINES_WAITING_MAX);
        let budget = ProcessBudget::new(workplace.folder.scratch(), {
            let lines = lines.clone();
            move |line| {
                tracing::info!("{line}");
                let _ = lines.send(line.to_owned());
            }
        });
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

    async fn fetch(&self, version: Digest) -> Result<Code, Invalid> {
        let path = format!("/hosting/tenants/{}/versions/{version}", self.tenant);
        let answer = ask(&self.client, "FETCH", &path, &json!({})).await.map_err(Invalid::new)?;
        let archive = answer["archive"].as_str().and_then(base64url::decode);
        let code = Code::unpack(&archive.unwrap_or_default())?;
        match code.parts().digest() == version {
            true => Ok(code),
            false => Err(Invalid::new("the host has sent other code than that of this version")),
        }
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
        let workplace = &self.workplace;
        workplace.folder.write(version, &self.fetch(version).await?).map_err(Invalid::new)?;
        let mut kept = self.prepared.borrow().clone();
        kept.drain(..kept.len().saturating_sub(VERSIONS_KEPT - 1));
        self.prepared.replace(kept.clone());
        workplace.keep_only(kept.into_iter().chain([version])).map_err(Invalid::new)?;
        for language in Language::ALL {
            let own = workplace.interpreter((version, language), BTreeMap::new(), &self.budget);
            own.map_err(Invalid::new)?.install_packages().await?;
        }
        self.prepared.borrow_mut().push_back(version);
        Ok(())
    }

    fn interpreter(&self, language: Language, launch: Launch) -> Result<Interpreter, Invalid> {
        let own_bytes = self.memory_mib.map(|mib| u64::from(mib) << 20);
        self.budget.set_memory_bytes(own_bytes.unwrap_or(launch.memory_bytes));
        let code = (launch.version, language);
        self.workplace.interpreter(code, launch.secrets, &self.budget).map_err(Invalid::new)
    }

    fn lines(&self) -> broadcast::Receiver<String> {
        self.lines.subscribe()
    }
}
