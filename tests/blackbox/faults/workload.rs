//! Callers that write, move money, notify, revoke and compact, and know what the host must then hold.

use std::{cell::Cell, collections::HashSet, time::Duration};

use agtp_client::{Call, Client, Reply};
use agtp_model::{AuditId, SecretKey};
use futures_util::future::join_all;
use rand::{RngExt, SeedableRng, rngs::SmallRng};
use serde_json::{Value, json};

use super::auditor::Auditor;
use crate::{harness::*, recipes::compose};

const CALLERS: usize = 8;

pub(super) struct Workload {
    callers: Vec<Caller>,
    auditor: Auditor,
    pub(super) acknowledged: u64,
    approved: u64,
}

struct Caller {
    name: String,
    dice: SmallRng,
    deeds: u64,
    /// What it has asked for, with no answer yet.
    in_doubt: Option<Deed>,
    receipts: HashSet<AuditId>,
    note: Option<Value>,
    moved: i64,
    notified: u64,
    /// Its newest agent, unless that is revoked.
    ward: Option<String>,
    revoked: Vec<String>,
    /// How many of those have been called since.
    rechecked: usize,
}

#[derive(Clone, Debug)]
enum Deed {
    Write(usize),
    Transfer { amount: i64, fails: bool },
    Notify,
    Register(String, Value),
    Revoke(String),
    Compact,
}

pub(super) fn site(config: &str) -> Site {
    let site = probe_site(&format!("{config}[templates.ward]\nkind = 'echo'\nquota = 1000000"));
    for (name, kind) in [("probe", "probe"), ("east", "bank"), ("west", "bank")] {
        site.agent(name, &["--kind", kind]);
    }
    let post = |bank: &str, amount: &str, back: &str| {
        let posting = |amount| json!({"method": "INSERT", "path": format!("/agents/{bank}/postings"), "input": {"amount": format!("$input.value.{amount}")}});
        with(posting(amount), json!({"undo": posting(back)}))
    };
    let last = json!({"method": "QUERY", "path": TALLIES, "input": {"then": "$input.value.then"}});
    compose(
        &site,
        json!([{"name": "payments", "steps": [post("east", "debit", "credit"), post("west", "credit", "debit"), last]}]),
    );
    site
}

impl Workload {
    pub(super) fn new(dice: &mut SmallRng) -> Self {
        let caller = |number| Caller {
            name: format!("c{number}"),
            dice: SmallRng::from_rng(dice),
            deeds: 0,
            in_doubt: None,
            receipts: HashSet::new(),
            note: None,
            moved: 0,
            notified: 0,
            ward: None,
            revoked: Vec::new(),
            rechecked: 0,
        };
        Self {
            callers: (0..CALLERS).map(caller).collect(),
            auditor: Auditor::default(),
            acknowledged: 0,
            approved: 0,
        }
    }

    /// Works until the host has gone, or `left` has been counted down to 0.
    pub(super) async fn run(&mut self, clients: &[Client; 2], left: &Cell<u64>) {
        join_all(self.callers.iter_mut().map(async |caller| {
            while left.get() > 0 && caller.act(clients).await.is_some() {
                left.set(left.get().saturating_sub(1));
            }
        }))
        .await;
    }

    pub(super) fn clients(stage: &Stage) -> [Client; 2] {
        [stage.client("operator+cert"), stage.client("registrar")]
    }

    /// All that was acknowledged is there. What was in doubt is asked for again, and has then happened once.
    pub(super) async fn check(&mut self, stage: &Stage) {
        let clients = Self::clients(stage);
        // Kills in a row may have set a run aside, though it was not to blame.
        let mut approved = 0;
        let approve = async {
            loop {
                let list = clients[0].send(&call("QUERY", "/escalations", Value::Null)).await;
                for waiting in list.unwrap().ok()["escalations"].as_array().unwrap() {
                    let yes = json!({"target_id": waiting["escalation_id"], "status": "accepted"});
                    clients[0].send(&call("CONFIRM", "/", yes)).await.unwrap().ok();
                    approved += 1;
                }
                tokio::time::sleep(Duration::from_millis(50)).await;
            }
        };
        tokio::select! {
            () = approve => {}
            () = self.check_with(stage, &clients) => {}
        }
        self.approved += approved;
    }

    async fn check_with(&mut self, stage: &Stage, clients: &[Client; 2]) {
        let ask = async |method, path: &str| {
            clients[0].send(&call(method, path, Value::Null)).await.unwrap()
        };
        join_all(self.callers.iter_mut().map(async |caller| {
            let (found, sent) = (
                ask("FETCH", &caller.note_path()).await.body().get("value").cloned(),
                caller.note_in_doubt(),
            );
            assert!(
                found == caller.note || (sent.is_some() && found == sent),
                "the note of {} is not its last",
                caller.name
            );
            for name in &caller.revoked[caller.rechecked..] {
                assert_eq!(
                    ask("QUERY", &format!("/agents/{name}/echoes?text=a")).await.gist(),
                    "410 agent-retired"
                );
            }
            caller.rechecked = caller.revoked.len();
            until(async || {
                if caller.in_doubt.is_some() {
                    caller.act(clients).await.expect("the host is up");
                }
                caller.in_doubt.is_none()
            })
            .await;
        }))
        .await;

        let mut retired = HashSet::new();
        let note = |page: Value| {
            let agents =
                page.as_array().unwrap().iter().filter(|agent| agent["status"] == "retired");
            retired.extend(agents.map(|agent| agent["name"].as_str().unwrap().to_owned()));
            Ok(true)
        };
        clients[0].pages(&call("DISCOVER", "/agents", Value::Null), note).await.unwrap();
        assert!(
            retired == self.callers.iter().flat_map(|caller| caller.revoked.clone()).collect(),
            "what was revoked has come back"
        );

        let moved: i64 = self.callers.iter().map(|caller| caller.moved).sum();
        for (bank, balance) in [("east", -moved), ("west", moved)] {
            assert_eq!(
                ask("QUERY", &format!("/agents/{bank}/postings")).await.ok(),
                balance,
                "the money of {bank}"
            );
        }
        let notified: u64 = self.callers.iter().map(|caller| caller.notified).sum();
        until(async || {
            ask("QUERY", "/agents/west/letters").await.ok().as_u64().unwrap() >= notified
        })
        .await;
        assert_eq!(
            ask("QUERY", "/agents/west/letters").await.ok(),
            notified,
            "a notification came twice"
        );

        let receipts: HashSet<_> =
            self.callers.iter_mut().flat_map(|caller| caller.receipts.drain()).collect();
        self.acknowledged += receipts.len() as u64;
        self.auditor.catch_up(stage, receipts).await;
    }

    /// The same, with the whole log read again, and a call to every agent that was ever revoked.
    pub(super) async fn check_everything(&mut self, stage: &Stage) -> String {
        self.callers.iter_mut().for_each(|caller| caller.rechecked = 0);
        self.check(stage).await;
        assert_eq!(stage.verify(&["--whole"])["verdict"], "intact");
        let revoked: usize = self.callers.iter().map(|caller| caller.revoked.len()).sum();
        format!(
            "{} acknowledged requests, {} entries, {} set aside, {revoked} revocations",
            self.acknowledged, self.auditor.size, self.approved
        )
    }
}

impl Caller {
    /// `None` if no answer came.
    async fn act(&mut self, [operator, registrar]: &[Client; 2]) -> Option<()> {
        let deed = self.in_doubt.take().unwrap_or_else(|| self.choose());
        self.in_doubt = Some(deed.clone());
        let client =
            if matches!(deed, Deed::Revoke(_) | Deed::Compact) { registrar } else { operator };
        let reply = match client.send(&self.call_for(&deed)).await {
            Ok(reply) => reply,
            Err(agtp_client::Error::Unreachable(..) | agtp_client::Error::Interrupted(_)) => {
                return None;
            }
            Err(other) => panic!("{deed:?}: {other}"),
        };
        // A run that is set aside stays in doubt until the operator has let it go on.
        if reply.gist() != "202" {
            self.note_down(deed, &reply);
        }
        Some(())
    }

    fn choose(&mut self) -> Deed {
        self.deeds += 1;
        match (self.dice.random_range(0..41), &self.ward) {
            // Large enough to turn the journal often.
            (0..4, _) => Deed::Write(self.dice.random_range(0..200_000)),
            (4..18, _) => Deed::Write(10),
            (18..30, _) => Deed::Transfer {
                amount: self.dice.random_range(1..1000),
                fails: self.dice.random_bool(0.3),
            },
            (30..38, _) => Deed::Notify,
            (40, _) => Deed::Compact,
            (_, None) => Deed::Register(
                format!("{}-{}", self.name, self.deeds),
                json!(SecretKey::generate().public_key()),
            ),
            (_, Some(name)) => Deed::Revoke(name.clone()),
        }
    }

    fn call_for(&self, deed: &Deed) -> Call {
        let once =
            |call: Call| call.header("Idempotency-Key", &format!("{}-{}", self.name, self.deeds));
        match deed {
            Deed::Write(_) => {
                call("SET", &self.note_path(), json!({"value": self.note_in_doubt()}))
            }
            Deed::Transfer { amount, fails } => once(call(
                "SUBMIT",
                "/payments",
                json!({"value": {"debit": -amount, "credit": amount, "then": fails.then_some("refuse")}}),
            )),
            Deed::Notify => once(call(
                "NOTIFY",
                "/agents/west",
                json!({"content": {}, "delivery_guarantee": "exactly_once"}),
            )),
            Deed::Register(name, key) => call(
                "REGISTER",
                "/agents",
                json!({"template": "ward", "name": name, "public_key": key}),
            ),
            Deed::Revoke(name) => {
                call("REVOKE", &format!("/agents/{name}"), json!({"reason": "done"}))
            }
            Deed::Compact => call("OPTIMIZE", "/store", Value::Null),
        }
    }

    fn note_down(&mut self, deed: Deed, reply: &Reply) {
        let fails = matches!(deed, Deed::Transfer { fails: true, .. });
        assert_eq!(
            reply.gist(),
            if fails { "422 composition_failed" } else { "200" },
            "{deed:?}: {}",
            reply.body()
        );
        match deed {
            Deed::Write(_) => self.note = self.note_in_doubt(),
            Deed::Transfer { amount, .. } => self.moved += if fails { 0 } else { amount },
            Deed::Notify => self.notified += 1,
            Deed::Register(name, _) => self.ward = Some(name),
            Deed::Revoke(_) => self.revoked.extend(self.ward.take()),
            Deed::Compact => {}
        }
        self.receipts.insert(reply.record().audit_id());
        self.in_doubt = None;
    }

    fn note_path(&self) -> String {
        format!("{NOTE}-{}", self.name)
    }

    fn note_in_doubt(&self) -> Option<Value> {
        let Some(Deed::Write(length)) = self.in_doubt else { return None };
        Some(json!([self.deeds, "x".repeat(length)]))
    }
}
