//! A proposal from its checks to its contract, at once or after a 261.

use std::{sync::Arc, time::Duration};

use agtp_model::{Authority, Failure, Path, Period, ScopeSet};
use agtp_recipes::{Origin, Sketch};
use serde::Deserialize;
use serde_json::{Value, json};

use super::{
    contracts::{self, Terms},
    synthesis::{Plan, Synthesizer, reject},
};
use crate::{
    change::Change,
    directory,
    error::internal,
    host::Host,
    rows::{self, ProposalRow},
    set_aside::{GIVEN_UP, UnderWay, Work},
};

const COUNTED: &str = "proposals";
const PENDING_MAX: usize = 16;

/// What a proposer asks of the contract, beside its endpoint.
#[derive(Deserialize)]
struct Wishes {
    persistent: Option<bool>,
    requested_duration: Option<Period>,
    scope_requested: Option<Value>,
}

/// A proposal that has passed all seven checks.
pub(crate) struct Approved {
    plan: Plan,
    terms: Terms,
}

impl ProposalRow {
    /// Its definition. One that is sent to an agent has its path below that agent.
    pub(crate) fn sketch(&self) -> Result<Sketch, Failure> {
        let sketch = Sketch::read(&self.parameters)?;
        Ok(
            match (
                &self.addressed,
                sketch
                    .text("path")
                    .filter(|path| path.starts_with('/') && Path::split_agent(path).0.is_none()),
            ) {
                (Some(agent), Some(path)) => {
                    sketch.clone().at(crate::setup::whole_path(agent, path))
                }
                _ => sketch,
            },
        )
    }
}

/// It may take a while: run it off the arbiters.
pub(crate) fn evaluate(host: &Host, row: &ProposalRow) -> Result<Approved, Failure> {
    let (setup, sketch) = (host.setup(), row.sketch()?);
    let caller =
        Authority::new(row.holder.agent, row.proof, row.grant.clone(), Some(row.scope.clone()))?;
    let agent = |name: Option<&str>| {
        let view = host.directory.view();
        let found = match name.map(|name| (name, name.parse())) {
            Some((_, Ok(id))) => view.agent(id),
            Some((name, Err(_))) => view.named(name),
            None => view.agent(host.agent_id),
        };
        found?.ok_or_else(directory::not_found).and_then(|agent| agent.may_serve().map(|()| agent))
    };
    if sketch.is_incomplete() {
        let method = sketch.verb(&setup.catalog)?;
        let counter = Synthesizer::new(host, &caller, agent(row.addressed.as_deref())?)?
            .counter((method, sketch.text("path")), sketch.text("description").unwrap_or_default());
        let explanation =
            "a contract needs a path, a semantic block and both schemas; send them in endpoint";
        return Err(reject(
            if counter.is_some() { "ambiguous" } else { "composition-impossible" },
            explanation,
        )
        .with("counter_proposal", counter));
    }
    let proposal = sketch.check(&setup.catalog)?;
    let wishes: Wishes = crate::floor::typed(row.parameters.clone().into())?;
    if let Some(wanted) = wishes.scope_requested {
        let wanted = wanted
            .as_str()
            .map_or_else(|| ScopeSet::deserialize(&wanted).ok(), |text| text.parse().ok());
        caller.authorize(
            &wanted.ok_or_else(|| {
                crate::error::invalid(
                    "scope_requested is not a list of scopes; write it like [\"booking:write\"]",
                )
            })?,
            false,
        )?;
    }
    let target = agent(proposal.agent.as_deref())?;
    let plan = Synthesizer::new(host, &caller, Arc::clone(&target))?.for_proposal(proposal)?;
    let (bounds, is_persistent) = (&setup.config.synthesis, wishes.persistent == Some(true));
    let ttl =
        setup.config.policies.rcns.contract_ttl_seconds.map_or(Duration::MAX, |ttl| ttl.duration());
    let (usual, most) = match is_persistent {
        true => (bounds.persistent_default_duration, bounds.persistent_max_duration.get()),
        false => (bounds.session_duration, bounds.session_duration.get().min(ttl)),
    };
    let terms = Terms {
        holder: row.holder.clone(),
        target: target.id(),
        origin: Origin::Propose,
        is_persistent,
        lifetime: wishes.requested_duration.unwrap_or(usual).get().min(most),
        session_id: row.session_id.clone().filter(|_| !is_persistent),
        must_be_presented: false,
    };
    Ok(Approved { plan, terms })
}

impl Approved {
    /// Issues the contract, and returns the body of the 263.
    pub(crate) fn grant(self, change: &mut Change<'_>) -> Result<Value, Failure> {
        let seconds = self.terms.lifetime.as_secs();
        let mut body = contracts::issue(change, self.plan, self.terms)?.offer();
        (body["status"], body["granted_duration"]) = (json!(263), format!("PT{seconds}S").into());
        Ok(body)
    }
}

/// Stores a proposal, to be evaluated once that is committed.
pub(crate) fn defer(change: &mut Change<'_>, row: ProposalRow) -> Result<(), Failure> {
    if !change.count_up(COUNTED, row.holder.agent, PENDING_MAX)? {
        return Err(Failure::new(
            429,
            "too-many-proposals",
            format!("this agent has {PENDING_MAX} proposals pending; wait for those"),
        )
        .retry_after(1));
    }
    change.put(&rows::proposing(&row.id), &row);
    change.then(move |host| host.spawn(move |host| settle(host, row)));
    Ok(())
}

/// Call it once, before any request is taken.
pub(crate) fn resume_all(host: &Arc<Host>) -> Result<(), agtp_storage::Error> {
    for row in host.store.scan(rows::PROPOSING, None) {
        let row = rows::decode(&row?.1)?;
        host.spawn(move |host| settle(host, row));
    }
    Ok(())
}

async fn settle(host: Arc<Host>, row: ProposalRow) {
    let (id, holder) = (row.id.clone(), row.holder.clone());
    let work = Work::Proposal { proposal_id: id.clone() };
    let under_way = UnderWay::new(&host, &work);
    let evaluated = match host.change(|change| work.has_crashed_too_often(change)) {
        Ok(true) => Err(Failure::new(
            500,
            GIVEN_UP,
            "the host crashed three times while it looked at this proposal; send a simpler one",
        )),
        Ok(false) if under_way.note().await.is_ok() => {
            host.work_slowly(holder.is_proven, move |host| evaluate(host, &row)).await
        }
        _ => return,
    };
    let settled = host.change(|change| {
        let answer = evaluated.and_then(|approved| approved.grant(change));
        change.delete(&rows::proposing(&id));
        change.put_until(
            &rows::proposal(&id),
            (&holder, answer),
            change.now.plus(host.limits.idempotency_seconds.duration()),
        );
        change.count_down(COUNTED, holder.agent)
    });
    let _ = settled.map_err(internal);
}
