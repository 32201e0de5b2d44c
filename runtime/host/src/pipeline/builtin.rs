//! The last stages for a request to a built-in method, which the host answers itself.

use agtp_core::{
    request::{Answer, Audience, CallerKey, Captures, InputReader, MethodCall, ZoneLimits},
    setup::Builtin,
};
use agtp_features::idempotency::KeyCheck;
use agtp_model::Failure;

use super::{Pipeline, authorize::AuthorizedRequest, pending::Pending, route::Access};

impl Pipeline {
    pub(super) async fn answer_builtin(
        &self,
        AuthorizedRequest { mut granted, target }: AuthorizedRequest<'_>,
        routed: &'static Builtin,
        captures: Captures,
        chunks: Option<&agtp_core::request::ChunkSender>,
        pending: &mut Pending,
    ) -> Result<Answer, Failure> {
        let Pending { receipt, parts, session, .. } = pending;
        let features = &self.features;
        let target_id = target.agent.id();
        // The method's own scope (455), the zone (457), and whom the agent serves (403).
        if let (Some(authorize), Some(agent), Some(authority)) =
            (routed.spec.authorize, &granted.caller.agent, &granted.authority)
        {
            authorize(authority, agent.is_peer_host())?;
        }
        if target_id != self.shard.host_id() {
            let zones = ZoneLimits::of(&self.shard.view(), &granted)?;
            match target.access {
                Access::Agent => {
                    zones.check(&target.agent)?;
                    if Audience::of(&granted) != Audience::Operator {
                        let caller = granted.caller.key.as_ref().and_then(CallerKey::as_holder);
                        target.agent.check_holder(caller.as_ref())?;
                    }
                }
                Access::Discovery | Access::Open => zones.check_public(&target.agent)?,
            }
        }
        // The input (400, 422), and then its key, session and task (401, 409, 410).
        let mut reader = InputReader { node: &self.node, granted: &mut granted, receipt };
        let (builtin @ Builtin { spec, contract, .. }, input) =
            reader.for_builtin(routed, captures).await?;
        let key_use = match features
            .idempotency
            .check(&granted, target_id, contract, &input, receipt, parts)
            .await?
        {
            KeyCheck::Repeat(reply) => return Ok(reply.into()),
            KeyCheck::New(key_use) => key_use,
        };
        *session = features
            .sessions
            .enter(&mut granted, target_id, spec.session, contract, receipt, parts)
            .await?;
        if !spec.ignores_pause {
            features.escalations.check_not_paused(&granted, target_id, parts)?;
        }
        granted.time_limit.check_ttl(self.node.clock())?;

        receipt.set_acts(contract.acts());
        let target = target.is_addressed.then_some(target.agent);
        let call = MethodCall {
            granted: &granted,
            target,
            session: *session,
            base_key: key_use.base_key,
            stream: agtp_core::request::ChunkStream::of(&self.shard, &granted, chunks),
            receipt,
        };
        let answer = agtp_features::answer_builtin(features, builtin, input, call).await?;
        // A method that changes something reports its result even if the TTL has run out.
        if !contract.acts() {
            granted.time_limit.check_ttl(self.node.clock())?;
        }
        Ok(answer)
    }
}
