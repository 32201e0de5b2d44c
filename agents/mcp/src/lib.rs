//! An MCP server as an agent. Each tool is an endpoint, so the host has checked caller, scope and
//! schema before the server hears of a call, and the server learns nothing of the caller.

mod call;
mod child;
mod dialect;
mod endpoints;
mod link;
mod message;
mod offer;
mod output;
mod request;
mod settings;
mod shared;
mod streamable_http;
mod supervisor;

use std::sync::{Arc, OnceLock};

pub use offer::Offer;
pub use settings::{Plan, Settings};
use tokio::{
    sync::{Notify, broadcast, watch},
    task::AbortHandle,
};

use crate::shared::{Link, Shared};

/// The kind of such an agent.
pub const KIND: &str = "mcp";
/// Where below such an agent QUERY finds its prompts.
pub const PROMPTS_PATH: &str = "/prompts";

/// A call whose caller reads slowly loses the oldest reports of progress past this.
const REPORTS_WAITING_MAX: usize = 256;

/// One MCP server. Dropping it ends its process or its session.
pub struct ToolServer {
    plan: Plan,
    shared: Arc<Shared>,
    supervisor: Arc<Supervisor>,
}

#[derive(Default)]
struct Supervisor(OnceLock<AbortHandle>);

impl ToolServer {
    /// A server that is not started, and is taken to have what it last had. `tls` is for a URL.
    pub fn new(
        name: &str,
        plan: Plan,
        tls: Option<rustls::ClientConfig>,
        known: Offer,
    ) -> Arc<Self> {
        let link = watch::Sender::new(Link::Starting);
        let offer = watch::Sender::new(known);
        let shared = Shared {
            name: name.to_owned(),
            plan: plan.clone(),
            tls,
            link,
            offer,
            look_again: Notify::new(),
            progress: broadcast::Sender::new(REPORTS_WAITING_MAX),
            answers: 0.into(),
        };
        Arc::new(Self { plan, shared: Arc::new(shared), supervisor: Arc::default() })
    }

    /// The same process or session as `running`, under this one's scopes, if nothing else differs.
    pub fn taking_over(&self, running: &Self) -> Option<Arc<Self>> {
        let Self { plan, shared, supervisor } = running;
        ((&plan.reach, plan.timeout) == (&self.plan.reach, self.plan.timeout)).then(|| {
            Arc::new(Self {
                plan: self.plan.clone(),
                shared: Arc::clone(shared),
                supervisor: Arc::clone(supervisor),
            })
        })
    }

    /// Starts it if need be, and waits for the first attempt. After a failure it goes on trying.
    /// `changed` is told whenever its [`offer`](Self::offer) becomes another.
    pub async fn start(&self, changed: &Arc<Notify>) -> Result<(), String> {
        self.supervisor.0.get_or_init(|| {
            tokio::spawn(supervisor::run(Arc::clone(&self.shared), Arc::clone(changed)))
                .abort_handle()
        });
        match self
            .shared
            .link
            .subscribe()
            .wait_for(|link| !matches!(link, Link::Starting))
            .await
            .as_deref()
        {
            Ok(Link::Down(cause)) => Err(cause.clone()),
            _ => Ok(()),
        }
    }

    /// What it last said that it has.
    pub fn offer(&self) -> Offer {
        self.shared.offer.borrow().clone()
    }
}

impl Drop for Supervisor {
    fn drop(&mut self) {
        self.0.get().inspect(|supervisor| supervisor.abort());
    }
}
