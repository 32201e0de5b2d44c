//! What a process has once, whichever store it is serving. It holds no feature.

mod arbiters;
mod disk;
mod failing;
mod memory;
mod meter;
mod rate;

use std::{
    net::SocketAddr,
    sync::{Arc, OnceLock},
};

use agtp_agent::hosting::Clock;
use agtp_model::{AgentId, Failure, SecretKey};
use tokio::sync::{Semaphore, SetOnce};

use self::{arbiters::Arbiters, memory::MemoryPools};
pub use self::{
    disk::{Disk, SenderClass},
    memory::{FREE_BYTES, Reservation},
    rate::Rate,
};
pub(crate) use self::{failing::Addressee, meter::Meter};
use crate::{
    error::Error,
    failures::internal,
    files::{Config, Deployment, Limits},
};

/// How many pieces of blocking work may run at once: for unproven callers, and for proven ones.
const BLOCKING_WORK_MAX: [usize; 2] = [1, 3];

/// This process: its name, its clock, and the resources that all requests share.
pub struct Node {
    deployment: Deployment,
    server_id: String,
    registrar: parking_lot::RwLock<Arc<SecretKey>>,
    log_key: Option<SecretKey>,
    limits: Limits,
    clock: Clock,
    arbiters: Arbiters,
    blocking_work: [Semaphore; 2],
    memory: MemoryPools,
    disk: Disk,
    meter: Meter,
    listeners: ListenerAddresses,
    stopping: SetOnce<()>,
    on_retirement: OnceLock<Box<dyn Fn(AgentId) + Send + Sync>>,
}

/// Where the process listens. Each is set once its listener is bound.
#[derive(Default)]
pub struct ListenerAddresses {
    /// AGTP over TCP and QUIC.
    pub agtp: OnceLock<SocketAddr>,
    /// The HTTP gateway.
    pub http: OnceLock<SocketAddr>,
    /// The console.
    pub admin: OnceLock<SocketAddr>,
}

impl Node {
    /// Starts the arbiters. Call it inside an actix system.
    pub fn start(
        deployment: &Deployment,
        config: &Config,
        clock: Clock,
    ) -> Result<Arc<Self>, Error> {
        let registrar = deployment.registrar_key()?;
        let log_key = match deployment.log_key() {
            Err(cause) if config.audit.witnesses.is_empty() => {
                tracing::warn!(%cause, "the log has no key of its own, so it can have no witnesses");
                None
            }
            key => Some(key?),
        };
        Ok(Arc::new(Self {
            deployment: deployment.clone(),
            server_id: deployment.server_id_with(config)?,
            registrar: Arc::new(registrar).into(),
            log_key,
            limits: config.limits,
            arbiters: Arbiters::start(),
            blocking_work: BLOCKING_WORK_MAX.map(Semaphore::new),
            memory: MemoryPools::new(&config.limits),
            disk: Disk::new(deployment.data(), config.storage.free_bytes_min, clock.clone()),
            meter: Meter::default(),
            listeners: ListenerAddresses::default(),
            stopping: SetOnce::new(),
            on_retirement: OnceLock::new(),
            clock,
        }))
    }

    /// The folder that it serves.
    pub fn deployment(&self) -> &Deployment {
        &self.deployment
    }

    /// How the host names itself in records.
    pub fn server_id(&self) -> &str {
        &self.server_id
    }

    /// The key that issues its agents.
    pub fn registrar(&self) -> Arc<SecretKey> {
        Arc::clone(&self.registrar.read())
    }

    pub(crate) fn log_key(&self) -> Option<&SecretKey> {
        self.log_key.as_ref()
    }

    pub(crate) fn set_registrar(&self, key: SecretKey) {
        *self.registrar.write() = Arc::new(key);
    }

    /// The limits as they were at the start. A reload does not change them.
    pub fn limits(&self) -> &Limits {
        &self.limits
    }

    /// The source of all time in the host.
    pub fn clock(&self) -> &Clock {
        &self.clock
    }

    /// The threads that actors and connections run on.
    pub fn arbiters(&self) -> &Arbiters {
        &self.arbiters
    }

    /// The bound on memory for large messages.
    pub fn memory(&self) -> &MemoryPools {
        &self.memory
    }

    /// The free space on the store's disk.
    pub fn disk(&self) -> &Disk {
        &self.disk
    }

    /// The counts behind the metrics.
    pub fn meter(&self) -> &Meter {
        &self.meter
    }

    /// Where it listens.
    pub fn listeners(&self) -> &ListenerAddresses {
        &self.listeners
    }

    /// Set once the process has been told to stop.
    pub fn stopping(&self) -> &SetOnce<()> {
        &self.stopping
    }

    /// Runs long work on another thread, where it holds up no agent. The work is lent `subject`.
    pub async fn run_blocking<S: Send + Sync + 'static, T: Send + 'static>(
        &self,
        is_proven: bool,
        subject: &Arc<S>,
        work: impl FnOnce(&S) -> Result<T, Failure> + Send + 'static,
    ) -> Result<T, Failure> {
        let _permit =
            self.blocking_work[usize::from(is_proven)].acquire().await.map_err(internal)?;
        let subject = Arc::clone(subject);
        tokio::task::spawn_blocking(move || work(&subject)).await.map_err(internal)?
    }

    /// Names the one listener for retirements. The network uses it to close an agent's connections.
    pub fn on_retirement(&self, listener: impl Fn(AgentId) + Send + Sync + 'static) {
        self.on_retirement.get_or_init(|| Box::new(listener));
    }

    /// Tells that listener of a retirement.
    pub fn announce_retirement(&self, agent: AgentId) {
        self.on_retirement.get().inspect(|listener| listener(agent));
    }
}
