//! Tokens that a governance runtime signs, and that work once.

use agtp_core::{request::Granted, shard::Transaction};
use agtp_model::{Digest, Failure, Invalid, Timestamp};
use agtp_wire::{
    header,
    signed::{GovernanceToken, Jws},
};
use serde::de::DeserializeOwned;

use super::{Governance, rows::USED_TOKENS};

const ID_BYTES_MAX: usize = 256;
/// A token is remembered for this long after its end, in case the clock is set back.
const MARGIN_SECONDS: i64 = 300;

/// A token that holds, unless it has been used.
pub(crate) struct CheckedToken {
    pub(crate) jti: String,
    pub(crate) kind: SingleUse,
    pub(crate) expires_at: i64,
}

#[derive(Clone, Copy)]
pub(crate) enum SingleUse {
    GovernanceToken,
    IntentAssertion,
}

impl SingleUse {
    fn names(self) -> (&'static str, &'static str) {
        match self {
            Self::GovernanceToken => (header::GOVERNANCE_TOKEN, "governance-token-invalid"),
            Self::IntentAssertion => (header::INTENT_ASSERTION, "intent-assertion-invalid"),
        }
    }

    pub(crate) fn refuse(self, cause: impl std::fmt::Display) -> Failure {
        let (name, reason) = self.names();
        Failure::new(403, reason, format!("the {name} is refused: {cause}; get a new one"))
    }

    /// The claims of the request's token, if it has one, and a governance key has signed it.
    pub(crate) fn claims<T: DeserializeOwned>(
        self,
        granted: &Granted<'_>,
    ) -> Result<Option<T>, Failure> {
        let Some(token) = granted.incoming.header(self.names().0) else { return Ok(None) };
        let registrar = granted.setup.registrar();
        let keys = match &granted.setup.config.policies.governance.keys[..] {
            [] => registrar.as_slice(),
            listed => listed,
        };
        let read = || {
            let jws = Jws::parse(token)?;
            let claims = keys.iter().find_map(|key| jws.verify::<serde_json::Value>(key).ok());
            let claims = claims
                .ok_or_else(|| Invalid::new("no key of [policies.governance] has signed it"))?;
            serde_path_to_error::deserialize(claims.into_payload())
                .map_err(|cause| Invalid::new(format!("{:.200}", cause.to_string())))
        };
        read().map(Some).map_err(|cause| self.refuse(cause))
    }
}

impl CheckedToken {
    /// It commits before its turn does, and before anything that the turn sends out.
    pub(crate) fn use_up(&self, tx: &mut Transaction<'_>) -> Result<(), Failure> {
        let key = USED_TOKENS
            .key(Digest::of_parts(&[self.kind.names().0.as_bytes(), self.jti.as_bytes()]));
        if !(1..=ID_BYTES_MAX).contains(&self.jti.len()) {
            return Err(self.kind.refuse(format!("its jti must have 1 to {ID_BYTES_MAX} bytes")));
        } else if tx.get_unexpired(&key)?.is_some() {
            return Err(self.kind.refuse("it has been used"));
        }
        tx.put_until(
            &key,
            &(),
            Timestamp::from_unix_seconds(self.expires_at.saturating_add(MARGIN_SECONDS)),
        );
        Ok(())
    }
}

impl Governance {
    /// The request's Governance Token, which must be for this very request.
    pub(super) fn governance_token(&self, granted: &Granted<'_>) -> Result<CheckedToken, Failure> {
        let kind = SingleUse::GovernanceToken;
        let token: GovernanceToken = kind.claims(granted)?.ok_or_else(|| {
            Failure::new(
                403,
                "governance-token-required",
                "each call to this endpoint needs a Governance-Token; get one for this very request",
            )
        })?;
        let parties = (self.node.server_id(), granted.caller_key()?.agent);
        token
            .check(parties, granted.incoming.request, self.shard.clock().now())
            .map_err(|cause| kind.refuse(cause))?;
        Ok(CheckedToken { jti: token.jti, kind, expires_at: token.exp })
    }
}
