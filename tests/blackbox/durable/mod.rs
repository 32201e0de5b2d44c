//! Durable Python handlers, in real workers. Each test gives `handlers/scripts.py` a script.

mod approval_files;
mod asyncio;
mod bad_code;
mod callers;
mod records;
mod replay;
mod shared_workers;
mod turns;
mod waits;

use std::{ops::Deref, time::Duration};

use agtp_client::{Call, Reply};
use rustix::process::{Pid, Signal, kill_process};
use serde_json::{Value, json};

use crate::{harness::*, support::children};

const SCRIPTS: &str = include_str!("../handlers/scripts.py");
const POSTINGS: &str = "/agents/bank/postings";

/// A host with a bank and a stand-in for a model. The agents `desk` and `desk2` play scripts: durably
/// at `/scripts`, with `concurrent` at `/concurrent`, read-only at `/reading`, and as one ordinary turn
/// at `/turns` and, read-only, at `/looks`.
pub(crate) struct Desk {
    stage: Stage,
    pub(crate) model: StandIn,
}

impl Deref for Desk {
    type Target = Stage;

    fn deref(&self) -> &Stage {
        &self.stage
    }
}

impl Desk {
    pub(crate) fn open(config: &str) -> Option<Self> {
        Self::with(config, |_| {})
    }

    pub(crate) fn with(config: &str, prepare: impl FnOnce(&Site)) -> Option<Self> {
        has("python3", "-V").then(|| {
            let site = probe_site(config);
            let model = StandIn::start(Duration::ZERO);
            site.write("handlers/scripts.py", SCRIPTS);
            for (method, path, changes) in [
                ("SUBMIT", "scripts", json!({"durable": true})),
                ("SUBMIT", "concurrent", json!({"durable": true, "concurrent": true})),
                ("QUERY", "reading", json!({"durable": true})),
                ("SUBMIT", "turns", json!({})),
                ("QUERY", "looks", json!({})),
            ] {
                let changes = with(changes, json!({"kind": "desk", "errors": ["not_today"]}));
                let file = endpoint(method, &format!("/{path}"), "scripts.play", changes);
                site.write(&format!("endpoints/{path}.json"), file);
            }
            site.agent("bank", &["--kind", "bank"]);
            for name in ["desk", "desk2"] {
                site.agent(name, &["--kind", "desk", "--scope", "knowledge:write"]);
                let settings = format!("kind = 'desk'\n[settings]\nmodel = {}", model.port);
                site.write(&format!("agents/{name}.host.toml"), settings);
            }
            prepare(&site);
            Self { stage: Stage::on(site), model }
        })
    }

    pub(crate) fn restart(self) -> Self {
        Self { stage: self.stage.restart(), ..self }
    }

    /// Starts a run as `writer`, and returns its id.
    pub(crate) async fn start(&self, acts: Value) -> String {
        self.start_at("scripts", acts).await
    }

    async fn start_at(&self, path: &str, acts: Value) -> String {
        let reply = self.send("writer", &script_at(path, acts).detach()).await;
        reply.run_id().unwrap_or_else(|| panic!("{}", reply.body()))
    }

    async fn play(&self, acts: Value) -> Reply {
        self.send("writer", &script(acts)).await
    }

    /// What the agent's state has under a key.
    async fn state(&self, key: &str) -> Value {
        self.send("writer", &script_at("looks", json!([["get", key]]))).await.ok()[0].take()
    }

    async fn balance(&self) -> Value {
        self.call("operator", "QUERY", POSTINGS, Value::Null).await.ok()
    }

    /// Waits until the model has been asked this so many times.
    pub(crate) async fn reached(&self, name: &str, times: usize) {
        until(async || self.model.asked(name).len() >= times).await;
    }

    fn answer_to(&self, name: &str) -> u64 {
        self.model.asked(name).last().unwrap().answer
    }

    fn times_asked<const N: usize>(&self, names: [&str; N]) -> [usize; N] {
        names.map(|name| self.model.asked(name).len())
    }
}

impl Stage {
    /// A run as the operator sees it, with its steps.
    pub(crate) async fn run(&self, id: &str) -> Value {
        let asked = json!({"target": "run", "run_id": id, "steps": true});
        self.call("operator", "INSPECT", "/", asked).await.ok()
    }

    /// Waits until a run has this status, and fails at once if it ends with another.
    pub(crate) async fn run_when(&self, id: &str, status: &str) -> Value {
        let mut run = Value::Null;
        until(async || {
            run = self.run(id).await;
            assert!(
                run["status"] == status || run["ended_at"].is_null(),
                "{run}\n{}",
                self.site.log()
            );
            run["status"] == status
        })
        .await;
        run
    }

    pub(crate) async fn result(&self, id: &str) -> Value {
        self.run_when(id, "completed").await["result"].take()
    }

    pub(crate) async fn signal(&self, id: &str, name: &str, content: Value) -> Reply {
        let signal = json!({"run_id": id, "signal": name, "content": content});
        self.call("writer", "NOTIFY", "/", signal).await
    }

    pub(crate) async fn cancel(&self, caller: &str, id: &str) -> Reply {
        self.call(caller, "REVOKE", "/", json!({"target": "run", "run_id": id})).await
    }

    pub(crate) async fn resume(&self, caller: &str, id: &str) -> Reply {
        self.call(caller, "REINSTATE", "/", json!({"target": "run", "run_id": id})).await
    }

    /// Decides the approval that a run waits for.
    pub(crate) async fn decide(&self, by: &str, id: &str, status: &str) -> Reply {
        let run = self.run_when(id, "waiting_for_approval").await;
        let escalation = &run["waiting_for"][0]["escalation_id"];
        let decision = json!({"target_id": escalation, "status": status, "reason": "policy"});
        self.call(by, "CONFIRM", "/", decision).await
    }

    /// `kill -9` for each of the host's workers.
    pub(crate) fn kill_workers(&self) {
        for worker in children(self.host.process.id()) {
            // It may have ended just now.
            let _ = kill_process(Pid::from_raw(worker.cast_signed()).unwrap(), Signal::KILL);
        }
    }
}

pub(crate) fn script(acts: Value) -> Call {
    script_at("scripts", acts)
}

fn script_at(path: &str, acts: Value) -> Call {
    let method = if ["reading", "looks"].contains(&path) { "QUERY" } else { "SUBMIT" };
    call(method, &format!("/agents/desk/{path}"), json!({"value": acts}))
}

fn post(amount: i64) -> Value {
    json!(["call", "INSERT", POSTINGS, {"amount": amount}])
}

#[track_caller]
fn assert_says(text: &Value, words: &[&str]) {
    let said = text.as_str().unwrap_or_else(|| panic!("{text}"));
    assert!(words.iter().all(|word| said.contains(word)), "{words:?} in {said}");
}
