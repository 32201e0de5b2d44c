//! DESCRIBE: an agent's Capability Document.

use std::sync::Arc;

use agtp_agent::{Kind, hosting::Binding};
use agtp_core::{
    directory::Agent,
    failures::invalid,
    files::whole_path,
    request::{Method, MethodCall, Reply},
    setup::{HOST_OR_AGENT, MethodSpec, StepRule},
};
use agtp_model::{Failure, quote};
use agtp_wire::{body::Document, header};
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::{Value, json};

use super::Discovery;
use crate::identity::DocumentSubject;

/// Those that the base draft names. Any other is counted too, if a handler reports it.
const BUDGET_UNITS: [&str; 4] = ["tokens", "compute-seconds", "financial", "ttl"];
/// Each domain that can be asked for, with the fields that answer it.
const DOMAINS: [(&str, &[&str]); 6] = [
    ("methods", &["methods", "endpoints"]),
    ("modalities", &["modalities"]),
    ("tools", &["tools"]),
    ("version", &["version"]),
    ("budget", &["budget_units_accepted"]),
    ("zones", &["zones_accepted"]),
];

#[derive(Deserialize, JsonSchema)]
struct Input {
    /// Any of methods, modalities, tools, version, budget and zones; by default all.
    capability_domains: Option<Domains>,
    /// The lowest version that the caller accepts, such as 1.2.
    version_min: Option<String>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(untagged)]
enum Domains {
    CommaSeparated(String),
    List(Vec<String>),
}

/// DESCRIBE: returns an agent's Capability Document.
pub(crate) fn describe_method() -> Method<Arc<Discovery>> {
    let spec =
        MethodSpec::new("DESCRIBE", HOST_OR_AGENT, "Returns an agent's Capability Document.");
    Method::new(MethodSpec { step: StepRule::Reads, ..spec }, Discovery::describe)
}

impl Discovery {
    async fn describe(
        self: &Arc<Self>,
        input: Input,
        call: MethodCall<'_>,
    ) -> Result<Reply, Failure> {
        let agent = call.target_or_host(&self.shard.view())?;
        let accept = call.incoming.header(header::ACCEPT).unwrap_or_default();
        let wants_identity = accept.to_ascii_lowercase().contains("application/vnd.agtp.identity+");
        let kept = || self.descriptions.get(&agent, self.shard.clock().now());
        if let Some(document) = (!wants_identity && input.is_empty()).then(kept).flatten() {
            return Ok(Reply::shared(document));
        }
        let format = call.incoming.format;
        let reply = move |this: &Self| match wants_identity {
            true => {
                Ok(Reply::document(&this.identity.document(&agent)?, Document::Identity, format))
            }
            false => this.capabilities(&agent, input),
        };
        self.node.run_blocking(call.caller.is_proven, self, reply).await
    }

    fn capabilities(&self, agent: &Arc<Agent>, input: Input) -> Result<Reply, Failure> {
        let now = self.shard.clock().now();
        let stated = self.identity.stated(agent)?;
        let version = stated.document().get("version").and_then(Value::as_str).unwrap_or("1.0");
        let endpoints = agent
            .kind
            .iter()
            .flat_map(|kind| describe_endpoints(agent.profile.name.as_str(), kind));
        let tools = agent
            .kind
            .iter()
            .flat_map(|kind| kind.public())
            .filter(|binding| binding.contract.is_an_mcp_tool());
        let subject = DocumentSubject::of(agent, now);
        let mut all = json!({
            "methods": subject.methods(self.shard.setup().builtins),
            "endpoints": endpoints.collect::<Vec<_>>(),
            "modalities": ["text"],
            "tools": Vec::from_iter(tools.map(|binding| &binding.contract.action)),
            "version": version,
            "budget_units_accepted": BUDGET_UNITS,
            "zones_accepted": agent.profile.governance_zone.as_slice(),
        });
        let mut document = json!({
            "agent_id": agent.id(),
            "trust_score": subject.score(&stated, &self.shard.setup()).unwrap_or_else(|| json!(stated.document()))["trust_score"],
        });
        for field in input.fields()? {
            document[field] = all[field].take();
        }
        if let Some(wanted) = &input.version_min {
            let wanted = numbers(wanted)
                .ok_or_else(|| invalid("version_min is not a version; write it like 1.2"))?;
            document["version_min_satisfied"] =
                numbers(version).is_some_and(|version| version >= wanted).into();
        }
        let document = Arc::new(document);
        // A package is checked before each answer.
        if input.is_empty() && !stated.document().contains_key("package_integrity_hash") {
            self.descriptions.keep(agent, now, &document);
        }
        Ok(Reply::shared(document))
    }
}

/// An agent's endpoints with their input schemas, so that a caller can use them as tools.
pub fn describe_endpoints<'a>(agent: &'a str, kind: &'a Kind) -> impl Iterator<Item = Value> + 'a {
    kind.public().map(move |Binding { contract, .. }| {
        json!({
            "method": contract.method,
            "path": whole_path(agent, contract.path.as_str()),
            "action": contract.action,
            "description": contract.description,
            "impact": contract.semantic.impact,
            "required_scopes": contract.required_scopes,
            "input_schema": contract.input_schema,
        })
    })
}

impl Input {
    fn is_empty(&self) -> bool {
        self.capability_domains.is_none() && self.version_min.is_none()
    }

    fn fields(&self) -> Result<Vec<&'static str>, Failure> {
        let known = DOMAINS.map(|(name, _)| name);
        let asked = match &self.capability_domains {
            Some(Domains::CommaSeparated(text)) => text.split(',').map(str::trim).collect(),
            Some(Domains::List(names)) => names.iter().map(String::as_str).collect(),
            None => known.to_vec(),
        };
        if let Some(unknown) = asked.iter().find(|name| !known.contains(name)) {
            return Err(invalid(format!(
                "capability_domains has no {}; use {}",
                quote(unknown),
                known.join(", ")
            )));
        }
        Ok(DOMAINS
            .iter()
            .filter(|(name, _)| asked.contains(name))
            .flat_map(|(_, fields)| *fields)
            .copied()
            .collect())
    }
}

/// Without trailing zeros, so that 1.2 and 1.2.0 compare equal.
fn numbers(version: &str) -> Option<Vec<u64>> {
    let mut numbers =
        version.split('.').map(|part| part.parse().ok()).collect::<Option<Vec<_>>>()?;
    while numbers.pop_if(|last| *last == 0).is_some() {}
    Some(numbers)
}
