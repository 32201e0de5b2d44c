//! Agents as text for people.

use agtp_model::ScopeSet;
use agtp_server::{AgentSummary, ReminderSummary};
use indicatif::HumanBytes;
use serde_json::Value;

use crate::output::table;

pub(super) fn list(agents: &[AgentSummary]) -> Vec<String> {
    let heading = ["NAME", "STATUS", "ACTOR", "KIND", "REMINDERS", "ID"].map(String::from);
    let row = |agent: &AgentSummary| {
        let reminders = agent.reminders.unwrap_or(0).to_string();
        [
            agent.name.to_string(),
            agent.status.to_string(),
            actor(agent),
            kind(agent),
            reminders,
            agent.agent_id.to_string(),
        ]
    };
    table([heading].into_iter().chain(agents.iter().map(row)))
}

pub(super) fn one(
    agent: &AgentSummary,
    endpoints: &[Value],
    reminders: &[ReminderSummary],
) -> Vec<String> {
    let trust = &agent.trust;
    let warning =
        trust.trust_warning.as_ref().map(|warning| format!(" ({warning})")).unwrap_or_default();
    let facts = [
        ("name", agent.name.to_string()),
        ("id", agent.agent_id.to_string()),
        ("status", format!("{}, {}", agent.status, actor(agent))),
        ("description", agent.skills_summary.clone()),
        ("owner", agent.owner_id.clone()),
        (
            "trust",
            format!("tier {}, {}{warning}", u8::from(trust.trust_tier), trust.verification_path),
        ),
        ("kind", kind(agent)),
        ("state", HumanBytes(agent.state_bytes.unwrap_or(0)).to_string()),
        (
            "scope",
            agent
                .scope
                .as_ref()
                .filter(|scope| !scope.is_empty())
                .map_or("-".into(), ScopeSet::to_string),
        ),
    ];
    let if_any = [
        agent.tenant.as_ref().map(|tenant| ("tenant", tenant.to_string())),
        agent.admin.then(|| ("role", "administrator".to_owned())),
        agent
            .callers
            .as_ref()
            .filter(|callers| !callers.is_empty())
            .map(|callers| ("callers", callers.join(", "))),
    ];
    let endpoints = endpoints.iter().map(|each| ("endpoint", endpoint(each)));
    let reminders = reminders.iter().map(|each| ("reminder", reminder(each)));
    table(
        facts
            .into_iter()
            .chain(if_any.into_iter().flatten())
            .chain(endpoints)
            .chain(reminders)
            .map(|(label, value)| [label.to_owned(), value]),
    )
}

fn actor(agent: &AgentSummary) -> String {
    match (agent.parked, agent.awake) {
        (Some(true), _) => "parked",
        (_, Some(true)) => "awake",
        _ => "asleep",
    }
    .to_owned()
}

fn kind(agent: &AgentSummary) -> String {
    match &agent.kind {
        Some(kind) => kind.clone(),
        None if agent.admin => "(administrator)".to_owned(),
        None if agent.tenant.as_ref() == Some(&agent.name) => "(tenant)".to_owned(),
        None => "-".to_owned(),
    }
}

fn endpoint(endpoint: &Value) -> String {
    let [method, path] =
        ["method", "path"].map(|field| endpoint[field].as_str().unwrap_or_default());
    let scopes: Vec<_> = endpoint["required_scopes"]
        .as_array()
        .into_iter()
        .flatten()
        .filter_map(Value::as_str)
        .collect();
    let needs =
        if scopes.is_empty() { String::new() } else { format!("  (needs {})", scopes.join(", ")) };
    format!("{method} {path}{needs}")
}

fn reminder(
    ReminderSummary { name, method, path, due, every_seconds, failures, held, .. }: &ReminderSummary,
) -> String {
    let every =
        every_seconds.map(|seconds| format!(", then every {seconds} s")).unwrap_or_default();
    let failed = if *failures > 0 { format!(" (failed {failures} times)") } else { String::new() };
    let held = if *held { " (held: the log or `escalation list` says why)" } else { "" };
    format!("{name}: {method} {path} at {due}{every}{failed}{held}")
}
