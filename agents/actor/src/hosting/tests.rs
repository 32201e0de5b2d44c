//! The actor's restart after a panic, with a ledger that only notes what is sealed.

use std::{
    cell::RefCell,
    future::{pending, poll_fn},
    panic::{AssertUnwindSafe, catch_unwind},
    rc::Rc,
    task::Poll,
};

use actix::Addr;
use agtp_model::{AgentId, Authority, Cost, Invalid, Proof, ScopeSet, SideEffects, Timestamp};
use bytes::Bytes;
use futures_util::FutureExt;
use serde_json::Value;
use tokio::sync::Notify;

use super::*;
use crate::{Endpoint, StateError};

const SET: Endpoint<Empty, u32> = Endpoint::new("SET", "/notes", "Writes a note.");
const MINUTE: Duration = Duration::from_secs(60);

#[test]
fn a_restart_keeps_the_running_writer_and_the_waiting_turns() {
    actix_rt::System::new().block_on(async {
        let agent = Agent::start();
        let gate = Arc::new(Notify::new());
        agent.write("running", Some(&gate));
        agent.write("waiting", None);
        agent.actor.do_send(Answered("panics"));
        agent.actor.do_send(Answered("answered"));
        assert_eq!(agent.sealed(1).await, [("answered", 200)]);
        gate.notify_one();
        assert_eq!(agent.sealed(2).await, [("running", 200), ("waiting", 200)]);
    });
}

#[test]
fn each_turn_that_panics_is_lost_alone_and_the_rest_keep_their_order() {
    actix_rt::System::new().block_on(async {
        let agent = Agent::start();
        let gate = Arc::new(Notify::new());
        agent.write("running", Some(&gate));
        for ticket in ["panics", "panics", "first", "panics", "second"] {
            agent.write(ticket, None);
        }
        agent.actor.do_send(Answered("answered"));
        assert_eq!(agent.sealed(1).await, [("answered", 200)]);
        gate.notify_one();
        assert_eq!(agent.sealed(3).await, [("running", 200), ("first", 200), ("second", 200)]);
    });
}

#[test]
fn a_waiting_turn_is_still_turned_away_in_time_after_a_restart() {
    actix_rt::System::new().block_on(async {
        let agent = Agent::start();
        agent.write("running", Some(&Arc::default()));
        agent.write("waiting", None);
        agent.actor.do_send(Answered("panics"));
        agent.actor.do_send(Answered("answered"));
        agent.sealed(1).await;
        agent.ledger.clock.advance(2 * MINUTE);
        assert_eq!(agent.sealed(1).await, [("waiting", 503)]);
    });
}

#[derive(schemars::JsonSchema)]
struct Empty {}

struct Agent {
    actor: Addr<AgentActor<TestLedger>>,
    ledger: TestLedger,
}

impl Agent {
    /// Runs the actor, and restarts it after each panic.
    fn start() -> Self {
        let ledger = TestLedger { clock: Clock::movable(), sealed: Rc::default() };
        let mut running = actix::Context::new().into_future(AgentActor::new(ledger.clone()));
        let actor = running.address();
        actix_rt::spawn(poll_fn(move |cx| {
            loop {
                match catch_unwind(AssertUnwindSafe(|| running.poll_unpin(cx))) {
                    Ok(poll) => return poll,
                    Err(_) if running.restart() => {}
                    Err(_) => return Poll::Ready(()),
                }
            }
        }));
        Self { actor, ledger }
    }

    /// Sends a writing turn that may wait a minute to begin. With a gate, it runs until that opens.
    fn write(&self, ticket: &'static str, gate: Option<&Arc<Notify>>) {
        let gate = gate.cloned();
        let handler: Handler = Arc::new(move |_, _| {
            let gate = gate.clone();
            Box::pin(async move {
                if let Some(gate) = gate {
                    gate.notified().await;
                }
                Ok(Value::from(1))
            })
        });
        let binding = Binding {
            contract: SET.contract(true).unwrap(),
            writes: true,
            timeout: None,
            is_private: false,
            work: Work::Handler(Arc::clone(&handler)),
        };
        let agent_id = AgentId::default();
        let call = Call {
            agent_id,
            settings: Arc::default(),
            caller: Authority::new(agent_id, Proof::Hosted, ScopeSet::default(), None).unwrap(),
            session_id: None,
            session_space: None,
            delegation_chain: None,
            task_id: None,
            reminder: None,
            port: Arc::new(UnusedPort),
        };
        let now = self.ledger.clock.instant();
        self.actor.do_send(Turn {
            binding: Arc::new(binding),
            handler,
            input: Value::Null,
            call,
            start_by: now + MINUTE,
            deadline: now + 60 * MINUTE,
            is_urgent: false,
            ticket,
        });
    }

    /// Waits for this many more seals, and returns their tickets and statuses.
    async fn sealed(&self, count: usize) -> Vec<(&'static str, u16)> {
        let enough = async {
            while self.ledger.sealed.borrow().len() < count {
                tokio::time::sleep(Duration::from_millis(1)).await;
            }
        };
        Clock::default().timeout(Duration::from_secs(10), enough).await;
        self.ledger.sealed.take()
    }
}

/// It panics when it is to seal the ticket "panics".
#[derive(Clone)]
struct TestLedger {
    clock: Clock,
    sealed: Rc<RefCell<Vec<(&'static str, u16)>>>,
}

impl Storage for TestLedger {
    fn get(&self, _: &[u8]) -> Result<Option<Bytes>, StateError> {
        Ok(None)
    }

    fn next(&self, _: &[u8], _: Option<&[u8]>) -> Result<Option<(Vec<u8>, Bytes)>, StateError> {
        Ok(None)
    }
}

impl Ledger for TestLedger {
    type Ticket = &'static str;

    fn clock(&self) -> &Clock {
        &self.clock
    }

    fn may_start(&self, _: &Self::Ticket) -> Result<(), Failure> {
        Ok(())
    }

    fn seal(&self, ticket: Self::Ticket, outcome: Sealing) {
        assert_ne!(ticket, "panics");
        let status = match outcome {
            Sealing::Failed(failure) => failure.status,
            Sealing::Succeeded(..) | Sealing::Answered => 200,
        };
        self.sealed.borrow_mut().push((ticket, status));
    }

    fn note_crash(&self) -> u32 {
        u32::MAX
    }

    fn park(&self) {}
}

struct UnusedPort;

impl Port for UnusedPort {
    fn agent_name(&self) -> &str {
        "unused"
    }

    fn log(&self, _: super::LogLevel, _: &str) {}

    fn now(&self) -> Timestamp {
        Timestamp::now()
    }

    fn check_own_call(&self, _: &str, _: &str, _: Value) -> Result<(), Invalid> {
        Ok(())
    }

    fn check_message(&self, _: &OutboundMessage) -> Result<String, Failure> {
        Err(Failure::internal())
    }

    fn traceparent(&self) -> Option<&str> {
        None
    }

    fn spend(&self, _: &Cost) -> Result<(), Failure> {
        Ok(())
    }

    fn budget_left(&self) -> Option<Cost> {
        None
    }

    fn depth(&self) -> usize {
        0
    }

    fn has_waited_too_long(&self) -> bool {
        false
    }

    fn note_outside(&self, _: SideEffects) {}

    fn call(self: Arc<Self>, _: Outbound) -> LocalBoxFuture<'static, Result<Value, Failure>> {
        Box::pin(pending())
    }

    fn emit(self: Arc<Self>, _: Value) -> LocalBoxFuture<'static, Result<bool, Failure>> {
        Box::pin(pending())
    }

    fn settle(self: Arc<Self>) -> LocalBoxFuture<'static, Result<(), Failure>> {
        Box::pin(pending())
    }
}
