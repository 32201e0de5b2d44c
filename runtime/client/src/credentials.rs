//! Who a client is.

use std::sync::Arc;

use agtp_model::{AgentId, ScopeSet, SecretKey};
use agtp_wire::signed::Signer;

/// An identity, and the way in which it is proven. The default is nobody.
#[derive(Clone, Debug, Default)]
pub struct Credentials {
    pub(crate) agent: Option<(AgentId, ScopeSet)>,
    pub(crate) signer: Option<Arc<Signer>>,
    pub(crate) certificate_key: Option<SecretKey>,
}

impl Credentials {
    /// An agent that signs each request, and claims `scope` unless a call says otherwise.
    pub fn signing(id: AgentId, scope: ScopeSet, key: &SecretKey) -> Self {
        Self {
            signer: Some(Arc::new(Signer::named(key, &id.to_string()))),
            ..Self::keyless(id, scope)
        }
    }

    /// An agent that proves its key once per connection, which spares the host a verification
    /// per request.
    pub fn certificate(id: AgentId, scope: ScopeSet, key: SecretKey) -> Self {
        Self { certificate_key: Some(key), ..Self::keyless(id, scope) }
    }

    /// An agent that only states its id.
    pub fn keyless(id: AgentId, scope: ScopeSet) -> Self {
        Self { agent: Some((id, scope)), ..Self::default() }
    }

    /// A registrar, which is known by its certificate and has no Agent-ID.
    pub fn registrar(key: SecretKey) -> Self {
        Self { certificate_key: Some(key), ..Self::default() }
    }
}
