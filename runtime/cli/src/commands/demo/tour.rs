//! The tour's steps. Each prints what it got, and the tour fails if that is not what it expected.

use std::collections::HashSet;

use agtp_agent::Library;
use agtp_client::{Call, Verdict};
use agtp_model::AuditId;
use agtp_server::{Deployment, NewAgent};
use serde_json::{Value, json};

use super::child::ChildHost;
use crate::{commands::agent, connect, output::Output, stop::Stop};

const NOTE: &str = "/agents/notes/notes/greeting";

pub(super) struct Tour {
    deployment: Deployment,
    output: Output,
    chapters: u32,
    /// The `Task-ID` of the calls that follow.
    task: Option<&'static str>,
    receipts: HashSet<AuditId>,
}

impl Tour {
    pub(super) fn new(deployment: Deployment, output: Output) -> Self {
        Self { deployment, output, chapters: 0, task: None, receipts: HashSet::new() }
    }

    pub(super) async fn run(mut self, library: &Library) -> Result<ChildHost, Stop> {
        self.chapter("An operator creates agents and starts a host");
        self.create("notes", Some("memory"), "", library).await?;
        self.create("echo", Some("echo"), "", library).await?;
        self.create("writer", None, "knowledge:query, knowledge:write", library).await?;
        self.create("reader", None, "knowledge:query", library).await?;
        let host = self.start()?;

        self.chapter("Anyone can discover what it offers");
        let endpoints =
            self.call("anonymous", "DISCOVER", "/agents/notes/methods", None, 200).await?;
        for endpoint in endpoints.as_array().into_iter().flatten() {
            let [method, path, description] = ["method", "path", "description"]
                .map(|field| endpoint[field].as_str().unwrap_or_default());
            self.say(endpoint, format!("    {method:6} {path}  {description}"));
        }

        self.chapter("One agent writes a note to another, and a third reads it");
        let note = json!({"value": "Hello from writer"});
        self.call("writer", "SET", NOTE, Some(&note), 200).await?;
        self.read_back(&note).await?;

        self.chapter("Scope is enforced before any handler runs");
        self.call("reader", "SET", NOTE, Some(&json!({"value": "overwritten"})), 455).await?;

        self.chapter("Only its registrar can suspend an agent, or reinstate it");
        let why = json!({"reason": "demonstration"});
        self.call("writer", "DEACTIVATE", "/agents/notes", Some(&why), 401).await?;
        self.call("registrar", "DEACTIVATE", "/agents/notes", Some(&why), 200).await?;
        self.call("reader", "FETCH", NOTE, None, 503).await?;
        self.call("registrar", "REINSTATE", "/agents/notes", Some(&why), 200).await?;

        self.chapter("An agent that is unsure escalates, and its task is paused");
        self.task = Some("tidy-up");
        let doubt = json!({"task_id": self.task, "reason": "ambiguous_instruction", "context": "May I remove the greeting?"});
        let escalation = self.call("writer", "ESCALATE", "/", Some(&doubt), 202).await?;
        self.call("writer", "REMOVE", NOTE, None, 409).await?;
        self.task = None;

        self.chapter("The host is killed, and nothing is lost");
        self.say(&json!({"killed": host.id()}), format!("  kill -9 {}", host.id()));
        drop(host);
        let host = self.start()?;
        self.read_back(&note).await?;

        self.chapter(
            "The escalation is still waiting. The operator approves it, and the task goes on",
        );
        let approval = json!({"target_id": escalation["escalation_id"], "status": "accepted"});
        self.call("writer", "CONFIRM", "/", Some(&approval), 403).await?;
        self.call("operator", "CONFIRM", "/", Some(&approval), 200).await?;
        self.task = Some("tidy-up");
        self.call("writer", "REMOVE", NOTE, None, 200).await?;
        self.task = None;
        self.call("writer", "SET", NOTE, Some(&note), 200).await?;

        self.chapter("An agent proposes an endpoint that nobody declared, and uses the contract");
        let semantic = json!({"intent": "Recall a note.", "actor": "agent", "outcome": "The caller has it.", "capability": "retrieval",
            "confidence": 1, "impact": "informational", "is_idempotent": true});
        let [input, output] = ["key", "value"].map(|field| json!({"type": "object", "required": [field], "properties": {field: {"type": "string"}}}));
        let endpoint = json!({"method": "RETRIEVE", "path": "/memories/{key}", "semantic": semantic, "input_schema": input, "output_schema": output});
        self.call("reader", "PROPOSE", "/", Some(&json!({"endpoint": endpoint})), 263).await?;
        let recalled = self.call("reader", "RETRIEVE", "/memories/greeting", None, 200).await?;
        expect(recalled == note, "the contract gave another note")?;
        self.call("writer", "RETRIEVE", "/memories/greeting", None, 404).await?;

        self.chapter(
            "An auditor reads every chain through INSPECT, and verifies it with the public key",
        );
        self.audit().await?;
        Ok(host)
    }

    async fn create(
        &self,
        name: &str,
        kind: Option<&str>,
        scope: &str,
        library: &Library,
    ) -> Result<(), Stop> {
        let mut new = NewAgent::named(name.parse()?);
        new.kind = kind.map(String::from);
        new.scope = scope.parse()?;
        let id = agent::create(&self.deployment, &new, library).await?.profile.id;
        let role =
            kind.map_or(format!("may claim {scope}"), |kind| format!("serves the kind {kind}"));
        self.say(
            &json!({"created": name, "agent_id": id}),
            format!("  {name:6}  {id:.16}…  {role}"),
        );
        Ok(())
    }

    fn start(&self) -> Result<ChildHost, Stop> {
        let host = ChildHost::start(&self.deployment)?;
        self.say(
            &json!({"started": host.id(), "uri": host.uri()}),
            format!("  process {} serves {}", host.id(), host.uri()),
        );
        Ok(host)
    }

    async fn read_back(&mut self, note: &Value) -> Result<(), Stop> {
        let read = self.call("reader", "FETCH", NOTE, None, 200).await?;
        expect(read == *note, "the note came back changed")
    }

    async fn call(
        &mut self,
        caller: &str,
        method: &str,
        path: &str,
        body: Option<&Value>,
        expected: u16,
    ) -> Result<Value, Stop> {
        let call = Call::new(method, path.parse()?);
        let call = body.map_or(call.clone(), |body| call.json(body));
        let call =
            self.task.iter().fold(call, |call, task| call.header(agtp_wire::header::TASK_ID, task));
        let reply = connect::local(&self.deployment, caller)?.send(&call).await?;
        let status = reply.response().status;
        let audit_id = reply.record().audit_id();
        let got = reply.json()?;
        self.receipts.insert(audit_id);
        let gist = match (reply.failure(), got["event_type"].as_str(), got.as_array()) {
            (Some(failure), ..) => failure.to_string(),
            (_, Some(event), _) => format!("{status} {event}"),
            (.., Some(list)) => format!("{status} {} endpoints", list.len()),
            _ if got["steps"].is_array() => format!(
                "{status} a contract for {} {}, built from {}",
                got["method"], got["path"], got["steps"]
            ),
            _ if got["attestation"].is_string() => {
                format!("{status} {}, with a signed attestation", got["status"])
            }
            _ if got["routed_to"].is_string() => {
                format!("{status} {}, routed to {}", got["status"], got["routed_to"])
            }
            _ => format!("{status} {got}"),
        };
        let step = json!({"caller": caller, "method": method, "path": path, "status": status, "body": got, "audit_id": audit_id});
        let sent = body
            .map(|body| {
                if method == "PROPOSE" {
                    " {\"endpoint\":…}".to_owned()
                } else {
                    format!(" {body}")
                }
            })
            .unwrap_or_default();
        self.output.result(&step, || {
            vec![
                format!("  {caller}: {method} {path}{sent}"),
                format!("    receipt {audit_id:.8}…  {gist}"),
            ]
        });
        expect(status == expected, &format!("{method} {path} should have got {expected}"))?;
        Ok(got)
    }

    async fn audit(&mut self) -> Result<(), Stop> {
        let auditor = connect::local(&self.deployment, "operator")?;
        let root = "/".parse()?;
        let given = self.receipts.len();
        // Whatever the host answers itself, its receipt names the host's own agent.
        let own = auditor.send(&Call::new("DESCRIBE", "/".parse()?)).await?.record().agent_id;
        let hosted = connect::ask(&auditor, "DISCOVER", "/agents", &json!({})).await?;
        let hosted: Vec<agtp_server::AgentSummary> = connect::read_answer(hosted)?;
        let hosted = hosted.into_iter().map(|agent| (agent.name.to_string(), agent.agent_id));
        for (name, id) in [("host".to_owned(), own)].into_iter().chain(hosted) {
            let report = auditor
                .verify_chains(&root, id, |audit_id, _| _ = self.receipts.remove(&audit_id))
                .await?;
            let verdict = if let Verdict::Broken(fault) = &report.verdict {
                format!("broken: {fault}")
            } else {
                "intact".to_owned()
            };
            let step = json!({"chain": name, "records": report.records, "events": report.events, "verdict": verdict});
            self.say(
                &step,
                format!(
                    "  {name:8}  records: {:<2}  lifecycle events: {}  {verdict}",
                    report.records, report.events
                ),
            );
            expect(report.verdict == Verdict::Intact, "a chain is broken")?;
        }
        let found = given - self.receipts.len();
        self.say(
            &json!({"receipts": given, "found": found}),
            format!("  {found} of the {given} receipts above are on these chains"),
        );
        expect(found == given, "a receipt is on no chain")
    }

    fn chapter(&mut self, title: &str) {
        self.chapters += 1;
        let gap = (self.chapters > 1).then(String::new);
        self.output.result(&json!({"chapter": title}), || {
            gap.into_iter().chain([format!("{}. {title}", self.chapters)]).collect()
        });
    }

    fn say(&self, json: &Value, line: String) {
        self.output.result(json, || vec![line]);
    }
}

fn expect(holds: bool, otherwise: &str) -> Result<(), Stop> {
    if holds { Ok(()) } else { Err(Stop::Failed(format!("the tour went wrong: {otherwise}"))) }
}
