//! The supervisor: it alone starts, restarts and stops the actors of agents and sessions.
//!
//! A request to an awake agent reads its address from a shared table and never visits the
//! registry. Every request holds a [`Permit`] until it is sealed, and an actor is put to sleep
//! only while there is none, under the lock that hands them out. So no message is lost to an
//! actor that is stopping, and no agent ever has two.

use std::{
    collections::HashMap,
    hash::Hash,
    marker::PhantomData,
    num::NonZero,
    sync::{
        Arc,
        atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed},
    },
};

use actix::{Actor, Addr, Arbiter, ArbiterHandle, Context, Handler, Message, MessageResult};
use agtp_agent::hosting::{AgentActor, Clock};
use agtp_model::{AgentId, Digest, Failure};
use parking_lot::{Mutex, RwLock};

use crate::{
    deployment::Limits, error::internal, host::Host, ledger::AgentLedger,
    lifecycle::LifecycleStream, sessions::SessionActor,
};

/// An actor of which each agent, or each session, has at most one, started on demand.
pub(crate) trait OnDemand: Actor<Context = Context<Self>> {
    type Id: Copy + Eq + Hash + Send + Sync + 'static;

    fn table(tables: &Tables) -> &Table<Self>;
    fn wake(host: Arc<Host>, id: Self::Id) -> Self;
}

impl OnDemand for SessionActor {
    type Id = Digest;

    fn table(tables: &Tables) -> &Table<Self> {
        &tables.sessions
    }

    fn wake(host: Arc<Host>, _: Digest) -> Self {
        Self::new(host)
    }
}

impl OnDemand for AgentActor<AgentLedger> {
    type Id = AgentId;

    fn table(tables: &Tables) -> &Table<Self> {
        &tables.agents
    }

    fn wake(host: Arc<Host>, id: AgentId) -> Self {
        Self::new(AgentLedger::new(host, id))
    }
}

impl OnDemand for LifecycleStream {
    type Id = AgentId;

    fn table(tables: &Tables) -> &Table<Self> {
        &tables.lifecycles
    }

    fn wake(host: Arc<Host>, id: AgentId) -> Self {
        Self::new(host, id)
    }
}

/// Keeps an actor awake, and counts as one request waiting for it.
pub(crate) type Permit<A> = Arc<Awake<A>>;

pub(crate) struct Awake<A: Actor> {
    pub(crate) address: Addr<A>,
    was_used: AtomicBool,
}

pub(crate) struct Table<A: OnDemand>(RwLock<HashMap<A::Id, Permit<A>>>);

impl<A: OnDemand> Table<A> {
    fn permit(&self, id: A::Id) -> Option<Permit<A>> {
        let table = self.0.read();
        let awake = table.get(&id).filter(|awake| awake.address.connected())?;
        awake.was_used.store(true, Relaxed);
        Some(Arc::clone(awake))
    }

    /// Puts to sleep those that nobody has used since the last sweep, until `keep` are left.
    /// An actor stops when its last address is dropped.
    fn sweep(&self, keep: usize) {
        let mut table = self.0.write();
        let mut excess = table.len().saturating_sub(keep);
        table.retain(|_, awake| {
            let sleeps =
                excess > 0 && !awake.was_used.swap(false, Relaxed) && Arc::get_mut(awake).is_some();
            excess -= usize::from(sleeps);
            !sleeps
        });
    }
}

pub(crate) struct Tables {
    agents: Table<AgentActor<AgentLedger>>,
    lifecycles: Table<LifecycleStream>,
    sessions: Table<SessionActor>,
}

/// The handle through which requests reach actors.
pub(crate) struct Registry {
    supervisor: Addr<Supervisor>,
    tables: Arc<Tables>,
    arbiters: Vec<ArbiterHandle>,
    threads: Mutex<Vec<Arbiter>>,
    next_arbiter: AtomicUsize,
}

impl Registry {
    /// Starts the supervisor on this thread, and one arbiter per core.
    pub(crate) fn start(limits: &Limits, clock: &Clock) -> Self {
        let tables = Arc::new(Tables {
            agents: Table(RwLock::default()),
            lifecycles: Table(RwLock::default()),
            sessions: Table(RwLock::default()),
        });
        let supervisor =
            Supervisor { tables: Arc::clone(&tables), awake_max: limits.awake_agents.get() }
                .start();
        let (sweeper, clock, idle) =
            (supervisor.clone(), clock.clone(), limits.idle_agent_seconds.duration());
        actix_rt::spawn(async move {
            let mut last = clock.instant();
            loop {
                clock.sleep_until(last + idle).await;
                // After a jump of the clock, two sweeps do what any number would.
                last = (last + idle).max(clock.instant() - idle);
                sweeper.do_send(Sweep);
            }
        });
        let cores = std::thread::available_parallelism().map_or(1, NonZero::get);
        let arbiters = (0..cores).map(|_| Arbiter::new()).collect::<Vec<_>>();
        let (arbiters, threads) =
            (arbiters.iter().map(Arbiter::handle).collect(), Mutex::new(arbiters));
        Self { supervisor, tables, arbiters, threads, next_arbiter: AtomicUsize::new(0) }
    }

    /// The arbiters, in turn.
    pub(crate) fn arbiter(&self) -> &ArbiterHandle {
        &self.arbiters[self.next_arbiter.fetch_add(1, Relaxed) % self.arbiters.len()]
    }

    pub(crate) fn awake_count(&self) -> usize {
        self.tables.agents.0.read().len()
    }

    /// How many requests all agents have in hand, and the most that any has.
    pub(crate) fn queue_depths(&self) -> (usize, usize) {
        let agents = self.tables.agents.0.read();
        let depths = agents.values().map(|permit| Arc::strong_count(permit) - 1);
        depths.fold((0, 0), |(all, most), depth| (all + depth, most.max(depth)))
    }

    pub(crate) fn is_awake(&self, id: AgentId) -> bool {
        self.tables.agents.0.read().contains_key(&id)
    }

    /// Drops every actor, and returns the threads for whoever wants to wait for that.
    pub(crate) fn stop(&self) -> Vec<Arbiter> {
        let threads = std::mem::take(&mut *self.threads.lock());
        threads.iter().for_each(|arbiter| _ = arbiter.stop());
        threads
    }
}

impl Host {
    /// A permit for an agent's actor, which is woken if need be. It is refused if `waiting_max`
    /// requests hold one already: actix puts no bound on a mailbox.
    pub(crate) async fn admit<A: OnDemand>(
        self: &Arc<Self>,
        id: A::Id,
        waiting_max: usize,
    ) -> Result<Permit<A>, Failure> {
        let permit = match A::table(&self.registry.tables).permit(id) {
            Some(permit) => permit,
            None => {
                let wake = Wake { host: Arc::clone(self), id, actor: PhantomData };
                self.registry.supervisor.send(wake).await.map_err(internal)?
            }
        };
        // One of the holders is the table.
        if Arc::strong_count(&permit) - 1 > waiting_max {
            return Err(Failure::new(
                503,
                "agent-overloaded",
                "too many requests are waiting for this agent; try again shortly",
            )
            .retry_after(1));
        }
        Ok(permit)
    }
}

struct Supervisor {
    tables: Arc<Tables>,
    awake_max: usize,
}

impl Actor for Supervisor {
    type Context = Context<Self>;
}

struct Sweep;

impl Message for Sweep {
    type Result = ();
}

impl Handler<Sweep> for Supervisor {
    type Result = ();

    fn handle(&mut self, Sweep: Sweep, _: &mut Context<Self>) {
        self.tables.agents.sweep(0);
        self.tables.lifecycles.sweep(0);
        self.tables.sessions.sweep(0);
    }
}

struct Wake<A: OnDemand> {
    host: Arc<Host>,
    id: A::Id,
    actor: PhantomData<fn() -> A>,
}

impl<A: OnDemand> Message for Wake<A> {
    type Result = Permit<A>;
}

impl<A: OnDemand> Handler<Wake<A>> for Supervisor {
    type Result = MessageResult<Wake<A>>;

    /// An actor that has died is replaced here too: its address no longer counts as awake.
    fn handle(&mut self, Wake { host, id, .. }: Wake<A>, _: &mut Context<Self>) -> Self::Result {
        let table = A::table(&self.tables);
        if let Some(permit) = table.permit(id) {
            return MessageResult(permit);
        }
        // The first pass spares those in recent use. Going a tenth under the cap keeps sweeps rare.
        for _ in 0..2 {
            if table.0.read().len() >= self.awake_max {
                table.sweep(self.awake_max - self.awake_max.div_ceil(10));
            }
        }
        let arbiter = host.registry.arbiter().clone();
        let address = A::start_in_arbiter(&arbiter, move |_| A::wake(host, id));
        let permit = Arc::new(Awake { address, was_used: AtomicBool::new(true) });
        table.0.write().insert(id, Arc::clone(&permit));
        MessageResult(permit)
    }
}
