//! Who a client is.

use std::{sync::Arc, time::Duration};

use agtp_model::{AgentId, Invalid, ScopeSet, SecretKey, Timestamp};
use agtp_wire::{
    certificate::AgentCertificate,
    signed::{Delegation, Signer},
};
use rustls::pki_types::CertificateDer;

/// An identity, and the way in which it is proven. The default is nobody.
#[derive(Clone, Debug, Default)]
pub struct Credentials {
    pub(crate) agent: Option<(AgentId, ScopeSet)>,
    pub(crate) signer: Option<Arc<Signer>>,
    pub(crate) certificate_key: Option<SecretKey>,
    /// An Agent Certificate for that key, and any that lead to its authority.
    pub(crate) certificates: Vec<CertificateDer<'static>>,
    /// The agent's key, whichever way it is proven.
    key: Option<SecretKey>,
}

impl Credentials {
    /// An agent that signs each request, and claims `scope` unless a call says otherwise.
    pub fn signing(id: AgentId, scope: ScopeSet, key: &SecretKey) -> Self {
        Self {
            signer: Some(Arc::new(Signer::named(key, &id.to_string()))),
            key: Some(key.clone()),
            ..Self::keyless(id, scope)
        }
    }

    /// An agent that proves its key once per connection, which spares the host a verification
    /// per request.
    pub fn certificate(id: AgentId, scope: ScopeSet, key: SecretKey) -> Self {
        Self { certificate_key: Some(key.clone()), key: Some(key), ..Self::keyless(id, scope) }
    }

    /// The same agent, presenting the Agent Certificate in this PEM text, and by default claiming
    /// no more than that allows. If `key` is not the agent's own, begin with [`signing`](Self::signing).
    pub fn presenting(mut self, pem: &str, key: SecretKey) -> Result<Self, Invalid> {
        self.certificates = crate::pem::certificates(pem)?;
        let stated = AgentCertificate::read(&self.certificates[0])?;
        if stated.public_key != Some(key.public_key()) {
            return Err(Invalid::new("the certificate is for another key; issue it again"));
        }
        self.agent = self.agent.map(|(id, scope)| (id, scope.within(&stated.scope)));
        Ok(Self { certificate_key: Some(key), ..self })
    }

    /// An agent that only states its id.
    pub fn keyless(id: AgentId, scope: ScopeSet) -> Self {
        Self { agent: Some((id, scope)), ..Self::default() }
    }

    /// Hands part of this agent's scope to another for a time, or with `under`, part of what was
    /// handed to this agent. The chain serves as a DELEGATE's `delegation_token`, and as the
    /// delegate's own `Delegation-Chain`.
    pub fn delegate(
        &self,
        to: AgentId,
        scope: ScopeSet,
        lifetime: Duration,
        under: Option<&Delegation>,
    ) -> Result<Delegation, Invalid> {
        let (Some((id, own)), Some(key)) = (&self.agent, &self.key) else {
            return Err(Invalid::new("only an agent that has a key can delegate"));
        };
        let time = (Timestamp::now(), lifetime);
        let parent =
            under.cloned().unwrap_or_else(|| Delegation::originate(*id, key, own.clone(), time));
        let held = parent.unverified_scope().unwrap_or_default();
        let fault = if parent.delegate() != *id {
            "the chain ends with another agent; use one that was made for this one".to_owned()
        } else if !scope.is_strict_subset_of(&held) {
            format!(
                "a delegate must get less than its parent, which has \"{held}\"; give a smaller scope"
            )
        } else if !(1..=Delegation::LIFETIME_MAX.as_secs()).contains(&lifetime.as_secs()) {
            "a token lasts from a second to 24 hours; give such a time".to_owned()
        } else {
            return Ok(parent.extend(key, (to, scope), time));
        };
        Err(Invalid::new(fault))
    }

    /// A registrar, which is known by its certificate and has no Agent-ID.
    pub fn registrar(key: SecretKey) -> Self {
        Self { certificate_key: Some(key), ..Self::default() }
    }

    /// The same agent, which shows its key in a certificate and signs nothing.
    #[must_use]
    pub fn by_certificate(self) -> Self {
        Self { signer: None, certificate_key: self.key.clone(), ..self }
    }
}
