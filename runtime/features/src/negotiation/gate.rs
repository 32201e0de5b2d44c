//! The four locks between a request for an endpoint that is not there and a contract for it.

use std::{sync::Arc, time::Duration};

use agtp_model::{Authority, Failure, ScopeSet};
use agtp_recipes::Origin;
use agtp_wire::{Request, header};
use serde_json::{Value, json};

use super::{
    attempts::refuse,
    contracts::{self, Terms},
    held,
    settings::Delivery,
    synthesis::Synthesizer,
};
use crate::{
    directory::Agent,
    host::Host,
    pipeline::{Destination, Exchange, fields_of},
    setup::Setup,
};

const TTL_DEFAULT: Duration = Duration::from_secs(3600);

/// The caller's lock. While it is closed, nothing is said of the others.
pub(crate) fn is_asked_for(request: &Request) -> bool {
    request.headers.get(header::ALLOW_RCNS).is_some_and(|wish| wish.eq_ignore_ascii_case("true"))
}

/// Where the request goes if it is to run now. The offer of a contract is a 461.
pub(crate) async fn pass(
    (host, setup): (&Arc<Host>, &Setup),
    request: &Request,
    (agent, caller): (&Agent, &Authority),
    target: &Arc<Agent>,
    exchange: &mut Exchange,
) -> Result<Destination, Failure> {
    let (policies, holder, tier) =
        (&setup.config.policies, exchange.owner()?, agent.trust.trust_tier);
    let scope: ScopeSet = "rcns:negotiate".parse().expect("a valid scope");
    let (is_enabled, has_scope) =
        (policies.rcns.enabled && policies.synthesis_enabled, caller.authorize(&scope, false));
    // An id that is only stated has shown no tier, and a contract needs a stream to be noted on.
    let is_trusted = tier <= policies.rcns.min_trust_tier
        && agent.visit.is_none()
        && (holder.is_proven
            || agent.profile.public_key.is_none()
            || tier > agtp_model::Tier::Verified);
    let gate = json!({"trust_tier": tier, "locks": {"opt_in": true, "policy": is_enabled, "scope": has_scope.is_ok(), "trust": is_trusted}});
    if !is_enabled {
        return Err(refuse(
            host,
            exchange,
            (
                "rcns-disabled",
                "this host makes no contracts at its gate; use PROPOSE, or a declared endpoint"
                    .to_owned(),
            ),
            gate,
        ));
    }
    has_scope?;
    if !is_trusted {
        let explanation = format!(
            "the gate is for this host's own agents of trust tier {} or better",
            u8::from(policies.rcns.min_trust_tier)
        );
        return Err(refuse(host, exchange, ("trust-tier-insufficient", explanation), gate));
    }
    crate::floor::refuse_stand_in(exchange)?;
    host.attempts.check_rate(&holder, policies.rcns.rate_limit_per_minute.0)?;

    let row = match held::for_pair(host, target.id(), exchange, |_| true)? {
        Some(offered) => offered,
        None => {
            let input_schema = agtp_recipes::schema_of(&fields_of(host, request, exchange).await?);
            let [method, path] = [&exchange.record.method, &exchange.record.path]
                .map(|text| text.clone().unwrap_or_default());
            let (asker, asked) = (caller.clone(), Arc::clone(target));
            let plan = host.work_slowly(holder.is_proven, move |host| {
                Synthesizer::new(host, &asker, asked)?.for_request((&method, &path), &input_schema)
            });
            let plan = plan.await.map_err(|failure| no_contract(host, exchange, failure, gate))?;
            let terms = Terms {
                holder,
                target: target.id(),
                origin: Origin::RcnsGate,
                is_persistent: false,
                lifetime: policies
                    .rcns
                    .contract_ttl_seconds
                    .map_or(TTL_DEFAULT, |ttl| ttl.duration()),
                session_id: exchange.record.session_id.clone(),
                must_be_presented: policies.rcns.mode == Delivery::ConfirmFirst,
            };
            host.change(|change| contracts::issue(change, plan, terms))?
        }
    };
    if policies.rcns.mode == Delivery::Optimistic {
        return held::enter(host, setup, (&row, target.id()), exchange);
    }
    let mut offer = Failure::new(
        461,
        "contract-available",
        "nothing was run; to accept, repeat the request with synthesis_id in Contract-Synthesized",
    );
    offer.details = serde_json::from_value(row.offer()).unwrap_or_default();
    Err(offer)
}

fn no_contract(host: &Host, exchange: &mut Exchange, failure: Failure, gate: Value) -> Failure {
    match failure.status {
        262 | 455 => failure,
        463 => refuse(host, exchange, ("composition-impossible", failure.explanation), gate),
        _ => refuse(host, exchange, ("synthesis-error", failure.explanation), gate),
    }
}
