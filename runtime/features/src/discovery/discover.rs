//! DISCOVER's lists: the directory, the endpoints, the agents and the Namespace Document.

use std::{str::FromStr, sync::Arc};

use agtp_model::{AgentName, Authority, Contract, Failure, Status, Tier, Timestamp};
use agtp_wire::{
    body::{Document, Format},
    header,
    signed::sign_document,
};
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::{Value, json};

use super::{
    Ask,
    page::{self, Cursor},
    search, tools,
};
use crate::{
    deployment::Disclosure, directory::Agent, error::internal, host::Host, pipeline::Reply,
    setup::Setup, setup::whole_path,
};

#[derive(Deserialize, JsonSchema)]
pub(super) struct RootInput {
    /// `manifest` asks for the manifest, even with an Agent-ID.
    format: Option<RootFormat>,
    #[serde(flatten)]
    _search: search::Input,
}

#[derive(Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
enum RootFormat {
    Manifest,
}

#[derive(Deserialize, JsonSchema)]
pub(super) struct MethodsInput {
    /// The most entries in one page.
    #[schemars(range(min = 1))]
    #[serde(rename = "limit")]
    _limit: Option<usize>,
}

#[derive(Deserialize, JsonSchema)]
pub(super) struct ToolsInput {
    /// The most entries in one page.
    #[schemars(range(min = 1))]
    pub(super) limit: Option<usize>,
    /// Only those that the caller may call.
    pub(super) callable: Option<bool>,
}

pub(super) enum Listing {
    Methods,
    /// All, or those that one caller may call.
    Tools(Option<tools::Caller>),
}

#[derive(Deserialize, JsonSchema)]
pub(super) struct AgentsInput {
    /// The most entries in one page.
    #[schemars(range(min = 1))]
    limit: Option<usize>,
    /// `namespace` asks for the signed Namespace Document.
    format: Option<AgentsFormat>,
    #[serde(flatten)]
    _search: search::Input,
}

#[derive(Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
enum AgentsFormat {
    Namespace,
}

/// How much of the host a caller is shown.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Audience {
    Stranger,
    Proven,
    Operator,
}

impl Audience {
    pub(super) fn of(host: &Host, ask: &Ask<'_>) -> Self {
        // Some built-ins answer a caller that is out of service, but it has no more than a stranger.
        let caller = ask
            .caller
            .as_ref()
            .filter(|_| ask.agent.as_ref().is_some_and(|agent| agent.may_call().is_ok()));
        match ask.peer.key() == Some(host.registrar.public_key()) {
            true => Self::Operator,
            false => caller.map_or(Self::Stranger, Self::of_agent),
        }
    }

    pub(crate) fn of_agent(caller: &Authority) -> Self {
        match (caller.is_operator(), caller.proof().is_proven()) {
            (true, _) => Self::Operator,
            (_, true) => Self::Proven,
            _ => Self::Stranger,
        }
    }

    /// The agents that it may see, from the name `first` on.
    pub(super) fn agents<'h>(
        self,
        host: &'h Host,
        first: &str,
    ) -> impl Iterator<Item = Result<Agent, Failure>> + use<'h> {
        let listed = self.is_told(host).then(|| host.directory.list(first)).into_iter().flatten();
        listed
            .map(|agent| agent.map_err(internal))
            .filter(move |agent| agent.as_ref().map_or(true, |agent| self.may_see(agent)))
    }

    /// Whether it may learn which agents there are.
    pub(crate) fn is_told(self, host: &Host) -> bool {
        match host.setup().config.agents.disclosure {
            Disclosure::Public => true,
            Disclosure::Authenticated => self != Self::Stranger,
            Disclosure::Private => self == Self::Operator,
        }
    }

    pub(crate) fn may_see(self, agent: &Agent) -> bool {
        self != Self::Stranger || agent.trust.trust_tier != Tier::Experimental
    }
}

impl RootInput {
    pub(super) fn wants_manifest(&self, names_a_caller: bool) -> bool {
        self.format.is_some() || !names_a_caller
    }
}

pub(super) fn directory_entries() -> Value {
    super::INVENTORIES.iter().map(|path| json!({"path": path, "tier": "A"})).collect()
}

pub(super) fn directory(format: Format) -> Reply {
    Reply::document(&json!({"directory": directory_entries()}), Document::Plain, format)
}

/// The endpoints of an agent that is in service, each with its whole path.
pub(super) fn endpoints<'a>(
    agent: &'a Agent,
    setup: &'a Setup,
) -> impl Iterator<Item = (String, &'a Contract)> {
    let bindings =
        agent.kind.iter().filter(|_| agent.may_serve().is_ok()).flat_map(|kind| kind.public());
    bindings.filter(|binding| setup.offers(&binding.contract.method)).map(|binding| {
        (whole_path(agent.profile.name.as_str(), binding.contract.path.as_str()), &binding.contract)
    })
}

pub(super) fn builtins(setup: &Setup) -> impl Iterator<Item = &'static Contract> {
    let contracts =
        super::Builtins::standard().router().routes().iter().map(|route| &route.to.contract);
    contracts.filter(|contract| {
        setup.offers(&contract.method) && !setup.overrides(&contract.method, contract.path.as_str())
    })
}

/// A place in the list of endpoints: an agent's name, empty for the built-ins, and a count.
#[derive(Default)]
struct Place(String, usize);

impl FromStr for Place {
    type Err = ();

    fn from_str(text: &str) -> Result<Self, ()> {
        let (name, skipped) = text.split_once(':').ok_or(())?;
        Ok(Self(name.to_owned(), skipped.parse().map_err(drop)?))
    }
}

pub(super) fn methods(
    host: &Host,
    (limit, listing): (Option<usize>, Listing),
    only: Option<Arc<Agent>>,
    (audience, cursor): (Audience, Cursor),
    format: Format,
) -> Result<Reply, Failure> {
    let (Place(first, skipped), setup) = (cursor.parse()?.unwrap_or_default(), host.setup());
    let entry = |path: &str, contract: &Contract, tier| json!({"method": contract.method, "path": path, "description": contract.description, "tier": tier});
    let of_agent = |agent: &Agent| {
        let entries = match &listing {
            Listing::Methods => endpoints(agent, &setup)
                .map(|(path, contract)| entry(&path, contract, "B"))
                .collect(),
            Listing::Tools(caller) => tools::of(host, agent, &setup, caller.as_ref()),
        };
        (agent.profile.name.to_string(), entries)
    };
    let groups: Box<dyn Iterator<Item = Result<_, Failure>>> = match only {
        Some(agent) => Box::new([Ok(of_agent(&agent))].into_iter()),
        None => {
            let builtins = builtins(&setup)
                .filter(|_| matches!(listing, Listing::Methods))
                .map(|contract| entry(contract.path.as_str(), contract, "A"));
            let (_, own) = of_agent(&*host.directory.view().known(host.agent_id)?);
            let builtins =
                first.is_empty().then(|| Ok((String::new(), builtins.chain(own).collect())));
            Box::new(
                builtins
                    .into_iter()
                    .chain(audience.agents(host, &first).map(|agent| Ok(of_agent(&agent?)))),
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
    let (page, next) = page::take(entries, limit)?;
    let list = page.into_iter().map(|(_, entry)| entry).collect();
    Ok(Reply::document(&list, Document::Plain, format)
        .with(header::CONTINUATION_TOKEN, next.map(|(place, _)| place)))
}

pub(super) fn agents(
    host: &Host,
    input: AgentsInput,
    (audience, cursor): (Audience, Cursor),
    format: Format,
) -> Result<Reply, Failure> {
    let first = cursor.parse::<AgentName>()?;
    let is_left_out =
        |agent: &Agent| input.format.is_some() && agent.standing.status != Status::Active;
    let agents = audience.agents(host, first.as_ref().map_or("", AgentName::as_str));
    let (page, next) =
        page::take(agents.filter(|agent| !agent.as_ref().is_ok_and(is_left_out)), input.limit)?;
    let document = match input.format {
        Some(AgentsFormat::Namespace) => namespace(host, &page, first.is_none() && next.is_none())?,
        None => {
            let summary = |agent: &Agent| match audience {
                Audience::Operator => agent
                    .operators_summary(&host.store, host.registry.is_awake(agent.id()))
                    .map_err(internal),
                _ => Ok(agent.summary()),
            };
            json!(page.iter().map(summary).collect::<Result<Vec<_>, _>>()?)
        }
    };
    Ok(Reply::document(&document, Document::Plain, format)
        .with(header::CONTINUATION_TOKEN, next.map(|agent| agent.profile.name)))
}

/// Made and signed for each request, so it is never stale.
fn namespace(host: &Host, agents: &[Agent], is_complete: bool) -> Result<Value, Failure> {
    let setup = host.setup();
    let domain = setup.config.server.domain.as_ref();
    let entry = |agent: &Agent| {
        let by_name = domain.map(|domain| format!("agtp://{domain}/agents/{}", agent.profile.name));
        json!({
            "agent_label": agent.profile.name,
            "canonical_id": agent.id(),
            "lifecycle_state": agent.standing.status.label(),
            "trust_tier": agent.trust.trust_tier,
            "manifest_uri": by_name.unwrap_or_else(|| format!("agtp://{}", agent.id())),
            "activated_at": agent.standing.activated_at,
            "last_updated": agent.standing.updated_at,
        })
    };
    let document = json!({
        "document_type": "agtp-namespace",
        "schema_version": "1.0",
        "org_domain": domain,
        "governance_zone": host.directory.view().known(host.agent_id)?.profile.governance_zone,
        "generated_at": Timestamp::now(),
        "agents": agents.iter().map(entry).collect::<Vec<_>>(),
        "total_active": agents.len(),
        "complete": is_complete,
    });
    Ok(sign_document(document, &host.keys().signer))
}
