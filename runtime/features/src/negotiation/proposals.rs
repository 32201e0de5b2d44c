//! A proposal from its checks to its contract, at once or after a 261.

use std::{sync::Arc, time::Duration};

use agtp_core::{
    error::StoreError,
    failures::{agent_not_found, invalid},
    files::whole_path,
    request::typed,
    shard::{BackgroundWork, GIVEN_UP, Transaction, UnderWay},
};
use agtp_model::{Authority, Failure, Path, Period, ScopeSet};
use agtp_recipes::{Origin, Sketch};
use serde::Deserialize;
use serde_json::{Value, json};

use super::{
    Negotiation,
    contracts::{ContractTerms, issue_contract},
    rows::{ANSWERS, PENDING_COUNTS, PENDING_PROPOSALS, ProposalRow},
    synthesis::{Plan, Synthesizer, reject},
};

const PENDING_MAX: usize = 16;

/// What a proposer asks of the contract, beside its endpoint.
#[derive(Deserialize)]
struct ContractOptions {
    persistent: Option<bool>,
    requested_duration: Option<Period>,
    scope_requested: Option<Value>,
}

/// A proposal that has passed all seven checks.
pub(crate) struct Approved {
    plan: Plan,
    terms: ContractTerms,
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
                (Some(agent), Some(path)) => sketch.clone().at(whole_path(agent, path)),
                _ => sketch,
            },
        )
    }
}

impl Approved {
    /// Issues the contract, and returns the body of the 263.
    pub(crate) fn grant(self, tx: &mut Transaction<'_>) -> Result<Value, Failure> {
        let seconds = self.terms.lifetime.as_secs();
        let mut body = issue_contract(tx, self.plan, self.terms)?.offer();
        body["status"] = json!(263);
        body["granted_duration"] = format!("PT{seconds}S").into();
        Ok(body)
    }
}

impl Negotiation {
    /// It may take a while: run it off the arbiters.
    pub(super) fn evaluate(&self, row: &ProposalRow) -> Result<Approved, Failure> {
        let setup = self.shard.setup();
        let sketch = row.sketch()?;
        let caller = Authority::new(
            row.holder.agent,
            row.proof,
            row.grant.clone(),
            Some(row.scope.clone()),
        )?;
        let agent = |name: Option<&str>| {
            let view = self.shard.view();
            name.map_or_else(|| view.agent(view.host_id()), |label| view.labelled(label))?
                .ok_or_else(agent_not_found)
                .and_then(|agent| agent.may_serve().map(|()| agent))
        };
        if sketch.is_incomplete() {
            let method = sketch.verb(&setup.catalog)?;
            let counter = Synthesizer::new(self, &caller, agent(row.addressed.as_deref())?)?
                .counter(
                    method,
                    sketch.text("path"),
                    sketch.text("description").unwrap_or_default(),
                );
            let explanation =
                "a contract needs a path, a semantic block and both schemas; send them in endpoint";
            return Err(reject(
                if counter.is_some() { "ambiguous" } else { "composition-impossible" },
                explanation,
            )
            .with("counter_proposal", counter));
        }
        let proposal = sketch.check(&setup.catalog)?;
        let options: ContractOptions = typed(row.parameters.clone().into())?;
        if let Some(wanted) = options.scope_requested {
            let wanted = wanted
                .as_str()
                .map_or_else(|| ScopeSet::deserialize(&wanted).ok(), |text| text.parse().ok());
            caller.authorize(
            &wanted.ok_or_else(|| {
                invalid(
                    "scope_requested is not a list of scopes; write it like [\"booking:write\"]",
                )
            })?,
            false,
        )?;
        }
        let target = agent(proposal.agent.as_deref())?;
        let plan = Synthesizer::new(self, &caller, Arc::clone(&target))?.for_proposal(proposal)?;
        let bounds = &setup.config.synthesis;
        let is_persistent = options.persistent == Some(true);
        let ttl = setup
            .config
            .policies
            .rcns
            .contract_ttl_seconds
            .map_or(Duration::MAX, |ttl| ttl.duration());
        let (usual, most) = match is_persistent {
            true => (bounds.persistent_default_duration, bounds.persistent_max_duration.get()),
            false => (bounds.session_duration, bounds.session_duration.get().min(ttl)),
        };
        let terms = ContractTerms {
            holder: row.holder.clone(),
            target: target.id(),
            origin: Origin::Propose,
            is_persistent,
            lifetime: options.requested_duration.unwrap_or(usual).get().min(most),
            session_id: row.session_id.clone().filter(|_| !is_persistent),
            must_be_presented: false,
            published_by: None,
        };
        Ok(Approved { plan, terms })
    }

    /// Stores a proposal, to be evaluated once that is committed.
    pub(super) fn defer(
        self: &Arc<Self>,
        tx: &mut Transaction<'_>,
        row: ProposalRow,
    ) -> Result<(), Failure> {
        if !tx.count_up(&PENDING_COUNTS.key(row.holder.agent), PENDING_MAX)? {
            let explanation =
                format!("this agent has {PENDING_MAX} proposals pending; wait for those");
            return Err(Failure::new(429, "too-many-proposals", explanation).retry_after(1));
        }
        tx.put(&PENDING_PROPOSALS.key(&row.id), &row);
        let this = Arc::clone(self);
        tx.after_commit(move || this.answer_later(row));
        Ok(())
    }

    /// Takes up the stored proposals. Call it once, before any request is taken.
    pub(crate) fn resume_all(self: &Arc<Self>) -> Result<(), StoreError> {
        self.shard
            .rows()
            .values(PENDING_PROPOSALS.all())
            .try_for_each(|row| row.map(|row| self.answer_later(row)))
    }

    /// A failure is logged, and the next start tries again.
    fn answer_later(self: &Arc<Self>, row: ProposalRow) {
        let this = Arc::clone(self);
        self.shard.spawn(async move || drop(this.answer_deferred(row).await));
    }

    async fn answer_deferred(self: &Arc<Self>, row: ProposalRow) -> Result<(), Failure> {
        let id = row.id.clone();
        let holder = row.holder.clone();
        let under_way =
            UnderWay::new(&self.shard, BackgroundWork::Proposal { proposal_id: id.clone() });
        let evaluated = if self
            .shard
            .transaction(|tx| under_way.work().has_crashed_too_often(tx))?
        {
            Err(Failure::new(
                500,
                GIVEN_UP,
                "the host crashed three times while it looked at this proposal; send a simpler one",
            ))
        } else {
            under_way.note().await?;
            self.node.run_blocking(holder.is_proven, self, move |this| this.evaluate(&row)).await
        };
        self.shard.transaction(|tx| {
            let answer = evaluated.and_then(|approved| approved.grant(tx));
            tx.delete(&PENDING_PROPOSALS.key(&id));
            tx.count_down(&PENDING_COUNTS.key(holder.agent))?;
            tx.put_until(
                &ANSWERS.key(&id),
                &(holder, answer),
                tx.now.plus(tx.limits().idempotency_seconds.duration()),
            );
            Ok(())
        })
    }
}
