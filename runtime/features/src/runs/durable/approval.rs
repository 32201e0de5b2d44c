//! `[endpoint.approval]`. A request that matches becomes a run, whose handler is the host's own: it
//! waits for the decision, and then makes that very request as its caller.

use std::sync::Arc;

use agtp_agent::hosting::{Fault, Handler};
use agtp_core::request::{Granted, body_lane};
use agtp_model::{Contract, Escalation, EscalationReason};
use serde_json::{Value, json};

use super::driver::LoadedRun;
use crate::runs::rows::{ApprovalTerms, Route};

/// Returns the input, and the approval that the request must wait for, if any.
pub async fn approval_for(
    granted: &Granted<'_>,
    contract: &Contract,
    input: Value,
) -> (Value, Option<ApprovalTerms>) {
    let Some(approval) =
        contract.approval.as_ref().filter(|_| !granted.incoming.source.is_approved())
    else {
        return (input, None);
    };
    let terms = ApprovalTerms {
        recipient: approval.recipient.clone(),
        wait: approval.deadline.map(|period| period.get()),
    };
    let Some(when) = approval.when.clone() else { return (input, Some(terms)) };
    let is_slow = when.is_slow_for(&input);
    // Input that takes too long to match needs approval too.
    let check = move || (when.accepts(&input) != Some(false), input);
    let (matches, input) = body_lane(granted.caller.is_proven).run_if(is_slow, check).await;
    (input, matches.then_some(terms))
}

pub(super) fn handler(
    run: &LoadedRun,
    route: &Route,
    terms: &ApprovalTerms,
    is_the_hosts: bool,
) -> Handler {
    let request = &run.request;
    let below = route.path.trim_end_matches('/');
    let path = if is_the_hosts {
        route.path.clone()
    } else {
        format!("/agents/{}{below}", request.agent.id())
    };
    let context = json!({
        "agent": request.agent.profile.name,
        "endpoint": format!("{} {}", route.method, route.path),
        "caller": request.caller.id(),
        "principal_id": request.caller.principal(),
        "via_agent_ids": request.caller_key.via,
    });
    let mut escalation = Escalation::new(EscalationReason::ScopeLimit, context);
    escalation.recipient.clone_from(&terms.recipient);
    escalation.deadline = terms.wait.map(Into::into);
    let method = route.method.clone();
    Arc::new(move |input, cx| {
        let mut escalation = escalation.clone();
        escalation.context["input"] = input.clone();
        let method = method.clone();
        let path = path.clone();
        Box::pin(async move {
            cx.approval(escalation).await?;
            let answer = cx.on_behalf().send(&method, &path, input).await;
            answer.map_err(|error| Fault::Refused(error.failure().clone()))
        })
    })
}
