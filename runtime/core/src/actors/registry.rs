//! The registry starts actors on demand, restarts those that crash, and stops those that are idle.
//!
//! A request for an actor that is awake reads its address from a shared table. Only waking one
//! goes through the supervisor actor.

use std::{
    hash::Hash,
    panic::AssertUnwindSafe,
    sync::{Arc, atomic::Ordering::Relaxed},
    time::Duration,
};

use actix::{
    Actor, Addr, AsyncContext, Context, Handler, Message, MessageResult, Supervised, dev::channel,
};
use agtp_agent::hosting::Clock;
use agtp_model::Failure;
use futures_util::FutureExt;

use super::{
    table::{AwakeTable, Permit, Sweepable},
    tasks::Tasks,
};
use crate::{failures::internal, node::Node};

/// So that an actor which crashes again at once cannot hold its thread.
const PAUSE_BEFORE_RESTART: Duration = Duration::from_millis(10);
/// actix applies this only to messages that are sent with `send`. Permits bound the rest.
const MAILBOX_CAPACITY: usize = 16;

/// Supervises all the actors of one shard.
#[derive(Clone)]
pub struct Registry {
    node: Arc<Node>,
    tasks: Arc<Tasks>,
    supervisor: Addr<Supervisor>,
}

/// The actors of one kind. Each id has at most one, which starts on its first request.
pub struct Actors<K, A: Actor> {
    registry: Registry,
    kind: &'static str,
    table: Arc<AwakeTable<K, A>>,
    make: Arc<dyn Fn(K) -> A + Send + Sync>,
}

impl Registry {
    /// Starts the supervisor on this thread. Every actor runs as one of `tasks`.
    pub(crate) fn start(node: &Arc<Node>, tasks: &Arc<Tasks>) -> Self {
        let context = Context::new();
        let supervisor = context.address();
        tasks.spawn_here(context.into_future(Supervisor { tables: Vec::new() }));
        let idle = node.limits().idle_agent_seconds.duration();
        tasks.spawn_here(sweep_every(idle, node.clock().clone(), supervisor.clone()));
        Self { node: Arc::clone(node), tasks: Arc::clone(tasks), supervisor }
    }

    /// A new kind of actor, which `make` builds for an id. `kind` names it in the log.
    pub fn on_demand<K: Eq + Hash + Send + Sync + 'static, A: Actor>(
        &self,
        kind: &'static str,
        make: impl Fn(K) -> A + Send + Sync + 'static,
    ) -> Actors<K, A> {
        let table = Arc::new(AwakeTable::new());
        self.supervisor.do_send(Watch(Arc::clone(&table) as _));
        Actors { registry: self.clone(), kind, table, make: Arc::new(make) }
    }

    /// Starts one actor, which runs for as long as somebody has its address.
    ///
    /// If it panics, the message in hand is lost. It keeps its address and its mailbox, and
    /// [`Supervised::restarting`] puts its state right before it takes the next message.
    pub fn start_actor<A: Supervised<Context = Context<A>>>(
        &self,
        kind: &'static str,
        make: impl FnOnce() -> A + Send + 'static,
    ) -> Addr<A> {
        let (sender, mailbox) = channel::channel(MAILBOX_CAPACITY);
        let node = Arc::clone(&self.node);
        let tasks = Arc::clone(&self.tasks);
        self.node.arbiters().run(move || {
            tasks.spawn_here(async move {
                let mut actor = Context::with_receiver(mailbox).into_future(make());
                while AssertUnwindSafe(&mut actor).catch_unwind().await.is_err() {
                    tracing::error!(kind, "an actor crashed, and is restarted");
                    node.meter().crashes.fetch_add(1, Relaxed);
                    node.clock().sleep(PAUSE_BEFORE_RESTART).await;
                    if !actor.restart() {
                        return;
                    }
                }
            });
        });
        Addr::new(sender)
    }
}

impl<K, A> Actors<K, A>
where
    K: Copy + Eq + Hash + Send + Sync + 'static,
    A: Supervised<Context = Context<A>>,
{
    /// A permit for an actor, which is woken if need be. It is refused if `waiting_max` requests
    /// hold one already.
    pub async fn admit(&self, id: K, waiting_max: usize) -> Result<Permit<A>, Failure> {
        let permit = match self.table.permit(&id) {
            Some(permit) => permit,
            None => {
                let wake = Wake { actors: self.clone(), id };
                self.registry.supervisor.send(wake).await.map_err(internal)?
            }
        };
        if permit.requests_waiting() > waiting_max {
            let explanation = "too many requests are waiting for this agent; try again shortly";
            return Err(
                Failure::new(503, agtp_model::Reason::AgentOverloaded, explanation).retry_after(1)
            );
        }
        Ok(permit)
    }

    /// A permit that does not count as a waiting request. It is for runs, which have limits of their own.
    pub async fn keep_awake(&self, id: K) -> Result<Permit<A>, Failure> {
        self.admit(id, usize::MAX).await.map(Permit::uncounted)
    }

    /// Whether this id has an actor now.
    pub fn is_awake(&self, id: K) -> bool {
        self.table.contains(&id)
    }

    /// How many ids have one.
    pub fn awake_count(&self) -> usize {
        self.table.len()
    }

    /// How many requests all of them have in hand, and the most that any one has.
    pub fn queue_depths(&self) -> (usize, usize) {
        self.table.queue_depths()
    }

    /// Only the supervisor calls this, so no id is started twice.
    fn wake(&self, id: K) -> Permit<A> {
        if let Some(permit) = self.table.permit(&id) {
            return permit;
        }
        let awake_max = self.registry.node.limits().awake_agents.get();
        // The first pass spares those in recent use. Going a tenth under the limit keeps sweeps rare.
        for _ in 0..2 {
            if self.table.len() >= awake_max {
                self.table.sweep(awake_max - awake_max.div_ceil(10));
            }
        }
        let make = Arc::clone(&self.make);
        self.table.insert(id, self.registry.start_actor(self.kind, move || make(id)))
    }
}

impl<K, A: Actor> Clone for Actors<K, A> {
    fn clone(&self) -> Self {
        Self {
            registry: self.registry.clone(),
            kind: self.kind,
            table: Arc::clone(&self.table),
            make: Arc::clone(&self.make),
        }
    }
}

async fn sweep_every(idle: Duration, clock: Clock, supervisor: Addr<Supervisor>) {
    let mut last = clock.instant();
    loop {
        clock.sleep_until(last + idle).await;
        // After a jump of the clock, two sweeps do what any number would.
        last = (last + idle).max(clock.instant() - idle);
        supervisor.do_send(Sweep);
    }
}

struct Supervisor {
    tables: Vec<Arc<dyn Sweepable>>,
}

impl Actor for Supervisor {
    type Context = Context<Self>;
}

/// Adds a table to those that are swept.
struct Watch(Arc<dyn Sweepable>);

impl Message for Watch {
    type Result = ();
}

impl Handler<Watch> for Supervisor {
    type Result = ();

    fn handle(&mut self, Watch(table): Watch, _: &mut Context<Self>) {
        self.tables.push(table);
    }
}

struct Sweep;

impl Message for Sweep {
    type Result = ();
}

impl Handler<Sweep> for Supervisor {
    type Result = ();

    fn handle(&mut self, Sweep: Sweep, _: &mut Context<Self>) {
        self.tables.iter().for_each(|table| table.sweep(0));
    }
}

struct Wake<K, A: Actor> {
    actors: Actors<K, A>,
    id: K,
}

impl<K, A: Actor> Message for Wake<K, A> {
    type Result = Permit<A>;
}

impl<K, A> Handler<Wake<K, A>> for Supervisor
where
    K: Copy + Eq + Hash + Send + Sync + 'static,
    A: Supervised<Context = Context<A>>,
{
    type Result = MessageResult<Wake<K, A>>;

    fn handle(&mut self, Wake { actors, id }: Wake<K, A>, _: &mut Context<Self>) -> Self::Result {
        MessageResult(actors.wake(id))
    }
}
