//! A request for a built-in method, and the checks that methods share.

use std::{ops::Deref, sync::Arc};

use agtp_model::{AgentId, Authority, Digest, Failure, PublicKey};

use super::{
    administrator::{AdminPower, Administrator},
    audience::Audience,
    caller::Authorizer,
    granted::Granted,
    idempotency_key::IdempotencyKey,
    receipt::Receipt,
    source::Certificate,
};
use crate::{
    directory::{Agent, View, mailbox_of},
    failures::{missing, unnamed},
    files::LifecycleAuth,
};

/// What a built-in's handler is given. It is a [`Granted`] request, so it has that type's methods too.
pub struct MethodCall<'a> {
    /// The request.
    pub granted: &'a Granted<'a>,
    /// The agent that the path names.
    pub target: Option<Arc<Agent>>,
    /// The hash of the session that it has entered.
    pub session: Option<Digest>,
    /// What the idempotency keys of its own calls derive from.
    pub base_key: Option<IdempotencyKey>,
    /// Where its chunks go, if it has asked for a stream.
    pub stream: Option<super::ChunkStream>,
    /// For what its record and its headers should say.
    pub receipt: &'a mut Receipt,
}

impl<'a> Deref for MethodCall<'a> {
    type Target = Granted<'a>;

    fn deref(&self) -> &Granted<'a> {
        self.granted
    }
}

impl MethodCall<'_> {
    /// The agent in the path, or else the host's own.
    pub fn target_or_host(&self, view: &View<'_>) -> Result<Arc<Agent>, Failure> {
        self.target.clone().map_or_else(|| view.host_agent(), Ok)
    }

    /// The agent that the call is about: the one in the path, or the one in its `agent_id`.
    pub fn subject(
        &mut self,
        view: &View<'_>,
        named: Option<AgentId>,
    ) -> Result<Arc<Agent>, Failure> {
        let agent = match (&self.target, named) {
            (Some(target), Some(id)) if target.id() != id => {
                return Err(Failure::new(
                    400,
                    "conflicting-agent",
                    "the path and agent_id name different agents; name one",
                ));
            }
            (Some(target), _) => Arc::clone(target),
            (None, Some(id)) => view.known(id)?,
            (None, None) => return Err(missing("agent_id")),
        };
        self.receipt.note_target(Some(&agent));
        Ok(agent)
    }

    /// The mailbox that the caller may read. Only a keyless agent need prove nothing.
    pub fn mailbox(&self) -> Result<AgentId, Failure> {
        let reader =
            match self.caller.agent.as_ref().filter(|agent| agent.profile.public_key.is_none()) {
                Some(keyless) => self.refuse_on_behalf().map(|()| keyless.id()),
                None => self.in_person().map(Authority::id),
            };
        Ok(mailbox_of(reader?, self.http_principal()))
    }

    /// That mailbox, and for an administrator the one that it shares with its fellows. One of the host
    /// also has every tenant's.
    pub fn mailboxes(&self) -> Result<Vec<AgentId>, Failure> {
        let shared = self.administrator.as_ref().and_then(Administrator::shared_mailbox);
        let mut all = Vec::from_iter([self.mailbox()?].into_iter().chain(shared));
        if self.administrator.as_ref().is_some_and(|admin| admin.power().covers(None)) {
            all.extend(self.setup.tenants.all().into_iter().map(|tenant| tenant.row.id));
        }
        Ok(all)
    }

    /// The zone that the caller searches in. An id that is not proven gets the host's.
    pub fn zone(&self, view: &View<'_>) -> Result<String, Failure> {
        let is_believed =
            |agent: &Arc<Agent>| self.proven().is_ok() || agent.profile.public_key.is_none();
        let agent = self.caller.agent.clone().filter(is_believed);
        Ok(agent.map_or_else(|| view.host_agent(), Ok)?.zone().to_owned())
    }

    /// Refuses all but an operator and the host's registrar.
    pub fn require_operator(&self) -> Result<(), Failure> {
        match (Audience::of(self), &self.authority) {
            (Audience::Operator, _) => Ok(()),
            (_, None) => Err(unnamed()),
            (_, Some(_)) => Err(Failure::new(
                403,
                "operator-only",
                "only an operator may do this; call as a proven agent that claims inspect:all",
            )),
        }
    }

    /// The agent in the path, if an operator or one of its tenant's administrators is asking.
    pub fn target_for_operator(&self) -> Result<Arc<Agent>, Failure> {
        if self.power_over(self.target.as_deref()).is_none() {
            self.require_operator()?;
        }
        self.target.clone().ok_or_else(|| missing("agent"))
    }

    /// The caller's power, if it is an administrator over this agent.
    pub fn power_over(&self, agent: Option<&Agent>) -> Option<AdminPower> {
        let power = self.administrator.as_ref()?.power();
        agent.is_some_and(|agent| power.covers(agent.tenant_id)).then_some(power)
    }

    /// Refuses all but an administrator and the host's registrar.
    pub fn require_admin(&self) -> Result<AdminPower, Failure> {
        if let Some(key) = self.caller.registrar.filter(|_| self.caller.has_own_registrars_key) {
            return Ok(AdminPower { authorized_by: Authorizer::Registrar(key), tenant: None });
        }
        self.administrator.as_ref().map(Administrator::power).ok_or_else(|| {
            let explanation = "only an administrator may do this; give its --profile, or on the host's own machine --dir";
            Failure::new(if self.caller.is_proven { 403 } else { 401 }, "admin-only", explanation)
        })
    }

    /// Refuses unless the client's certificate has this registrar's key.
    pub fn require_issuer(&mut self, issuer: PublicKey) -> Result<Authorizer, Failure> {
        self.require_certificate()?;
        if self.incoming.source.key() != Some(issuer) {
            let explanation = "the client certificate is not that of the agent's registrar; use the key that issued its Genesis";
            return Err(Failure::new(403, "genesis-issuer-mismatch", explanation)
                .with("mode", LifecycleAuth::GenesisIssuer));
        }
        self.receipt.note_caller_key(issuer.fingerprint());
        Ok(Authorizer::Registrar(issuer.fingerprint()))
    }

    /// Refuses a client that has presented no certificate.
    pub fn require_certificate(&self) -> Result<(), Failure> {
        if self.incoming.source.certificate() == Certificate::Absent {
            let explanation = "only the agent's registrar may do this; present its key in a TLS client certificate (agtp-host call --as registrar)";
            return Err(Failure::new(401, "genesis-issuer-cert-required", explanation)
                .with("mode", LifecycleAuth::GenesisIssuer));
        }
        Ok(())
    }
}
