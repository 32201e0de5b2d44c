//! The gate: it makes a contract for a request whose endpoint does not exist. Four locks must be open:
//! the caller's opt-in, the host's policy, the caller's scope and its trust tier.

use std::{sync::Arc, time::Duration};

use agtp_core::{
    directory::Agent,
    failures::unnamed,
    files::GateMode,
    request::{Captures, Granted, InputReader, Receipt, RequestLine},
};
use agtp_model::{Failure, ScopeSet, Tier};
use agtp_recipes::Origin;
use agtp_wire::{Request, header};

use super::{
    Negotiation,
    active_contract::{ActiveContract, ContractRequest},
    attempts::GateLocks,
    contracts::{ContractTerms, issue_contract},
    rows::ContractRow,
    synthesis::Synthesizer,
};

const TTL_DEFAULT: Duration = Duration::from_secs(3600);

/// Whether the caller has opted in. Until it has, it is told nothing of the other locks.
pub fn asks_for_contract(request: &Request) -> bool {
    request.headers.get(header::ALLOW_RCNS).is_some_and(|wish| wish.eq_ignore_ascii_case("true"))
}

impl Negotiation {
    /// The contract, if the request is to run under it now. The offer of one is a 461.
    pub async fn pass_gate(
        self: &Arc<Self>,
        granted: &mut Granted<'_>,
        target: &Arc<Agent>,
        receipt: &mut Receipt,
    ) -> Result<(Arc<ActiveContract>, Captures), Failure> {
        let locks = self.open_locks(granted, target, receipt)?;
        let row = match self.newest_held(&ContractRequest::of(granted, target), |_| true)? {
            Some(offered) => offered,
            None => self.make_contract(granted, target, locks, receipt).await?,
        };
        if granted.setup.config.policies.rcns.mode == GateMode::Optimistic {
            return self.enter(&ContractRequest::of(granted, target), &row, receipt);
        }
        let mut offer = Failure::new(
            461,
            "contract-available",
            "nothing was run; to accept, repeat the request with synthesis_id in Contract-Synthesized",
        );
        offer.details = serde_json::from_value(row.offer()).unwrap_or_default();
        Err(offer)
    }

    fn open_locks(
        &self,
        granted: &Granted<'_>,
        target: &Agent,
        receipt: &mut Receipt,
    ) -> Result<GateLocks, Failure> {
        let policies = &granted.setup.config.policies;
        let holder = granted.caller_key()?;
        let agent = granted.caller.agent.as_ref().ok_or_else(unnamed)?;
        let tier = agent.trust.trust_tier;
        let scope: ScopeSet = "rcns:negotiate".parse().expect("a valid scope");
        let has_scope = granted.named()?.authorize(&scope, false);
        let locks = GateLocks {
            opt_in: true,
            policy: policies.rcns.enabled && policies.synthesis_enabled,
            scope: has_scope.is_ok(),
            // An id that is only stated has shown no tier, and a contract needs a stream to be noted on.
            trust: tier <= policies.rcns.min_trust_tier
                && agent.home.is_none()
                && (holder.is_proven
                    || agent.profile.public_key.is_none()
                    || tier > Tier::Verified),
        };
        let request = ContractRequest::of(granted, target);
        if !locks.policy {
            let explanation =
                "this host makes no contracts at its gate; use PROPOSE, or a declared endpoint";
            return Err(self.attempts.refuse(
                &request,
                Some(locks),
                "rcns-disabled",
                explanation,
                receipt,
            ));
        }
        has_scope?;
        if !locks.trust {
            let explanation = format!(
                "the gate is for this host's own agents of trust tier {} or better",
                u8::from(policies.rcns.min_trust_tier)
            );
            return Err(self.attempts.refuse(
                &request,
                Some(locks),
                "trust-tier-insufficient",
                explanation,
                receipt,
            ));
        }
        granted.refuse_on_behalf()?;
        self.attempts.check_rate(holder, policies.rcns.rate_limit_per_minute.0)?;
        Ok(locks)
    }

    async fn make_contract(
        self: &Arc<Self>,
        granted: &mut Granted<'_>,
        target: &Arc<Agent>,
        locks: GateLocks,
        receipt: &mut Receipt,
    ) -> Result<ContractRow, Failure> {
        let fields = InputReader { node: &self.node, granted, receipt }.untyped_fields().await?;
        let input_schema = agtp_recipes::schema_of(&fields);
        drop(fields);
        let holder = granted.caller_key()?.clone();
        let search = {
            let caller = granted.named()?.clone();
            let target = Arc::clone(target);
            let RequestLine { verb, path } = granted.line.clone();
            move |this: &Self| {
                Synthesizer::new(this, &caller, target)?.for_request(&verb, &path, &input_schema)
            }
        };
        let plan =
            self.node.run_blocking(holder.is_proven, self, search).await.map_err(|failure| {
                let reason = match failure.status {
                    262 | 455 => return failure,
                    463 => "composition-impossible",
                    _ => "synthesis-error",
                };
                self.attempts.refuse(
                    &ContractRequest::of(granted, target),
                    Some(locks),
                    reason,
                    failure.explanation,
                    receipt,
                )
            })?;
        let rcns = &granted.setup.config.policies.rcns;
        let terms = ContractTerms {
            holder,
            target: target.id(),
            origin: Origin::RcnsGate,
            is_persistent: false,
            lifetime: rcns.contract_ttl_seconds.map_or(TTL_DEFAULT, |ttl| ttl.duration()),
            session_id: granted.ids.session_id.clone(),
            must_be_presented: rcns.mode == GateMode::ConfirmFirst,
            published_by: None,
        };
        self.shard.transaction(|tx| issue_contract(tx, plan, terms))
    }
}

impl<'a> ContractRequest<'a> {
    fn of(granted: &'a Granted<'_>, target: &Agent) -> Self {
        Self {
            setup: &granted.setup,
            line: &granted.line,
            caller: &granted.caller,
            target: target.id(),
        }
    }
}
