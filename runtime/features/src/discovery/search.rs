//! DISCOVER with `criteria`: the agents of the caller's zone, ranked by their words.

use std::{cmp::Reverse, str::FromStr};

use agtp_core::{
    directory::{Agent, Directory},
    failures::{invalid, missing},
    request::{Audience, Cursor, MethodCall, Reply},
    shard::Shard,
};
use agtp_model::{AgentName, Failure, ScopeSet, Terms};
use agtp_wire::{
    body::{Document, Format},
    header,
};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::Discovery;

const CANDIDATES_MAX: usize = 10_000;
const TERMS_MAX: usize = 32;
const RESULTS_DEFAULT: usize = 20;

#[derive(Deserialize, JsonSchema)]
#[schemars(rename = "Input")]
pub(crate) struct SearchInput {
    /// What is sought, as text or as a structure.
    #[schemars(extend("type" = ["string", "object", "array"]))]
    criteria: Option<Value>,
    /// With criteria: what every result must have.
    filter: Option<Filter>,
    /// With criteria: the most results in one page; by default 20.
    #[schemars(range(min = 1, max = 1000))]
    max_results: Option<usize>,
    /// With criteria: search these hosts in place of this one.
    #[schemars(length(min = 1, max = 8), inner(length(max = 300)))]
    hosts: Option<Vec<String>>,
}

#[derive(Default, Serialize, Deserialize, JsonSchema)]
struct Filter {
    /// Capabilities that its Identity Document lists.
    #[serde(default)]
    capabilities: Vec<String>,
    /// Verbs that its endpoints have.
    #[serde(default)]
    methods: Vec<String>,
    /// Scopes that its endpoints ask for.
    #[serde(default)]
    #[schemars(with = "Vec<String>")]
    scopes: ScopeSet,
    /// The least trusted tier that will do.
    #[schemars(range(min = 1, max = 3))]
    tier: Option<u8>,
    /// The same as `tier`.
    #[schemars(range(min = 1, max = 3))]
    trust_tier: Option<u8>,
    /// Its owner.
    principal: Option<String>,
}

/// A place in the ranking: thousandths of relevance, thousandths of that in its own words, name.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct Rank(Reverse<u32>, Reverse<u32>, AgentName);

impl SearchInput {
    /// A filter alone must not be taken for a plain list.
    pub(crate) fn is_a_search(&self) -> bool {
        self.criteria.is_some()
            || self.filter.is_some()
            || self.max_results.is_some()
            || self.hosts.is_some()
    }
}

impl Discovery {
    pub(super) async fn search(
        &self,
        input: SearchInput,
        call: &mut MethodCall<'_>,
    ) -> Result<Reply, Failure> {
        if let Some(hosts) = &input.hosts {
            let criteria = input.criteria.as_ref().ok_or_else(|| missing("criteria"))?;
            let most = input.max_results.unwrap_or(RESULTS_DEFAULT);
            let mut filter = json!(input.filter.unwrap_or_default());
            filter
                .as_object_mut()
                .into_iter()
                .for_each(|it| it.retain(|_, value| !value.is_null()));
            let question = json!({"criteria": criteria, "filter": filter, "max_results": most});
            return self.search_hosts(hosts, &question, most, call).await;
        }
        let zone = call.zone(&self.shard.view())?;
        let audience = Audience::of(call);
        let cursor = Cursor::of(call);
        let format = call.incoming.format;
        let page = move |shard: &Shard| {
            ranked_page(shard.directory(), input, audience, &zone, &cursor, format)
        };
        self.node.run_blocking(call.caller.is_proven, &self.shard, page).await
    }
}

fn ranked_page(
    directory: &Directory,
    input: SearchInput,
    audience: Audience,
    zone: &str,
    cursor: &Cursor,
    format: Format,
) -> Result<Reply, Failure> {
    let terms = terms_of("criteria", &input.criteria.ok_or_else(|| missing("criteria"))?)?;
    let filter = input.filter.unwrap_or_default();
    let first = cursor.parse::<Rank>()?;
    let (agents, complete) = candidates(directory, audience, zone, &terms, CANDIDATES_MAX)?;
    let rank = |agent: Agent| {
        let own = agent.own_terms();
        let relevance = terms.share_where(|term| {
            own.contains(term)
                || agent.kind.as_ref().is_some_and(|kind| kind.terms().contains(term))
        });
        let thousandths = |share: f64| Reverse((share * 1000.0).round() as u32);
        (
            Rank(
                thousandths(relevance),
                thousandths(terms.share_in(&own)),
                agent.profile.name.clone(),
            ),
            relevance,
            agent,
        )
    };
    let mut ranked: Vec<_> =
        agents.into_iter().filter(|agent| filter.admits(agent)).map(rank).collect();
    ranked.retain(|(rank, relevance, _)| {
        *relevance > 0.0 && first.as_ref().is_none_or(|first| rank >= first)
    });
    ranked.sort_by(|a, b| a.0.cmp(&b.0));
    let (page, rest) =
        ranked.split_at(input.max_results.unwrap_or(RESULTS_DEFAULT).min(ranked.len()));
    let entry = |(_, relevance, Agent { profile, standing, trust, .. }): &(Rank, f64, Agent)| {
        json!({"agent_id": profile.id, "name": profile.name, "description": profile.description, "principal": profile.owner_id,
            "status": standing.status, "trust_tier": trust.trust_tier, "relevance": relevance})
    };
    let found = json!({"results": Vec::from_iter(page.iter().map(entry)), "result_count": page.len(), "technique": "term-overlap", "complete": complete});
    let next = rest
        .first()
        .map(|(Rank(Reverse(all), Reverse(own), name), ..)| format!("{all}:{own}:{name}"));
    Ok(Reply::document(&found, Document::Plain, format)
        .with_header(header::CONTINUATION_TOKEN, next))
}

/// The agents in service that the audience may see and that may have one of the terms.
pub(crate) fn candidates(
    directory: &Directory,
    audience: Audience,
    zone: &str,
    terms: &Terms,
    most: usize,
) -> Result<(Vec<Agent>, bool), Failure> {
    if !audience.may_list_agents(&directory.setup()) {
        return Ok((Vec::new(), true));
    }
    let (mut agents, complete) = directory.candidates(zone, terms, most)?;
    agents.retain(|agent| audience.may_see(agent) && agent.may_serve().is_ok());
    Ok((agents, complete))
}

pub(crate) fn terms_of(parameter: &str, question: &Value) -> Result<Terms, Failure> {
    match Terms::of_question(question) {
        terms if terms.is_empty() => {
            Err(invalid(format!("{parameter} has no word to look for; name what is wanted")))
        }
        terms if terms.len() > TERMS_MAX => {
            Err(invalid(format!("{parameter} has over {TERMS_MAX} different words; shorten it")))
        }
        terms => Ok(terms),
    }
}

impl Filter {
    fn admits(&self, agent: &Agent) -> bool {
        let contracts =
            || agent.kind.iter().flat_map(|kind| kind.public()).map(|binding| &binding.contract);
        let is_asked_for = |scope| {
            contracts()
                .flat_map(|contract| contract.required_scopes.iter())
                .any(|asked| agtp_model::Scope::covers(scope, asked))
        };
        self.capabilities.iter().all(|wanted| {
            agent.profile.capabilities.iter().any(|has| has.eq_ignore_ascii_case(wanted))
        }) && self
            .methods
            .iter()
            .all(|wanted| contracts().any(|contract| contract.method.eq_ignore_ascii_case(wanted)))
            && self.scopes.iter().all(is_asked_for)
            && self
                .tier
                .iter()
                .chain(&self.trust_tier)
                .all(|tier| u8::from(agent.trust.trust_tier) <= *tier)
            && self.principal.as_ref().is_none_or(|owner| {
                [&agent.profile.owner_id, &agent.profile.owner].contains(&owner)
            })
    }
}

impl FromStr for Rank {
    type Err = ();

    fn from_str(text: &str) -> Result<Self, ()> {
        let [all, own, name] = Vec::from_iter(text.splitn(3, ':'))[..] else { return Err(()) };
        Ok(Self(
            Reverse(all.parse().map_err(drop)?),
            Reverse(own.parse().map_err(drop)?),
            name.parse().map_err(drop)?,
        ))
    }
}
