//! The synthesis runtime: the actor that sees to it that each run has one driver, and no more.

use std::{
    collections::HashMap,
    sync::{Arc, Weak},
};

use actix::{Actor, Addr, AsyncContext, Context, Handler, Message, Supervised};
use agtp_core::shard::{BackgroundWork, UnderWay};
use tokio::sync::Notify;

use super::Runs;

/// Knows which runs are being driven, and starts a driver for one that has something new to look at.
pub struct SynthesisRuntime {
    runs: Weak<Runs>,
    drivers: HashMap<String, Driver>,
}

struct Driver {
    /// Dead once its [`RunGuard`] has been dropped.
    guard: Weak<Notify>,
    /// Whether the run was woken meanwhile, so that it must be driven again when this driver halts.
    has_news: bool,
}

/// The right to drive a run. It is held until the run's halt is in the store.
pub(super) struct RunGuard {
    pub(super) id: String,
    pub(super) under_way: Arc<UnderWay>,
    /// Notified when the run is woken. `None` only while this is being dropped.
    news: Option<Arc<Notify>>,
    runtime: Addr<SynthesisRuntime>,
}

impl RunGuard {
    /// For a run that nobody can have woken yet: a new one, or a stored one before the first request.
    /// The runtime hears of it before any later wake, since its mailbox keeps their order.
    pub(super) fn first(runs: &Runs, id: String) -> Self {
        let (this, driver) = Self::new(runs, id.clone());
        runs.runtime.do_send(Started(id, driver));
        this
    }

    /// Waits until the run is woken. A wake that came earlier counts.
    pub(super) async fn news(&self) {
        if let Some(news) = &self.news {
            news.notified().await;
        }
    }

    fn new(runs: &Runs, id: String) -> (Self, Driver) {
        let news = Arc::new(Notify::new());
        let driver = Driver { guard: Arc::downgrade(&news), has_news: false };
        let under_way =
            Arc::new(UnderWay::new(&runs.shard, BackgroundWork::Run { run_id: id.clone() }));
        (Self { id, under_way, news: Some(news), runtime: runs.runtime.clone() }, driver)
    }
}

impl Drop for RunGuard {
    fn drop(&mut self) {
        // First, so that the note is gone before a next driver writes its own.
        self.under_way.end();
        self.news = None;
        self.runtime.do_send(Halted(std::mem::take(&mut self.id)));
    }
}

impl SynthesisRuntime {
    pub(super) fn new(runs: Weak<Runs>) -> Self {
        Self { runs, drivers: HashMap::new() }
    }

    fn drive(&mut self, id: String) {
        let Some(runs) = self.runs.upgrade() else { return };
        let (guard, driver) = RunGuard::new(&runs, id.clone());
        self.drivers.insert(id, driver);
        runs.resume(guard, None, None);
    }
}

impl Driver {
    fn is_alive(&self) -> bool {
        self.guard.strong_count() > 0
    }
}

impl Actor for SynthesisRuntime {
    type Context = Context<Self>;
}

impl Supervised for SynthesisRuntime {
    /// The lost message may have been any run's wake or halt, so every run that is under way is woken.
    fn restarting(&mut self, cx: &mut Context<Self>) {
        self.drivers.retain(|_, driver| driver.is_alive());
        let Some(runs) = self.runs.upgrade() else { return };
        // Through the mailbox, where they come behind the start of any run that is listed here.
        for id in runs.ids_under_way().unwrap_or_default() {
            cx.address().do_send(Wake(id));
        }
    }
}

struct Started(String, Driver);

impl Message for Started {
    type Result = ();
}

impl Handler<Started> for SynthesisRuntime {
    type Result = ();

    fn handle(&mut self, Started(id, driver): Started, _: &mut Context<Self>) {
        self.drivers.insert(id, driver);
    }
}

/// Has a run look again at what it waits for.
pub(super) struct Wake(pub(super) String);

impl Message for Wake {
    type Result = ();
}

impl Handler<Wake> for SynthesisRuntime {
    type Result = ();

    fn handle(&mut self, Wake(id): Wake, _: &mut Context<Self>) {
        match self.drivers.get_mut(&id).filter(|driver| driver.is_alive()) {
            Some(driver) => {
                driver.has_news = true;
                driver.guard.upgrade().inspect(|news| news.notify_one());
            }
            None => self.drive(id),
        }
    }
}

struct Halted(String);

impl Message for Halted {
    type Result = ();
}

impl Handler<Halted> for SynthesisRuntime {
    type Result = ();

    fn handle(&mut self, Halted(id): Halted, _: &mut Context<Self>) {
        // A wake that came just before this may have started the next driver already.
        if self.drivers.get(&id).is_some_and(Driver::is_alive) {
            return;
        }
        if self.drivers.remove(&id).is_some_and(|driver| driver.has_news) {
            self.drive(id);
        }
    }
}
