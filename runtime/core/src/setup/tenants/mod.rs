//! The tenants that are in service, each with its code loaded. A change makes a new [`Tenant`], so a
//! request keeps the one that it began with.

mod activity;
mod archive;
mod folder;
mod loader;
mod secrets;
mod workplace;

use std::{
    collections::{BTreeMap, HashMap, VecDeque},
    sync::Arc,
};

use agtp_agent::Kind;
use agtp_model::{AgentId, AgentName, Digest};
pub use agtp_sandbox::check_variable_name;
pub use agtp_workers::{Interpreter, MachineReport, Machines, PROTOCOL, Tunnel};
use parking_lot::{Mutex, RwLock};

pub use self::{
    activity::{Activity, LogLine},
    archive::{ARCHIVE_BYTES_MAX, Code, DEPLOYED_PATHS, UNPACKED_BYTES_MAX},
    folder::TenantFolder,
    loader::Loader,
    secrets::{SECRETS_KEY_FILE, create_secrets_key, seal_secret},
    workplace::Workplace,
};
use super::{programs::Programs, recipes::Recipes};
use crate::rows::TenantRow;

const ZONE_PREFIX: &str = "zone:tenant:";
/// How many earlier versions stay loaded for the runs that began on them.
const EARLIER_LOADED_MAX: usize = 4;

/// All the tenants of a host. They change only while the directory is being edited.
#[derive(Default)]
pub struct Tenants(RwLock<Index>);

#[derive(Default)]
struct Index {
    by_id: HashMap<AgentId, Arc<Tenant>>,
    by_name: BTreeMap<String, Arc<Tenant>>,
}

/// A tenant as it stood when it was looked up.
pub struct Tenant {
    /// Its settings.
    pub row: TenantRow,
    /// Its code, or why that cannot be loaded.
    pub release: Result<Arc<Release>, String>,
    /// What lasts from one change to the next.
    pub activity: Arc<Activity>,
    /// The most recently used last.
    earlier: Mutex<VecDeque<Arc<Release>>>,
}

/// One version of a tenant's code, ready to serve. It has no process until a request needs one.
pub struct Release {
    /// `None` for a tenant that has deployed nothing, and so has only the stock kinds.
    pub version: Option<Digest>,
    /// Its kinds, and the endpoints of each.
    pub programs: Programs,
    /// Its recipes.
    pub recipes: Recipes,
}

impl Tenants {
    /// The tenant that has this id.
    pub fn get(&self, id: AgentId) -> Option<Arc<Tenant>> {
        self.0.read().by_id.get(&id).cloned()
    }

    /// The tenant that has this name.
    pub fn named(&self, name: &str) -> Option<Arc<Tenant>> {
        self.0.read().by_name.get(name).cloned()
    }

    /// The tenant whose agents are in this zone.
    pub fn of_zone(&self, zone: &str) -> Option<Arc<Tenant>> {
        self.named(zone.strip_prefix(ZONE_PREFIX)?)
    }

    /// All of them, by name.
    pub fn all(&self) -> Vec<Arc<Tenant>> {
        self.0.read().by_name.values().cloned().collect()
    }

    /// How many there are.
    pub fn count(&self) -> usize {
        self.0.read().by_id.len()
    }

    /// Puts a tenant into service, or with `None` takes it out. The workers of the one before it finish
    /// the turns that they have.
    pub(crate) fn set(&self, id: AgentId, tenant: Option<Arc<Tenant>>) {
        let mut index = self.0.write();
        if let Some(old) = index.by_id.remove(&id) {
            index.by_name.remove(old.row.name.as_str());
            if tenant.is_none() {
                old.activity.machines.configure(BTreeMap::new(), None);
            }
            let earlier = old.earlier.lock();
            old.release
                .iter()
                .chain(&*earlier)
                .for_each(|release| release.programs.workers.retire());
        }
        if let Some(tenant) = tenant {
            tenant
                .activity
                .processes
                .set_memory_bytes(u64::from(tenant.row.quotas.memory_mib) << 20);
            tenant.activity.machines.configure(tenant.row.worker_keys.clone(), tenant.row.version);
            index.by_name.insert(tenant.row.name.to_string(), Arc::clone(&tenant));
            index.by_id.insert(id, tenant);
        }
    }
}

impl Tenant {
    /// A tenant that serves this release.
    pub fn new(
        row: TenantRow,
        release: Result<Arc<Release>, String>,
        activity: Arc<Activity>,
    ) -> Arc<Self> {
        Arc::new(Self { row, release, activity, earlier: Mutex::default() })
    }

    /// The zone of all the agents of the tenant that has this name.
    pub fn zone(name: &AgentName) -> String {
        format!("{ZONE_PREFIX}{name}")
    }

    /// What one of its agents serves.
    pub(crate) fn kind_of(&self, agent: &str, kind: Option<&str>) -> Option<Arc<Kind>> {
        self.release.as_ref().ok()?.programs.of(agent, kind)
    }

    /// One of its versions, if that is loaded.
    pub fn loaded(&self, version: Digest) -> Option<Arc<Release>> {
        let is_it = |release: &Arc<Release>| release.version == Some(version);
        self.release.iter().find(|release| is_it(release)).cloned().or_else(|| {
            let mut earlier = self.earlier.lock();
            let place = earlier.iter().position(is_it)?;
            let release = earlier.remove(place)?;
            earlier.push_back(Arc::clone(&release));
            Some(release)
        })
    }

    /// One of its versions, which is loaded from the store if need be. It blocks while it does that.
    pub fn version(&self, version: Digest, loader: &Loader<'_>) -> Result<Arc<Release>, String> {
        if let Some(release) = self.loaded(version) {
            return Ok(release);
        }
        let row = TenantRow { version: Some(version), ..self.row.clone() };
        let release = loader.stored(&row, &self.activity)?;
        let mut earlier = self.earlier.lock();
        // Another run may have loaded it meanwhile.
        if let Some(first) = earlier.iter().find(|other| other.version == release.version) {
            return Ok(Arc::clone(first));
        }
        earlier.push_back(Arc::clone(&release));
        if earlier.len() > EARLIER_LOADED_MAX {
            earlier.pop_front();
        }
        Ok(release)
    }
}
