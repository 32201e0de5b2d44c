//! `REMOVE /hosting/tenants/{tenant}`. Each step can be repeated, and the tenant's row goes last. So
//! after a crash, ask again.

use std::sync::Arc;

use agtp_core::{
    failures::internal,
    request::{Method, MethodCall, Reply},
    rows::{AGENTS, TENANTS, USAGE, VERSION_CODE, VERSIONS},
    setup::tenants::TenantFolder,
};
use agtp_model::{AgentId, Failure, Impact, Status};
use serde_json::json;

use super::{Hosting, change::Change, spec, tenants::OneTenant};
use crate::lifecycle::{FinishErasure, StatusChange};

const REASON: &str = "its tenant was removed";

/// REMOVE: retires and erases a tenant's agents, and forgets its code and its secrets.
pub(crate) fn remove_tenant_method() -> Method<Arc<Hosting>> {
    let about = "Retires and erases a tenant's agents, and forgets its code and its secrets.";
    Method::new(
        spec("REMOVE", &["/hosting/tenants/{tenant}"], Impact::Irreversible, about),
        Hosting::remove_tenant,
    )
}

impl Hosting {
    async fn remove_tenant(
        self: &Arc<Self>,
        input: OneTenant,
        call: MethodCall<'_>,
    ) -> Result<Reply, Failure> {
        let power = call.require_admin()?.require_host()?;
        let change = self.begin_change(power, &input.tenant).await?;
        let id = change.tenant.row.id;
        self.check_may_remove(&change)?;
        // Its own agent first, which takes all the others out of service.
        let mut members = self.members(id)?;
        members.sort_by_key(|member| *member != id);
        let authorized_by = power.authorized_by;
        for member in &members {
            let reason = Some(REASON.to_owned());
            let retirement = StatusChange {
                wanted: Status::Retired,
                authorized_by,
                reason: reason.clone(),
                ..StatusChange::default()
            };
            self.lifecycle.ask(*member, retirement).await?;
            self.lifecycle
                .erase(*member, FinishErasure { authorized_by, reason, actor: None })
                .await?;
        }
        change.tenant.activity.end_workers();
        self.on_own_thread(move |this| this.forget(&change)).await?;
        Ok(Reply::result(json!({"name": input.tenant, "agents_erased": members.len() - 1})))
    }

    /// So that no slip of the hand erases a team's state.
    fn check_may_remove(&self, Change { tenant, .. }: &Change) -> Result<(), Failure> {
        let rows = self.shard.rows();
        let status = rows.require(&AGENTS.key(tenant.row.id))?.standing.status;
        let usage = rows.get(&USAGE.key(tenant.row.id))?.unwrap_or_default();
        if matches!(status, Status::Suspended | Status::Retired)
            || (usage.state_bytes, usage.open_runs) == (0, 0)
        {
            return Ok(());
        }
        let name = &tenant.row.name;
        let explanation = format!(
            "the agents of {name} have state or open runs, which this would erase for good; to go on, first run `agtp-host tenant suspend {name}`"
        );
        Err(Failure::new(409, "tenant-in-use", explanation))
    }

    fn forget(&self, change: &Change) -> Result<(), Failure> {
        let id: AgentId = change.tenant.row.id;
        TenantFolder::of(self.node.deployment(), id)
            .and_then(|folder| folder.remove())
            .map_err(internal)?;
        let mut edit = self.shard.edit_directory();
        let tx = &mut edit.tx;
        for key in tx.keys(VERSIONS.under(id), usize::MAX)? {
            tx.delete(&VERSIONS.key(key));
            tx.delete(&VERSION_CODE.key(key));
        }
        tx.delete(&USAGE.key(id));
        tx.delete(&TENANTS.key(id));
        tx.scrub_removed_rows();
        edit.changes.tenants.push((id, None));
        Ok(edit.commit()?)
    }
}
