//! What a request must meet beyond its scope. The pipeline calls these checks, and they note what
//! they find in its record.

pub(crate) mod callers;
pub(crate) mod certificates;
mod inherited;
mod jwks;
pub(crate) mod oauth;
mod package;
pub(crate) mod purchase;
mod purse;
mod tokens;
pub(crate) mod zones;

use std::sync::Arc;

use agtp_model::{Authority, Contract, Failure};
use agtp_wire::Request;
pub(crate) use inherited::Inherited;
pub(crate) use package::Packages;
pub(crate) use purse::{Purse, Purses};
use serde_json::Value;
pub(crate) use tokens::GovernanceSection;
pub(crate) use zones::ZoneLimits;

use crate::{
    directory::Agent,
    host::Host,
    pipeline::{Exchange, Peer},
    setup::Setup,
};

/// A request for an endpoint whose scopes it has.
#[derive(Clone, Copy)]
pub(crate) struct Governed<'a> {
    pub(crate) host: &'a Arc<Host>,
    pub(crate) setup: &'a Setup,
    pub(crate) peer: &'a Peer,
    pub(crate) request: &'a Request,
    pub(crate) caller: &'a Agent,
    pub(crate) target: &'a Agent,
    pub(crate) contract: &'a Contract,
}

impl Governed<'_> {
    /// The principal (401), the caller and its tier (403), the zone (457) and the merchant (458).
    pub(crate) fn admit(self, caller: &Authority, exchange: &mut Exchange) -> Result<(), Failure> {
        oauth::require(self.setup, &self.contract.method, self.peer, exchange)?;
        callers::check(self.host, self.target, self.caller, caller.proof())?;
        self.check_tier(caller, exchange)?;
        let zones = ZoneLimits::of(self.host, &self.host.directory.view(), exchange)?;
        match self.contract.handler {
            agtp_model::HandlerType::Composition => {
                zones.check_composition(self.host, self.target)?
            }
            _ => zones.check(self.host, self.target)?,
        }
        if self.contract.is_a_purchase() {
            caller.authorize(&self.contract.all_scopes(), false)?;
            purchase::check_merchant(self, exchange)?;
        }
        Ok(())
    }

    /// What a repeat is spared: the price (456, 462), and the tokens that are used up (403). Those
    /// go last, so that no refusal wastes one.
    pub(crate) fn charge(self, input: &Value, exchange: &mut Exchange) -> Result<(), Failure> {
        let intent = match self.contract.is_a_purchase() {
            true => purchase::check_terms(self, input, exchange)?,
            false => None,
        };
        if let Some(purse) = &exchange.inherited.purse {
            purse.pay(&self.contract.price, self.host.clock.now())?;
        }
        exchange.record.cost.clone_from(&self.contract.price);
        let verdict =
            self.contract.requires_governance_token.then(|| tokens::verdict(self, exchange));
        let verdict = verdict.transpose()?;
        if verdict.is_some() || intent.is_some() {
            self.host.change(|change| {
                verdict.iter().chain(&intent).try_for_each(|token| token.use_up(change))
            })?;
        }
        exchange.record.governance_token_jti = verdict.map(|token| token.jti);
        exchange.record.intent_assertion_jti = intent.map(|token| token.jti);
        Ok(())
    }

    /// Whoever acts for the caller sees the answer, so is held to the same tier.
    fn check_tier(self, caller: &Authority, exchange: &Exchange) -> Result<(), Failure> {
        let Some(least) = self.contract.min_trust_tier else { return Ok(()) };
        if !caller.proof().is_proven() {
            return Err(crate::pipeline::unproven(
                "this endpoint asks for a trust tier, which counts only with proof of a key",
            ));
        }
        let view = self.host.directory.view();
        for id in [caller.id()].iter().chain(&exchange.record.via_agent_ids) {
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
