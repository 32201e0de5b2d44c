//! DISCOVER's lists: the directory, the endpoints, the agents and the Namespace Document.

use std::time::Duration;
use std::{str::FromStr, sync::Arc};

use agtp_core::{
    directory::{Agent, AgentSummary},
    error::StoreError,
    files::{INVENTORIES, whole_path},
    request::{Audience, Cursor, Method, MethodCall, Reply, take_page, typed},
    rows::Rows,
    setup::{MethodSpec, Setup, StepRule},
    shard::state_bytes,
};
use agtp_model::{AgentId, AgentName, Contract, Failure, Status, Tier, Timestamp};
use agtp_wire::{
    body::{Document, Format},
    header,
    signed::sign_document,
};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::{
    Discovery,
    search::SearchInput,
    tools::{ToolCaller, tools_of},
};
use crate::reminders;

#[derive(Deserialize, JsonSchema)]
struct RootInput {
    /// `manifest` asks for the manifest, even with an Agent-ID.
    format: Option<RootFormat>,
    #[serde(flatten)]
    search: SearchInput,
}

#[derive(Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
enum RootFormat {
    Manifest,
}

#[derive(Deserialize, JsonSchema)]
struct MethodsInput {
    /// The most entries in one page.
    #[schemars(range(min = 1))]
    limit: Option<usize>,
}

#[derive(Deserialize, JsonSchema)]
struct ToolsInput {
    /// The most entries in one page.
    #[schemars(range(min = 1))]
    limit: Option<usize>,
    /// Only those that the caller may call.
    callable: Option<bool>,
    /// Wait, for up to five minutes, while the host has this revision. The reply's ETag has its own.
    after_revision: Option<u64>,
}

enum Listing {
    Methods,
    /// All, or those that one caller may call.
    Tools(Option<Box<ToolCaller>>),
}

#[derive(Deserialize, JsonSchema)]
struct AgentsInput {
    /// The most entries in one page.
    #[schemars(range(min = 1))]
    limit: Option<usize>,
    /// `namespace` asks for the signed Namespace Document.
    format: Option<AgentsFormat>,
    #[serde(flatten)]
    search: SearchInput,
}

#[derive(Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
enum AgentsFormat {
    Namespace,
}

pub(crate) fn directory_entries() -> Value {
    INVENTORIES.iter().map(|path| json!({"path": path, "tier": "A"})).collect()
}

/// The endpoints of an agent that is in service, each with its whole path.
pub(crate) fn endpoints_in_service<'a>(
    agent: &'a Agent,
    setup: &'a Setup,
) -> impl Iterator<Item = (String, &'a Contract)> {
    let bindings =
        agent.kind.iter().filter(|_| agent.may_serve().is_ok()).flat_map(|kind| kind.public());
    bindings.filter(|binding| setup.offers(&binding.contract.method)).map(|binding| {
        (whole_path(agent.profile.name.as_str(), binding.contract.path.as_str()), &binding.contract)
    })
}

/// The built-ins that a caller can reach.
pub(crate) fn offered_builtins(setup: &Setup) -> impl Iterator<Item = &Contract> {
    setup.builtins.contracts().filter(|contract| {
        setup.offers(&contract.method) && !setup.overrides(&contract.method, contract.path.as_str())
    })
}

/// A position in the list of endpoints: an agent's name, empty for the built-ins, and a count.
#[derive(Default)]
struct Position(String, usize);

impl FromStr for Position {
    type Err = ();

    fn from_str(text: &str) -> Result<Self, ()> {
        let (name, skipped) = text.split_once(':').ok_or(())?;
        Ok(Self(name.to_owned(), skipped.parse().map_err(drop)?))
    }
}

/// The signed list of a host's active agents.
#[derive(Serialize)]
struct NamespaceDocument<'a> {
    document_type: &'static str,
    schema_version: &'static str,
    org_domain: Option<&'a str>,
    governance_zone: Option<String>,
    generated_at: Timestamp,
    agents: Vec<NamespaceEntry<'a>>,
    total_active: usize,
    complete: bool,
}

#[derive(Serialize)]
struct NamespaceEntry<'a> {
    agent_label: &'a AgentName,
    canonical_id: AgentId,
    lifecycle_state: &'static str,
    trust_tier: Tier,
    manifest_uri: String,
    activated_at: Timestamp,
    last_updated: Timestamp,
}

/// DISCOVER: returns the manifest, or to a named caller the directory.
pub(crate) fn root_method() -> Method<Arc<Discovery>> {
    let spec = MethodSpec::new(
        "DISCOVER",
        &["/"],
        "Returns the manifest, or to a named caller the directory.",
    );
    Method::untyped(MethodSpec { step: StepRule::Reads, ..spec }, Discovery::root)
        .with_schema_of::<RootInput>()
}

/// DISCOVER: lists endpoints.
pub(crate) fn methods_method() -> Method<Arc<Discovery>> {
    let spec =
        MethodSpec::new("DISCOVER", &["/methods", "/agents/{agent}/methods"], "Lists endpoints.");
    Method::new(MethodSpec { output_types: &["array"], ..spec }, Discovery::methods)
}

/// DISCOVER: lists the hosted agents, or returns the Namespace Document.
pub(crate) fn agents_method() -> Method<Arc<Discovery>> {
    let spec = MethodSpec::new(
        "DISCOVER",
        &["/agents"],
        "Lists the hosted agents, or returns the Namespace Document.",
    );
    Method::untyped(MethodSpec { output_types: &["array", "object"], ..spec }, Discovery::agents)
        .with_schema_of::<AgentsInput>()
}

/// DISCOVER: lists the agents' endpoints as tools.
pub(crate) fn tools_method() -> Method<Arc<Discovery>> {
    let spec = MethodSpec::new(
        "DISCOVER",
        &["/tools", "/agents/{agent}/tools"],
        "Lists the agents' endpoints as tools.",
    );
    Method::new(MethodSpec { output_types: &["array"], ..spec }, Discovery::tools)
}

impl Discovery {
    async fn root(
        self: &Arc<Self>,
        input: Value,
        mut call: MethodCall<'_>,
    ) -> Result<Reply, Failure> {
        let input: RootInput = typed_with_search(input)?;
        let format = call.incoming.format;
        if input.search.is_a_search() {
            self.search(input.search, &mut call).await
        } else if input.format.is_some() || call.caller.named.is_none() {
            let audience = Audience::of(&call);
            self.node
                .run_blocking(call.caller.is_proven, self, move |this| {
                    this.manifest(audience, format)
                })
                .await
        } else {
            Ok(Reply::document(&json!({"directory": directory_entries()}), Document::Plain, format))
        }
    }

    async fn methods(
        self: &Arc<Self>,
        input: MethodsInput,
        call: MethodCall<'_>,
    ) -> Result<Reply, Failure> {
        self.list_endpoints(input.limit, Listing::Methods, call).await
    }

    async fn tools(
        self: &Arc<Self>,
        input: ToolsInput,
        call: MethodCall<'_>,
    ) -> Result<Reply, Failure> {
        let revision = match input.after_revision {
            Some(known) => Some(self.next_revision(known, &call).await?),
            None => None,
        };
        let caller = (input.callable == Some(true))
            .then(|| ToolCaller::of(&self.shard.view(), &call).map(Box::new))
            .transpose()?;
        let reply = self.list_endpoints(input.limit, Listing::Tools(caller), call).await?;
        Ok(reply.with_header(header::ETAG, revision.map(|number| format!("W/\"{number}\""))))
    }

    async fn next_revision(&self, known: u64, call: &MethodCall<'_>) -> Result<u64, Failure> {
        const WAIT_MAX: Duration = Duration::from_secs(300);
        /// So that many changes in a row cost a watcher few lists.
        const PAUSE: Duration = Duration::from_millis(250);
        call.named()?;
        let clock = self.node.clock();
        let left = async {
            match &call.stream {
                Some(stream) => stream.left().await,
                None => std::future::pending().await,
            }
        };
        if self.shard.view().revision().number == known {
            tokio::select! {
                _ = clock.timeout(WAIT_MAX, self.shard.directory().revised(known)) => clock.sleep(PAUSE).await,
                _ = self.node.stopping().wait() => return Err(Failure::new(503, "host-stopping", "the host is stopping; ask again shortly").retry_after(5)),
                () = left => {}
            }
        }
        Ok(self.shard.view().revision().number)
    }

    async fn agents(
        self: &Arc<Self>,
        input: Value,
        mut call: MethodCall<'_>,
    ) -> Result<Reply, Failure> {
        let input: AgentsInput = typed_with_search(input)?;
        if input.search.is_a_search() {
            return self.search(input.search, &mut call).await;
        }
        let audience = Audience::of(&call);
        let cursor = Cursor::of(&call);
        let format = call.incoming.format;
        self.node
            .run_blocking(call.caller.is_proven, self, move |this| {
                this.agent_page(input, audience, cursor, format)
            })
            .await
    }

    async fn list_endpoints(
        self: &Arc<Self>,
        limit: Option<usize>,
        listing: Listing,
        call: MethodCall<'_>,
    ) -> Result<Reply, Failure> {
        let only = call.target.clone();
        let audience = Audience::of(&call);
        let cursor = Cursor::of(&call);
        let format = call.incoming.format;
        let page =
            move |this: &Self| this.endpoint_page(limit, listing, only, audience, cursor, format);
        self.node.run_blocking(call.caller.is_proven, self, page).await
    }

    fn endpoint_page(
        &self,
        limit: Option<usize>,
        listing: Listing,
        only: Option<Arc<Agent>>,
        audience: Audience,
        cursor: Cursor,
        format: Format,
    ) -> Result<Reply, Failure> {
        let Position(first, skipped) = cursor.parse()?.unwrap_or_default();
        let setup = self.shard.setup();
        let entry = |path: &str, contract: &Contract, tier| json!({"method": contract.method, "path": path, "description": contract.description, "tier": tier});
        let of_agent = |agent: &Agent| {
            let entries = match &listing {
                Listing::Methods => endpoints_in_service(agent, &setup)
                    .map(|(path, contract)| entry(&path, contract, "B"))
                    .collect(),
                Listing::Tools(caller) => {
                    tools_of(self.shard.directory(), agent, &setup, caller.as_deref())
                }
            };
            (agent.profile.name.to_string(), entries)
        };
        let groups: Box<dyn Iterator<Item = Result<_, Failure>>> = match only {
            Some(agent) => Box::new([Ok(of_agent(&agent))].into_iter()),
            None => {
                let builtins = offered_builtins(&setup)
                    .filter(|_| matches!(listing, Listing::Methods))
                    .map(|contract| entry(contract.path.as_str(), contract, "A"));
                let (_, own) = of_agent(&*self.shard.view().host_agent()?);
                let builtins =
                    first.is_empty().then(|| Ok((String::new(), builtins.chain(own).collect())));
                Box::new(
                    builtins.into_iter().chain(
                        audience
                            .agents(self.shard.directory(), &first)
                            .map(|agent| Ok(of_agent(&agent?))),
                    ),
                )
            }
        };
        let entries = groups.flat_map(|group| match group {
            Ok((name, entries)) => {
                let numbered =
                    entries.into_iter().enumerate().skip(if name == first { skipped } else { 0 });
                numbered.map(|(number, entry)| Ok((format!("{name}:{number}"), entry))).collect()
            }
            Err(failure) => vec![Err(failure)],
        });
        let (page, next) = take_page(entries, limit)?;
        let list = page.into_iter().map(|(_, entry)| entry).collect();
        Ok(Reply::document(&list, Document::Plain, format)
            .with_header(header::CONTINUATION_TOKEN, next.map(|(position, _)| position)))
    }

    fn agent_page(
        &self,
        input: AgentsInput,
        audience: Audience,
        cursor: Cursor,
        format: Format,
    ) -> Result<Reply, Failure> {
        let first = cursor.parse::<AgentName>()?;
        let is_left_out =
            |agent: &Agent| input.format.is_some() && agent.standing.status != Status::Active;
        let agents =
            audience.agents(self.shard.directory(), first.as_ref().map_or("", AgentName::as_str));
        let (page, next) =
            take_page(agents.filter(|agent| !agent.as_ref().is_ok_and(is_left_out)), input.limit)?;
        let document = match input.format {
            Some(AgentsFormat::Namespace) => {
                self.namespace(&page, first.is_none() && next.is_none())?
            }
            None => {
                let summary = |agent: &Agent| match audience {
                    Audience::Operator => operators_summary(
                        self.shard.rows(),
                        agent,
                        self.dispatcher.is_awake(agent.id()),
                    ),
                    _ => Ok(agent.summary()),
                };
                json!(page.iter().map(summary).collect::<Result<Vec<_>, _>>()?)
            }
        };
        Ok(Reply::document(&document, Document::Plain, format)
            .with_header(header::CONTINUATION_TOKEN, next.map(|agent| agent.profile.name)))
    }

    /// Made and signed for each request, so it is never stale.
    fn namespace(&self, agents: &[Agent], is_complete: bool) -> Result<Value, Failure> {
        let setup = self.shard.setup();
        let domain = setup.config.server.domain.as_deref();
        let entries = agents.iter().map(|Agent { profile, standing, trust, .. }| NamespaceEntry {
            agent_label: &profile.name,
            canonical_id: profile.id,
            lifecycle_state: standing.status.label(),
            trust_tier: trust.trust_tier,
            manifest_uri: match domain {
                Some(domain) => format!("agtp://{domain}/agents/{}", profile.name),
                None => format!("agtp://{}", profile.id),
            },
            activated_at: standing.activated_at,
            last_updated: standing.updated_at,
        });
        let document = NamespaceDocument {
            document_type: "agtp-namespace",
            schema_version: "1.0",
            org_domain: domain,
            governance_zone: self.shard.view().host_agent()?.profile.governance_zone.clone(),
            generated_at: self.shard.clock().now(),
            agents: entries.collect(),
            total_active: agents.len(),
            complete: is_complete,
        };
        Ok(sign_document(json!(document), &self.shard.keyring().signer))
    }
}

/// An agent's line in a list, with what only operators are told.
pub fn operators_summary(
    rows: &Rows,
    agent: &Agent,
    is_awake: bool,
) -> Result<AgentSummary, StoreError> {
    Ok(agent.operators_summary(
        reminders::count(rows, agent.id())?,
        state_bytes(rows, agent.state_id)?,
        is_awake,
    ))
}

/// Flattening hides which field of a search is at fault, so the search is read on its own first.
fn typed_with_search<T: serde::de::DeserializeOwned>(input: Value) -> Result<T, Failure> {
    typed::<SearchInput>(input.clone())?;
    typed(input)
}
