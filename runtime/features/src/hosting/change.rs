//! Changes to a tenant. One is made at a time, and its row, its event and its loaded code go into service
//! in one commit.

use std::{sync::Arc, time::Duration};

use agtp_agent::hosting::LogLevel;
use agtp_core::{
    directory::Mark,
    error::Error,
    failures::internal,
    request::AdminPower,
    rows::{TENANTS, TenantRow},
    setup::tenants::{Activity, Release, Tenant, TenantFolder},
    shard::{FeatureMessage, Transaction},
};
use agtp_model::{AgentId, AuditId, EventType, Failure};
use agtp_wire::signed::Event;
use tokio::sync::OwnedMutexGuard;

use super::{Hosting, tenant_not_found};

const WAIT_MAX: Duration = Duration::from_secs(60);

/// The right to change a tenant, which stays as it is here until this is dropped.
pub(super) struct Change {
    pub(super) tenant: Arc<Tenant>,
    pub(super) power: AdminPower,
    _alone: OwnedMutexGuard<()>,
}

impl Hosting {
    /// Waits for the tenant's last change to end.
    pub(super) async fn begin_change(
        &self,
        power: AdminPower,
        name: &str,
    ) -> Result<Arc<Change>, Failure> {
        let found = self.tenant(power, name)?;
        let lock = Arc::clone(&found.activity.changing).lock_owned();
        let alone = self.node.clock().timeout(WAIT_MAX, lock).await.ok_or_else(|| {
            let explanation =
                "another change to this tenant is under way, such as a deploy; try again after it";
            Failure::new(409, "tenant-busy", explanation).retry_after(10)
        })?;
        let tenant =
            self.shard.setup().tenants.get(found.row.id).ok_or_else(|| tenant_not_found(name))?;
        Ok(Arc::new(Change { tenant, power, _alone: alone }))
    }

    /// Puts a new row and its code into service. `more` fills in the event, and adds to the commit.
    pub(super) fn commit_change(
        &self,
        Change { tenant, power, .. }: &Change,
        (row, release): (TenantRow, Result<Arc<Release>, String>),
        event_type: EventType,
        more: impl FnOnce(&mut Transaction<'_>, &mut Event) -> Result<(), Failure>,
    ) -> Result<AuditId, Failure> {
        let id = row.id;
        let mut edit = self.shard.edit_directory();
        let tx = &mut edit.tx;
        power.check_still_held(&tx.view)?;
        let mut event = power.authorized_by.note(tx, id, event_type)?;
        more(tx, &mut event)?;
        let audit_id = tx.append_event(event)?;
        tx.put(&TENANTS.key(id), &row);
        edit.changes
            .tenants
            .push((id, Some(Tenant::new(row, release, Arc::clone(&tenant.activity)))));
        edit.commit()?;
        self.offer_waiting_work(id).map(|()| audit_id)
    }

    /// Commits a row that has other settings or secrets. Its workers start afresh with those.
    pub(super) fn commit_settings(
        &self,
        change: &Change,
        row: TenantRow,
        what: &str,
    ) -> Result<AuditId, Failure> {
        let release = self.load(&row, &change.tenant.activity);
        self.commit_change(change, (row, release), EventType::TenantConfigured, |_, event| {
            event.reason = Some(what.to_owned());
            Ok(())
        })
    }

    /// Loads a tenant's code again, and changes nothing in the store.
    pub(super) fn load_again(&self, tenant: &Tenant) -> Result<(), Failure> {
        let Tenant { row, activity, .. } = tenant;
        let fresh = Tenant::new(row.clone(), self.load(row, activity), Arc::clone(activity));
        let mut edit = self.shard.edit_directory();
        edit.changes.tenants.push((row.id, Some(fresh)));
        edit.commit()?;
        self.offer_waiting_work(row.id)
    }

    /// For a start: puts every stored tenant into service. It blocks, and runs none of their code.
    pub fn load_tenants(&self) -> Result<(), Error> {
        let mut tenants = Vec::new();
        for row in self.shard.rows().values(TENANTS.all()) {
            let row = row?;
            let activity = self.new_activity(&row)?;
            let release = self.load(&row, &activity);
            tenants.push((row.id, Some(Tenant::new(row, release, activity))));
        }
        let mut edit = self.shard.edit_directory();
        edit.changes.tenants = tenants;
        Ok(edit.commit()?)
    }

    /// After a reload: gives every tenant the host's new settings. One that is being changed gets them
    /// afterwards, so that no deploy holds a reload up.
    pub async fn reload_tenants(self: &Arc<Self>) {
        for tenant in self.shard.setup().tenants.all() {
            let (this, id) = (Arc::clone(self), tenant.row.id);
            let changing = Arc::clone(&tenant.activity.changing);
            match Arc::clone(&changing).try_lock_owned() {
                Ok(alone) => this.reload_tenant(id, alone).await,
                Err(_) => self
                    .shard
                    .spawn(async move || this.reload_tenant(id, changing.lock_owned().await).await),
            }
        }
    }

    async fn reload_tenant(self: &Arc<Self>, id: AgentId, alone: OwnedMutexGuard<()>) {
        let reload = move |this: &Self| {
            let _alone = alone;
            this.shard.setup().tenants.get(id).map_or(Ok(()), |tenant| this.load_again(&tenant))
        };
        // Only the store can fail here, and that stops the host.
        let _ = self.on_own_thread(reload).await;
    }

    pub(super) fn new_activity(&self, row: &TenantRow) -> Result<Arc<Activity>, Error> {
        let folder = TenantFolder::of(self.node.deployment(), row.id)?;
        Ok(Activity::new(&row.name, &folder, self.node.clock()))
    }

    pub(super) fn load(
        &self,
        row: &TenantRow,
        activity: &Activity,
    ) -> Result<Arc<Release>, String> {
        let loaded = self.shard.with_loader(|loader| loader.stored(row, activity));
        loaded.unwrap_or_else(|fault| Err(fault.to_string())).inspect_err(|fault| {
            activity.log(
                LogLevel::Error,
                None,
                None,
                &format!("the code cannot be loaded: {fault}"),
            );
        })
    }

    /// The ids of a tenant's agents, its own among them.
    pub(super) fn members(&self, tenant: AgentId) -> Result<Vec<AgentId>, Failure> {
        let named = self.shard.directory().names(Some(Mark::InTenant(tenant)), None);
        named.map(|found| Ok(found.map_err(internal)?.1)).collect()
    }

    /// New code may have mended what parked an agent, or have the endpoint that its work waits for.
    fn offer_waiting_work(&self, tenant: AgentId) -> Result<(), Failure> {
        self.members(tenant)?.into_iter().try_for_each(|id| self.offer_waiting_work_to(id))
    }

    pub(super) fn offer_waiting_work_to(&self, id: AgentId) -> Result<(), Failure> {
        if self.shard.directory().uncached(id)?.standing.is_parked {
            self.lifecycle.set_parked(id, false)?;
        }
        self.shard.transaction(|tx| {
            self.reminders.release_all(tx, id)?;
            tx.send(FeatureMessage::MailArrived(id))
        })
    }
}
