//! What a request must meet beyond its scope: principals, certificates, callers, tiers, zones,
//! prices and single-use tokens.

mod callers;
mod certificates;
mod principal;
mod purchase;
mod quote;
mod rows;
mod tokens;

use std::sync::Arc;

use agtp_core::{
    directory::Agent,
    failures::{unnamed, unproven},
    node::Node,
    request::{Granted, Receipt, ZoneLimits},
    shard::Shard,
};
use agtp_model::{Contract, Failure, HandlerType};
use serde_json::Value;

pub(crate) use self::{callers::check_caller_allowed, quote::quote_method};
pub use self::{
    certificates::{certified_agent, check_certificate, check_certificate_zone},
    principal::require_principal,
    purchase::{check_merchant_status, note_quote},
};
use crate::identity::Identity;

/// The checks that an endpoint's contract and the operator's policies ask for.
pub struct Governance {
    node: Arc<Node>,
    shard: Arc<Shard>,
    identity: Arc<Identity>,
}

impl Governance {
    pub(crate) fn new(node: &Arc<Node>, shard: &Arc<Shard>, identity: &Arc<Identity>) -> Arc<Self> {
        Arc::new(Self {
            node: Arc::clone(node),
            shard: Arc::clone(shard),
            identity: Arc::clone(identity),
        })
    }

    /// For a request to a handler: its principal (401), its caller and tier (403), its zone (457) and
    /// its merchant (458).
    pub fn admit(
        &self,
        granted: &Granted<'_>,
        target: &Agent,
        contract: &Contract,
        receipt: &mut Receipt,
    ) -> Result<(), Failure> {
        let Granted { setup, incoming, caller, inherited, .. } = granted;
        let authority = granted.named()?;
        require_principal(setup, &contract.method, incoming.source, caller, inherited)?;
        check_caller_allowed(setup, target, caller.agent.as_ref().ok_or_else(unnamed)?, authority)?;
        self.check_tier(granted, contract)?;
        let zones = ZoneLimits::of(&self.shard.view(), granted)?;
        match contract.handler {
            HandlerType::Composition => zones.check_composition(target)?,
            _ => zones.check(target)?,
        }
        // An approved request had its merchant checked when it first came.
        if contract.is_a_purchase() && !incoming.source.is_approved() {
            authority.authorize(&contract.all_scopes(), false)?;
            self.check_merchant(incoming, target, receipt)?;
        }
        Ok(())
    }

    /// Takes what a repeat does not pay again: the price (456, 462), and the single-use tokens (403).
    /// Those go last, so that no refusal wastes one.
    pub fn charge(
        &self,
        granted: &mut Granted<'_>,
        target: &Agent,
        contract: &Contract,
        input: &Value,
        receipt: &mut Receipt,
    ) -> Result<(), Failure> {
        // A request that waits for approval gives up its tokens when it comes, and pays when it runs.
        let is_approved = granted.incoming.source.is_approved();
        let intent = match contract.is_a_purchase() && !is_approved {
            true => self.check_purchase_terms(granted, target, contract, input, receipt)?,
            false => None,
        };
        if let Some(budget) = &granted.inherited.budget {
            budget.pay(&contract.price, self.shard.clock().now())?;
        }
        receipt.note_price(&contract.price);
        let verdict = (contract.requires_governance_token && !is_approved)
            .then(|| self.governance_token(granted))
            .transpose()?;
        if verdict.is_some() || intent.is_some() {
            self.shard.transaction(|tx| {
                verdict.iter().chain(&intent).try_for_each(|token| token.use_up(tx))
            })?;
        }
        receipt.note_tokens(verdict.map(|token| token.jti), intent.map(|token| token.jti));
        Ok(())
    }

    /// Whoever acts for the caller sees the answer, so is held to the same tier.
    fn check_tier(&self, granted: &Granted<'_>, contract: &Contract) -> Result<(), Failure> {
        let Some(least) = contract.min_trust_tier else { return Ok(()) };
        let caller = granted.named()?;
        if !caller.proof().is_proven() {
            return Err(unproven(
                "this endpoint asks for a trust tier, which counts only with proof of a key",
            ));
        }
        let view = self.shard.view();
        for id in [caller.id()].iter().chain(granted.incoming.source.via()) {
            if view.caller(*id)?.is_none_or(|agent| agent.trust.trust_tier > least) {
                let explanation = format!(
                    "this endpoint is for agents of Tier {} or better; call as one",
                    u8::from(least)
                );
                return Err(Failure::new(403, "trust-tier-insufficient", explanation)
                    .with("min_trust_tier", least)
                    .with("agent_id", id));
            }
        }
        Ok(())
    }
}
