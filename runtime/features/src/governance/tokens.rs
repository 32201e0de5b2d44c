//! Tokens that a governance runtime signs, and that work once.

use agtp_model::{Digest, Failure, Invalid, PublicKey, Timestamp};
use agtp_wire::{
    header,
    signed::{GovernanceToken, Jws},
};
use serde::{Deserialize, de::DeserializeOwned};

use super::Governed;
use crate::{change::Change, pipeline::Exchange, rows};

const ID_BYTES_MAX: usize = 256;
/// A token is remembered for this long after its end, in case the clock is set back.
const MARGIN_SECONDS: i64 = 300;

/// `[policies.governance]`.
#[derive(Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(crate) struct GovernanceSection {
    /// With none, the host's registrar is the governance runtime.
    keys: Vec<PublicKey>,
}

/// A token that holds, unless it has been used.
pub(super) struct Unused {
    pub(super) jti: String,
    pub(super) kind: Kind,
    pub(super) expires_at: i64,
}

#[derive(Clone, Copy)]
pub(super) enum Kind {
    Verdict,
    Intent,
}

impl Kind {
    fn names(self) -> (&'static str, &'static str) {
        match self {
            Self::Verdict => (header::GOVERNANCE_TOKEN, "governance-token-invalid"),
            Self::Intent => (header::INTENT_ASSERTION, "intent-assertion-invalid"),
        }
    }

    pub(super) fn refuse(self, cause: impl std::fmt::Display) -> Failure {
        let (name, reason) = self.names();
        Failure::new(403, reason, format!("the {name} is refused: {cause}; get a new one"))
    }

    /// The claims of the request's token, if it has one, and a governance key has signed it.
    pub(super) fn claims<T: DeserializeOwned>(
        self,
        on: Governed<'_>,
    ) -> Result<Option<T>, Failure> {
        let Some(token) = on.request.headers.get(self.names().0) else { return Ok(None) };
        let (listed, own) =
            (&on.setup.config.policies.governance.keys, [on.host.registrar.public_key()]);
        let read = || {
            let (jws, keys) =
                (Jws::parse(token)?, if listed.is_empty() { &own[..] } else { listed });
            let claims = keys.iter().find_map(|key| jws.verify::<serde_json::Value>(key).ok());
            let claims = claims
                .ok_or_else(|| Invalid::new("no key of [policies.governance] has signed it"))?;
            serde_path_to_error::deserialize(claims.into_payload())
                .map_err(|cause| Invalid::new(format!("{:.200}", cause.to_string())))
        };
        read().map(Some).map_err(|cause| self.refuse(cause))
    }
}

impl Unused {
    /// It commits before its turn does, and before anything that the turn sends out.
    pub(super) fn use_up(&self, change: &mut Change<'_>) -> Result<(), Failure> {
        let key = rows::used_token(Digest::of_parts(&[
            self.kind.names().0.as_bytes(),
            self.jti.as_bytes(),
        ]));
        if !(1..=ID_BYTES_MAX).contains(&self.jti.len()) {
            return Err(self.kind.refuse(format!("its jti must have 1 to {ID_BYTES_MAX} bytes")));
        } else if change.get_unexpired::<()>(&key)?.is_some() {
            return Err(self.kind.refuse("it has been used"));
        }
        change.put_until(
            &key,
            (),
            Timestamp::from_unix_seconds(self.expires_at.saturating_add(MARGIN_SECONDS)),
        );
        Ok(())
    }
}

pub(super) fn verdict(on: Governed<'_>, exchange: &Exchange) -> Result<Unused, Failure> {
    let token: GovernanceToken = Kind::Verdict.claims(on)?.ok_or_else(|| {
        Failure::new(
            403,
            "governance-token-required",
            "each call to this endpoint needs a Governance-Token; get one for this very request",
        )
    })?;
    let checked =
        token.check((&on.host.server_id, exchange.owner()?.agent), on.request, Timestamp::now());
    checked.map_err(|cause| Kind::Verdict.refuse(cause))?;
    Ok(Unused { jti: token.jti, kind: Kind::Verdict, expires_at: token.exp })
}
