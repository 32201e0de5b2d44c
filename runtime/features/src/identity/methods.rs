//! DISCOVER of one agent.

use std::sync::Arc;

use agtp_core::{
    directory::Agent,
    request::{Border, Method, MethodCall, NoInput, Reply, Viewer},
    rows::record_stream,
    setup::{MethodSpec, StepRule},
    shard::entry_payload,
};
use agtp_model::{AgentId, AgentName, Failure, Status, Timestamp};
use agtp_wire::{
    Request,
    body::{Document, Format, query_pairs},
    log::Facts,
    signed::sign_document,
};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::json;

use super::{Identity, parse};

#[derive(Deserialize, JsonSchema)]
struct Input {
    format: Option<DocumentFormat>,
}

#[derive(Clone, Copy, Default, PartialEq, Eq, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
#[schemars(rename = "View")]
enum DocumentFormat {
    #[default]
    Manifest,
    Json,
    Certificate,
    Status,
    #[cfg(feature = "a2a")]
    #[serde(rename = "agent-card")]
    AgentCard,
}

#[derive(Deserialize, JsonSchema)]
struct GenesisInput {
    /// Whose Genesis; by default the caller's, or else the host's own.
    #[schemars(with = "Option<String>")]
    agent_id: Option<AgentId>,
}

/// The signed answer to `DISCOVER /agents/{agent}/status`.
#[derive(Serialize)]
struct StatusDocument<'a> {
    document_type: &'static str,
    canonical_id: AgentId,
    agent_label: &'a AgentName,
    org_domain: Option<&'a str>,
    lifecycle_state: &'static str,
    status: Status,
    parked: bool,
    status_since: Timestamp,
    successor_agent_id: Option<AgentId>,
    last_action_method: Option<String>,
    last_action_timestamp: Option<Timestamp>,
    generated_at: Timestamp,
}

/// DISCOVER: returns an agent's Genesis.
pub(crate) fn genesis_method() -> Method<Arc<Identity>> {
    let spec = MethodSpec::new(
        "DISCOVER",
        &["/genesis", "/agents/{agent}/genesis"],
        "Returns an agent's Genesis.",
    );
    Method::new(MethodSpec { works_out_of_service: |_| true, ..spec }, Identity::answer_genesis)
}

/// DISCOVER: returns an agent's Identity Document.
pub(crate) fn document_method() -> Method<Arc<Identity>> {
    let spec =
        MethodSpec::new("DISCOVER", &["/agents/{agent}"], "Returns an agent's Identity Document.");
    Method::new(
        MethodSpec { works_out_of_service: asks_for_status, step: StepRule::Reads, ..spec },
        Identity::answer_document,
    )
}

/// DISCOVER: returns an agent's status.
pub(crate) fn status_method() -> Method<Arc<Identity>> {
    let spec =
        MethodSpec::new("DISCOVER", &["/agents/{agent}/status"], "Returns an agent's status.");
    Method::new(MethodSpec { works_out_of_service: |_| true, ..spec }, Identity::answer_status)
}

fn asks_for_status(request: &Request) -> bool {
    let formats = query_pairs(request.query()).flatten().filter(|(name, _)| name == "format");
    formats.last().is_some_and(|(_, format)| format == "status")
}

impl Identity {
    async fn answer_genesis(
        self: &Arc<Self>,
        input: GenesisInput,
        mut call: MethodCall<'_>,
    ) -> Result<Reply, Failure> {
        let unaddressed =
            call.target.is_none().then(|| call.caller.named.unwrap_or(self.shard.host_id()));
        let view = self.shard.view();
        let agent = call.subject(&view, input.agent_id.or(unaddressed))?;
        let border = Border::of(&view, &call.caller, call.incoming.source)?;
        if agent.tenant_id.is_some() && Some(agent.id()) != call.caller.named {
            border.check(&agent, &call.setup)?;
        }
        self.genesis_reply(&agent, call.incoming.format)
    }

    async fn answer_status(
        self: &Arc<Self>,
        _: NoInput,
        call: MethodCall<'_>,
    ) -> Result<Reply, Failure> {
        self.answer_document(Input { format: Some(DocumentFormat::Status) }, call).await
    }

    async fn answer_document(
        self: &Arc<Self>,
        input: Input,
        mut call: MethodCall<'_>,
    ) -> Result<Reply, Failure> {
        let agent = call.subject(&self.shard.view(), None)?;
        let may_inspect =
            Viewer::admit(&call).and_then(|viewer| viewer.require_records_of(agent.id())).is_ok();
        let format = call.incoming.format;
        let reply = move |this: &Self| match (input.format.unwrap_or_default(), format) {
            (DocumentFormat::Status, _) => this.status_reply(&agent, may_inspect, format),
            (DocumentFormat::Certificate, _) => this.genesis_reply(&agent, format),
            #[cfg(feature = "a2a")]
            (DocumentFormat::AgentCard, _) => {
                Ok(Reply::document(&this.agent_card(&agent)?, Document::Plain, format))
            }
            (DocumentFormat::Manifest, Format::Json) => {
                let indented = format!("{:#}\n", this.document(&agent)?);
                Ok(Reply::encoded(indented.into(), Document::Identity, format))
            }
            _ => Ok(Reply::document(&this.document(&agent)?, Document::Identity, format)),
        };
        self.node.run_blocking(call.caller.is_proven, self, reply).await
    }

    /// As JSON it is the canonical bytes that were loaded.
    fn genesis_reply(&self, agent: &Agent, format: Format) -> Result<Reply, Failure> {
        let canonical = self.stored(agent)?.genesis;
        Ok(match format {
            Format::Json => Reply::encoded(canonical.into(), Document::Plain, format),
            _ => Reply::document(&parse(&canonical)?, Document::Plain, format),
        })
    }

    /// The last action comes from a record, so it is told only to a caller that may read that.
    fn status_reply(
        &self,
        agent: &Agent,
        may_inspect: bool,
        format: Format,
    ) -> Result<Reply, Failure> {
        let Agent { profile, standing, .. } = agent;
        let stream = record_stream(agent.id());
        let last: Option<Facts> = match self.shard.log().length(stream)? {
            newest @ 1.. if may_inspect => {
                entry_payload(&self.shard.log().entry(stream, newest)?.1).ok()
            }
            _ => None,
        };
        let setup = self.shard.setup();
        let document = StatusDocument {
            document_type: "agtp-status",
            canonical_id: agent.id(),
            agent_label: &profile.name,
            org_domain: profile.org_domain.as_deref().or(setup.config.server.domain.as_deref()),
            lifecycle_state: standing.status.label(),
            status: standing.status,
            parked: standing.is_parked,
            status_since: standing.since,
            successor_agent_id: standing.successor,
            last_action_timestamp: last.as_ref().map(|last| last.issued_at),
            last_action_method: last.and_then(|last| last.method),
            generated_at: self.shard.clock().now(),
        };
        let signed = sign_document(json!(document), &self.shard.keyring().signer);
        Ok(Reply::document(&signed, Document::Plain, format))
    }
}
