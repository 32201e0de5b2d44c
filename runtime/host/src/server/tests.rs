//! What no request from outside can bring about: the crash of an actor, and a shard that is closed
//! and opened again.

use std::{
    fs,
    sync::{Arc, atomic::Ordering::Relaxed},
    time::Duration,
};

use actix::{Actor, Addr, Context, Handler, Message, System};
use agtp_agent::{
    Library,
    hosting::{AgentActor, Clock, Ledger},
};
use agtp_core::{
    files::{Deployment, Findings, NewAgent},
    request::{Certificate, Dispatcher, InternalCall, Source},
    rows::{AGENTS, AgentRow, QUOTAS, Rows, Table, event_stream},
};
use agtp_features::{lifecycle::LifecycleStream, runs::SynthesisRuntime, sessions::SessionActor};
use agtp_model::{AgentId, Digest, Failure, PublicKey};
use agtp_storage::Batch;
use agtp_wire::{HeaderValue, Request, header};
use serde_json::{Value, json};

use super::{
    ServedShard,
    served_shard::open_store,
    upgrade::{ROWS_VERSION, upgrade_rows},
};
use crate::deployment::{self, Candidate};

const NOTE: &str = "/agents/notes/notes/greeting";

/// `SUBMIT /guarded` waits for an approval, and then writes the note.
const RECIPE: &str = r#"
[[recipe]]
name = "guarded"
steps = [
  { method = "ESCALATE", input = { reason = "scope_limit", context = {} } },
  { method = "SET", path = "/agents/notes/notes/greeting", input = { value = "approved" } },
]
"#;

/// An actor panics when it gets this.
struct Crash;

impl Message for Crash {
    type Result = ();
}

macro_rules! crashes_on_request {
    ($actor:ty $(, $parameter:ident: $bound:path)?) => {
        impl$(<$parameter: $bound>)? Handler<Crash> for $actor {
            type Result = ();

            fn handle(&mut self, Crash: Crash, _: &mut Context<Self>) {
                panic!("a test crashed this actor");
            }
        }
    };
}

crashes_on_request!(AgentActor<L>, L: Ledger);
crashes_on_request!(SessionActor);
crashes_on_request!(LifecycleStream);
crashes_on_request!(SynthesisRuntime);

/// Runs a test on a new deployment, which has the agents `operator` and `notes`, and the recipe.
fn on_a_new_host(test: impl AsyncFnOnce(ServedShard)) {
    let folder = tempfile::tempdir().unwrap();
    let deployment = deployment::init(folder.path()).unwrap();
    let mut notes = NewAgent::named("notes".parse().unwrap());
    notes.kind = Some("memory".to_owned());
    deployment::create_agent(&deployment, &notes, &Library::default()).unwrap();
    write_recipe(&deployment);
    System::new().block_on(async {
        let served =
            ServedShard::open_first(&deployment, &Library::default(), Clock::default(), None)
                .await
                .unwrap();
        served.start().await.unwrap();
        let node = Arc::clone(&served.node);
        let ended = node.clock().timeout(Duration::from_secs(60), test(served)).await;
        node.arbiters().stop().into_iter().for_each(|arbiter| arbiter.join().unwrap());
        ended.expect("the test waited for something that never happened");
    });
}

fn write_recipe(deployment: &Deployment) {
    let endpoint = json!({"endpoint": {
        "method": "SUBMIT", "path": "/guarded", "description": "Writes a note once that is approved.",
        "required_scopes": ["knowledge:write"], "errors": ["composition_failed"],
        "handler": {"type": "composition", "recipe": "guarded"},
        "semantic": {
            "intent": "Write a note.", "actor": "agent", "outcome": "It is written.",
            "capability": "modification", "confidence": 1, "impact": "reversible", "is_idempotent": true,
        },
        "input_schema": {"type": "object", "additionalProperties": false},
        "output_schema": {"type": "object"},
    }});
    fs::create_dir_all(deployment.root().join("endpoints")).unwrap();
    fs::write(deployment.root().join("endpoints/guarded.json"), endpoint.to_string()).unwrap();
    fs::write(deployment.root().join("agtp-recipes.toml"), RECIPE).unwrap();
}

impl ServedShard {
    fn id(&self, name: &str) -> AgentId {
        self.shard.view().named(name).unwrap().unwrap().id()
    }

    /// Calls as the operator.
    async fn call(&self, method: &str, path: &str, input: Value) -> Result<Value, Failure> {
        let dispatcher = Dispatcher::new(&self.node, &self.shard);
        dispatcher.connect(Arc::downgrade(&self.pipeline) as _);
        let call = InternalCall::itself(self.id("operator"));
        dispatcher.call(call, method, path, &input, None).await.result
    }

    /// The status of a request from outside, whose certificate has this key.
    async fn status_of(&self, key: Option<PublicKey>, request: Request) -> u16 {
        let source = Source::Remote {
            address: std::net::Ipv4Addr::LOCALHOST.into(),
            certificate: Certificate::Ed25519(key.unwrap()),
            vouched: None,
        };
        let (chunks, _unread) = tokio::sync::mpsc::channel(1);
        let sealed = self.pipeline.handle(&source, request, &chunks).await.unwrap();
        sealed.outgoing.durable().await.unwrap().0.status
    }

    async fn as_registrar(&self, method: &str, path: &str) -> u16 {
        let mut request = Request::new(method, path).unwrap();
        request.body = json!({"reason": "a test"}).to_string().into();
        self.status_of(Some(self.node.registrar().public_key()), request).await
    }

    async fn in_session(&self, session: &str, method: &str, path: &str) -> u16 {
        let operator = self.shard.view().named("operator").unwrap().unwrap();
        let mut request = Request::new(method, path).unwrap();
        request.headers.set(header::AGENT_ID, HeaderValue::escaped(operator.id()));
        request.headers.set(header::AUTHORITY_SCOPE, HeaderValue::escaped("*:*"));
        request.headers.set(header::SESSION_ID, HeaderValue::escaped(session));
        self.status_of(operator.profile.public_key, request).await
    }

    async fn note(&self) -> Option<Value> {
        self.call("FETCH", NOTE, Value::Null).await.ok().map(|mut note| note["value"].take())
    }

    async fn approve_the_waiting_run(&self) {
        let pending = self.call("QUERY", "/escalations", Value::Null).await.unwrap();
        let id = &pending["escalations"][0]["escalation_id"];
        self.call("CONFIRM", "/", json!({"target_id": id, "status": "accepted"})).await.unwrap();
        self.until(async || self.note().await == Some(json!("approved"))).await;
    }

    /// Returns once the registry has seen the crash.
    async fn crash<A: Actor<Context = Context<A>> + Handler<Crash>>(&self, actor: &Addr<A>) {
        let crashes = &self.node.meter().crashes;
        let before = crashes.load(Relaxed);
        assert!(actor.send(Crash).await.is_err());
        self.until(async || crashes.load(Relaxed) == before + 1).await;
    }

    /// Returns once nothing holds the shard any more, so that its store is free.
    async fn close(self) {
        self.shard.close().unwrap();
        assert!(self.call("SET", NOTE, json!({"value": "too late"})).await.is_err());
        self.shard.tasks_ended().await;
        let clock = self.node.clock().clone();
        let closed = Arc::downgrade(&self.shard);
        drop(self);
        while closed.strong_count() > 0 {
            clock.sleep(Duration::from_millis(2)).await;
        }
    }

    async fn until(&self, holds: impl AsyncFn() -> bool) {
        while !holds().await {
            self.node.clock().sleep(Duration::from_millis(2)).await;
        }
    }
}

#[test]
fn an_agent_comes_back_from_a_crash_with_its_state() {
    on_a_new_host(async |host| {
        host.call("SET", NOTE, json!({"value": "before"})).await.unwrap();
        // The permit keeps this very actor in place, so that a new one cannot answer instead.
        let actor = host.pipeline.agents().admit(host.id("notes"), 8).await.unwrap();
        host.crash(&actor.address).await;
        assert_eq!(host.note().await, Some(json!("before")));
        host.call("SET", NOTE, json!({"value": "after"})).await.unwrap();
        assert_eq!(host.note().await, Some(json!("after")));
        assert!(actor.address.connected());
    });
}

#[test]
fn a_session_comes_back_from_a_crash_and_can_be_ended() {
    on_a_new_host(async |host| {
        host.call("SET", NOTE, json!({"value": 1})).await.unwrap();
        assert_eq!(host.in_session("talk", "FETCH", NOTE).await, 200);
        let sessions = host.features.sessions.actors();
        assert!(sessions.is_awake(Digest::of("talk")));
        let actor = sessions.admit(Digest::of("talk"), 8).await.unwrap();
        host.crash(&actor.address).await;
        assert_eq!(host.in_session("talk", "FETCH", NOTE).await, 200);
        assert_eq!(host.in_session("talk", "TERMINATE", "/session").await, 200);
        assert_eq!(host.in_session("talk", "FETCH", NOTE).await, 410);
        assert!(actor.address.connected());
    });
}

#[test]
fn a_lifecycle_stream_comes_back_from_a_crash_and_goes_on_from_its_last_event() {
    on_a_new_host(async |host| {
        let notes = host.id("notes");
        assert_eq!(host.as_registrar("DEACTIVATE", "/agents/notes").await, 200);
        let events = || host.shard.log().length(event_stream(notes)).unwrap();
        let before = events();
        let actor = host.features.lifecycle.streams().admit(notes, 8).await.unwrap();
        host.crash(&actor.address).await;
        assert_eq!(host.call("SET", NOTE, json!({"value": 1})).await.unwrap_err().status, 503);
        assert_eq!(host.as_registrar("REINSTATE", "/agents/notes").await, 200);
        host.call("SET", NOTE, json!({"value": 1})).await.unwrap();
        assert_eq!(events(), before + 1);
        assert!(actor.address.connected());
    });
}

#[test]
fn the_synthesis_runtime_comes_back_from_a_crash_and_wakes_a_waiting_run() {
    on_a_new_host(async |host| {
        assert!(host.call("SUBMIT", "/guarded", json!({})).await.unwrap()["run_id"].is_string());
        host.crash(host.features.runs.runtime()).await;
        assert_eq!(host.note().await, None);
        host.approve_the_waiting_run().await;
    });
}

#[test]
fn a_closed_shard_leaves_nothing_behind_and_opens_again_on_the_same_node() {
    on_a_new_host(async |mut host| {
        let node = Arc::clone(&host.node);
        host.call("SUBMIT", "/guarded", json!({})).await.unwrap();
        for round in 0..3 {
            host.call("SET", NOTE, json!({"value": round})).await.unwrap();
            assert_eq!(host.in_session("talk", "FETCH", NOTE).await, 200);

            host.close().await;

            let deployment = node.deployment();
            let candidate =
                Candidate::read(deployment, &Library::default(), None, &mut Findings::default());
            let store = open_store(deployment, &candidate.setup.config).unwrap();
            host = ServedShard::open(&node, store, &candidate).await.unwrap();
            host.start().await.unwrap();
            assert_eq!(host.note().await, Some(json!(round)));
        }
        host.approve_the_waiting_run().await;
    });
}

#[test]
fn only_a_shared_table_takes_the_lock_and_a_write_takes_it_without_a_read() {
    const OWN: Table<(), u8> = Table::single_writer(b"test-own");
    const SHARED: Table<(), u8> = Table::shared(b"test-shared");
    on_a_new_host(async |host| {
        let mut tx = host.shard.begin();
        tx.put(&OWN.key(()), &1);
        assert_eq!(tx.get(&OWN.key(())).unwrap(), Some(1));
        assert!(!tx.is_locked());
        tx.put(&SHARED.key(()), &1);
        assert!(tx.is_locked());
    });
}

/// No fixture has an agent from a template.
#[test]
fn an_upgrade_gives_an_agent_from_a_template_those_that_its_sponsor_has_used() {
    on_a_new_host(async |host| {
        let sponsor = host.id("operator");
        let key = AGENTS.key(host.id("notes"));
        let row = AgentRow { sponsor: Some(sponsor), ..host.shard.rows().require(&key).unwrap() };
        let deployment = host.node.deployment().clone();
        host.close().await;

        let store = open_store(&deployment, &deployment.config().unwrap()).unwrap();
        let mut batch = Batch::default();
        key.put_in(&mut batch, &row);
        QUOTAS.key((sponsor, "diary")).put_in(&mut batch, &1);
        QUOTAS.key((AgentId::of("another"), "ledger")).put_in(&mut batch, &1);
        batch.delete(ROWS_VERSION.key(()).as_bytes());
        store.commit(batch).unwrap();
        upgrade_rows(&store).unwrap();
        assert_eq!(Rows::of(&store).require(&key).unwrap().templates, ["diary"]);
    });
}
