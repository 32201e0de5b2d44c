//! What administrators do, under `/hosting`: tenants, their code and secrets, and agents that have no files.
//!
//! | File | Job |
//! |---|---|
//! | `change` | One change to a tenant at a time, committed with its event |
//! | `tenants` | Making, showing and configuring tenants |
//! | `removal` | Removing one, with all that it has |
//! | `deploys`, `versions` | Checking new code; keeping versions, and going back to one |
//! | `secrets`, `logs`, `console` | A tenant's secrets, its log, and links to the console |
//! | `remote_workers` | The keys of its remote workers, and their requests |
//! | `agents`, `agent_changes` | Issuing and listing agents; their settings, keys and successors |

mod agent_changes;
mod agents;
mod change;
mod console;
mod deploys;
mod logs;
mod remote_workers;
mod removal;
mod secrets;
mod tenants;
mod versions;

use std::sync::Arc;

use agtp_core::{
    failures::tenant_not_found,
    node::Node,
    request::{AdminPower, Dispatcher},
    setup::{MethodSpec, tenants::Tenant},
    shard::Shard,
};
use agtp_model::{Failure, Impact};
use tokio::sync::Semaphore;

pub(crate) use self::{
    agent_changes::{configure_agent_method, replace_method, rotate_key_method},
    agents::{issue_method, list_agents_method},
    console::console_link_method,
    deploys::deploy_method,
    logs::logs_method,
    remote_workers::{
        add_worker_key_method, attach_method, fetch_version_method, remove_worker_key_method,
    },
    removal::remove_tenant_method,
    secrets::{remove_secret_method, set_secret_method},
    tenants::{configure_tenant_method, list_tenants_method, provision_method, show_tenant_method},
    versions::{rollback_method, versions_method},
};
pub use self::{
    console::{console_principal, console_viewer},
    tenants::{TenantReport, UsageReport},
};
use crate::{lifecycle::Lifecycle, reminders::Reminders};

/// Each has an archive in memory, and may have a thread and an installer.
const DEPLOYS_AT_ONCE_MAX: usize = 16;

/// The tenants and the administrators of one shard.
pub struct Hosting {
    node: Arc<Node>,
    shard: Arc<Shard>,
    dispatcher: Arc<Dispatcher>,
    lifecycle: Arc<Lifecycle>,
    reminders: Arc<Reminders>,
    deploys: Semaphore,
}

impl Hosting {
    pub(crate) fn new(
        node: &Arc<Node>,
        shard: &Arc<Shard>,
        dispatcher: &Arc<Dispatcher>,
        lifecycle: &Arc<Lifecycle>,
        reminders: &Arc<Reminders>,
    ) -> Arc<Self> {
        Arc::new(Self {
            node: Arc::clone(node),
            shard: Arc::clone(shard),
            dispatcher: Arc::clone(dispatcher),
            lifecycle: Arc::clone(lifecycle),
            reminders: Arc::clone(reminders),
            deploys: Semaphore::new(DEPLOYS_AT_ONCE_MAX),
        })
    }

    /// A tenant that is another's looks like one that is not there.
    fn tenant(&self, power: AdminPower, name: &str) -> Result<Arc<Tenant>, Failure> {
        let found = self.shard.setup().tenants.named(name);
        found
            .filter(|tenant| power.covers(Some(tenant.row.id)))
            .ok_or_else(|| tenant_not_found(name))
    }

    /// For work that may wait on a tenant's code or files, and so must not take the threads that all
    /// requests share.
    async fn on_own_thread<T: Send + 'static>(
        self: &Arc<Self>,
        work: impl FnOnce(&Self) -> Result<T, Failure> + Send + 'static,
    ) -> Result<T, Failure> {
        let this = Arc::clone(self);
        tokio::task::spawn_blocking(move || work(&this))
            .await
            .map_err(agtp_core::failures::internal)?
    }
}

/// Open, because the registrar names no agent. Each handler asks for an administrator, or a worker's key.
fn spec(
    verb: &'static str,
    paths: &'static [&'static str],
    impact: Impact,
    description: &'static str,
) -> MethodSpec {
    let spec = MethodSpec::new(verb, paths, description);
    MethodSpec { impact, is_open: true, refuses_delegation: true, ignores_pause: true, ..spec }
}
