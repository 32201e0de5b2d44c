//! What ties a request to earlier ones: its key, its session and its task.

use std::sync::Arc;

use agtp_model::{AgentId, Authority, Contract, Digest, Failure, HandlerType};
use serde_json::Value;

use super::{
    Exchange, Peer, Reply,
    idempotency::{self, Claim, Use},
};
use crate::{
    delegation::Chain,
    error::internal,
    escalations,
    floor::Builtin,
    host::Host,
    inbox::Delivery,
    negotiation::Held,
    reminders::Due,
    rows::{Key, Owner},
    runs::Conclusion,
    sessions::{self, Entered},
};

/// What a request holds until it is sealed, and what the seal settles for it.
#[derive(Default)]
pub(crate) struct Ties {
    /// Its caller, if one is believed.
    pub(crate) owner: Option<Owner>,
    /// Its target, if that and its caller must be in service for it.
    pub(super) target_in_service: Option<AgentId>,
    /// Its target, if a pause of its task holds it up.
    pausable_at: Option<AgentId>,
    pub(crate) chain: Option<Arc<Chain>>,
    /// The most that its Agent Certificate lets it claim.
    pub(crate) commitment: Option<agtp_model::ScopeSet>,
    /// The key that it states.
    pub(super) stated_key: Option<String>,
    pub(crate) claim: Option<Claim>,
    /// What the keys of its own calls derive from.
    pub(crate) base_key: Option<Key>,
    pub(crate) session: Option<Entered>,
    /// The reminder that made it.
    pub(crate) reminder: Option<Arc<Due>>,
    /// The notification that it delivers.
    pub(crate) delivery: Option<Arc<Delivery>>,
    /// The contract that it runs under.
    pub(crate) contract: Option<Arc<Held>>,
    /// The end of the run that it began.
    pub(crate) conclusion: Option<Conclusion>,
}

/// A request whose input is valid.
pub(super) struct Checked<'a> {
    pub(super) target: AgentId,
    pub(super) contract: &'a Contract,
    pub(super) builtin: Option<Builtin>,
    pub(super) input: &'a Value,
}

/// Returns the first reply if the request is a repeat. Otherwise it lets the request into its
/// session, which may narrow its caller, and checks that its task is not paused.
pub(super) async fn bind(
    (host, peer): (&Arc<Host>, &Peer),
    request: Checked<'_>,
    caller: Option<&mut Authority>,
    exchange: &mut Exchange,
) -> Result<Option<Reply>, Failure> {
    let (Some(caller), Some(owner)) = (caller, exchange.ties.owner.clone()) else {
        return Ok(None);
    };
    let Checked { target, contract, builtin, input } = request;
    let derived = peer.hosted().and_then(|hosted| hosted.key);
    // A step's key is its run's, whatever its input says.
    let stated = exchange.ties.stated_key.as_ref().filter(|_| exchange.record.step.is_none());
    let chosen = stated.map(|text| Key::chosen(host, &owner, text));
    exchange.ties.base_key = derived.map(|key| key.expiring(host));
    // A reminder or a notification moves on with its turn, and so needs no key. A run outlasts a
    // restart, so the request that is then made again must find it.
    let is_errand = exchange.ties.reminder.is_some() || exchange.ties.delivery.is_some();
    let needs_key = contract.acts() && (!is_errand || contract.handler == HandlerType::Composition);
    if let Some(key) = chosen.or(derived).filter(|_| needs_key) {
        let (method, path) = (&contract.method, &contract.path);
        let whole =
            (target, method, path, exchange.is_enveloped, &exchange.record.session_id, input);
        let request = Digest::of(serde_json::to_vec(&whole).map_err(internal)?);
        match idempotency::take(host, key, request, owner.account(), contract).await? {
            Use::Repeat(reply) => return Ok(Some(exchange.repeat(reply))),
            Use::First(claim) => {
                (exchange.ties.base_key, exchange.ties.claim) = (Some(claim.base()), Some(claim))
            }
        }
    }
    if let Some(id) = exchange
        .record
        .session_id
        .as_deref()
        .filter(|_| builtin.is_none_or(Builtin::runs_in_session))
    {
        let entered = sessions::enter(
            host,
            id,
            &owner,
            matches!(builtin, None | Some(Builtin::Delegate)).then_some(target),
        )
        .await?;
        let scopes = exchange.ties.session.insert(entered).scopes.as_ref();
        if let Some(scopes) = scopes {
            *caller = caller.within(scopes);
            exchange.record.scope = Some(caller.scope().clone());
            caller.authorize(&contract.required_scopes, false)?;
        }
    }
    let is_oversight =
        builtin.map_or(matches!(&*contract.method, "ESCALATE"), Builtin::ignores_pause);
    exchange.ties.pausable_at = (!is_oversight && !exchange.is_undo()).then_some(target);
    exchange.check_not_paused(host)?;
    exchange.ties.claim.as_ref().map_or(Ok(()), Claim::note_attempt)?;
    Ok(None)
}

impl Exchange {
    /// Refuses a request whose task waits for a decision. It is asked again when its work begins.
    pub(crate) fn check_not_paused(&self, host: &Host) -> Result<(), Failure> {
        match (&self.ties.owner, &self.record.task_id, self.ties.pausable_at) {
            (Some(owner), Some(task_id), Some(target)) => {
                escalations::check_not_paused(host, owner, self.is_over_http(), task_id, target)
            }
            _ => Ok(()),
        }
    }
}
