//! A caller of durable conversations, which sees each to its end and checks what the model was asked.

use std::time::Duration;

use agtp_client::{Call, Client, Error, Reply};
use rand::{RngExt, rngs::SmallRng};
use serde_json::json;

use crate::harness::*;

/// A tenant's agent. The tenant decides its approvals, so its conversations ask for none.
pub(super) const REMOTE_AGENT: &str = "remote";

pub(super) struct Caller {
    name: String,
    pub(super) agent: &'static str,
    dice: SmallRng,
    pub(super) open: Option<Conversation>,
    pub(super) tally: Tally,
}

pub(super) struct Conversation {
    name: String,
    waits: Vec<&'static str>,
    is_fragile: bool,
    run_id: Option<String>,
    /// Whether it was found blocked by the second edition's code.
    pub(super) is_outdated: bool,
}

/// What the conversations that have ended must have left, and what happened to them.
#[derive(Default)]
pub(super) struct Tally {
    pub(super) runs: u64,
    pub(super) steps: u64,
    pub(super) in_state: u64,
    pub(super) in_bank: u64,
    pub(super) letters: u64,
    pub(super) blocked_by_crashes: u64,
    pub(super) blocked_by_code: u64,
}

impl Caller {
    pub(super) fn new(number: usize, agent: &'static str, dice: SmallRng) -> Self {
        Self { name: format!("c{number}"), agent, dice, open: None, tally: Tally::default() }
    }

    pub(super) fn begin(&mut self) {
        let kinds = ["nothing", "sleep", "signal", "approval"];
        let choices = if self.agent == REMOTE_AGENT { 3 } else { 4 };
        let waits =
            (0..self.dice.random_range(1..4)).map(|_| kinds[self.dice.random_range(0..choices)]);
        self.open = Some(Conversation {
            name: format!("{}-{}", self.name, self.tally.runs),
            waits: waits.collect(),
            is_fragile: self.dice.random_bool(0.5),
            run_id: None,
            is_outdated: false,
        });
    }

    /// Returns once the open conversation has ended or is outdated. `None` if the host has gone.
    pub(super) async fn finish(&mut self, client: &Client, model: &StandIn) -> Option<()> {
        let Some(talk) = &mut self.open else { return Some(()) };
        let answers = loop {
            let Some(id) = talk.run_id.clone() else {
                let input = json!({"name": talk.name, "model": model.port, "waits": talk.waits, "is_fragile": talk.is_fragile});
                let path = format!("/agents/{}/conversations", self.agent);
                let request = call("SUBMIT", &path, json!({"value": input}))
                    .header("Idempotency-Key", &talk.name);
                let reply =
                    send(client, if self.dice.random() { request.detach() } else { request })
                        .await?;
                talk.run_id = reply.run_id();
                if talk.run_id.is_none() {
                    break reply.ok();
                }
                continue;
            };
            let about = json!({"target": "run", "run_id": id});
            let mut run =
                send(client, call("INSPECT", "/", with(about.clone(), json!({"steps": true}))))
                    .await?
                    .ok();
            let wait = &run["waiting_for"][0];
            match (run["status"].as_str().unwrap(), wait["kind"].as_str()) {
                ("completed", _) => break run["result"].take(),
                ("waiting", Some("signal")) => {
                    let steps = run["steps"].as_array().unwrap();
                    let place = steps.iter().filter(|step| step["kind"] == "call").count() - 1;
                    let signal = call(
                        "NOTIFY",
                        "/",
                        json!({"run_id": id, "signal": "go", "content": place}),
                    );
                    send(client, signal.header("Idempotency-Key", &format!("{id}/{place}")))
                        .await?
                        .ok();
                }
                ("waiting_for_approval", _) => {
                    let yes = json!({"target_id": wait["escalation_id"], "status": "accepted"});
                    send(client, call("CONFIRM", "/", yes)).await?.ok();
                }
                ("blocked", _) => {
                    let reason = run["blocked_reason"].as_str().unwrap();
                    if reason.contains("three crashes") {
                        self.tally.blocked_by_crashes += 1;
                    } else if !std::mem::replace(&mut talk.is_outdated, true) {
                        assert!(talk.is_fragile && reason.contains("renamed"), "{run}");
                        self.tally.blocked_by_code += 1;
                        return Some(());
                    }
                    send(client, call("REINSTATE", "/", about)).await?.ok();
                }
                ("queued" | "running" | "waiting", _) => {
                    tokio::time::sleep(Duration::from_millis(10)).await
                }
                _ => panic!("{run}"),
            }
        };
        self.check(&serde_json::from_value::<Vec<u64>>(answers).unwrap(), model);
        Some(())
    }

    /// A step starts only once those before it are stored. So if no stored step ran again, each was
    /// last asked before the next began, and every attempt at the next was given that one's answer.
    fn check(&mut self, answers: &[u64], model: &StandIn) {
        let talk = self.open.take().unwrap();
        assert_eq!(answers.len(), 1 + 2 * talk.waits.len());
        let asked = |place: usize| model.asked(&format!("{}/{place}", talk.name));
        for (place, answer) in answers.iter().enumerate() {
            let attempts = asked(place);
            let earlier = if place == 0 { 0 } else { answers[(place - 1) / 2 * 2] };
            let next =
                asked(place.div_ceil(2) * 2 + 1).first().map_or(u64::MAX, |first| first.answer);
            let is_right = attempts.iter().any(|attempt| attempt.answer == *answer)
                && attempts
                    .iter()
                    .all(|attempt| attempt.key == attempts[0].key && attempt.answer < next)
                && attempts[0].key.ends_with(&format!("/{earlier}"));
            assert!(is_right, "step {place} of {}: {answers:?} {attempts:?}", talk.name);
        }
        self.tally.runs += 1;
        self.tally.steps += answers.len() as u64;
        self.tally.letters += talk.waits.len() as u64;
        self.tally.in_state += answers.iter().skip(1).step_by(2).sum::<u64>();
        self.tally.in_bank += answers.iter().skip(2).step_by(2).sum::<u64>();
    }
}

/// `None` if no answer came.
async fn send(client: &Client, request: Call) -> Option<Reply> {
    match client.send(&request).await {
        Ok(reply) => Some(reply),
        Err(Error::Unreachable(..) | Error::Interrupted(_)) => None,
        Err(other) => panic!("{other}"),
    }
}
