//! Whom an agent serves. Scopes such as `knowledge:query` are the same for every owner, so they alone
//! cannot keep one owner's agents from another's notes or tools.

use agtp_model::{AgentId, AgentName, Failure, Invalid, Proof, quote};
use serde::{Deserialize, Serialize};

use crate::{directory::Agent, host::Host};

/// These serve only their own owner's agents unless `callers` lists more.
const PRIVATE_KINDS: [&str; 2] = ["memory", "mcp"];

/// An entry of `callers`.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub(crate) enum AllowedCaller {
    /// An agent of this host.
    Name(AgentName),
    Id(AgentId),
    Owner(String),
}

/// Only the caller counts. It has chosen to lend its scope to whoever acts for it.
pub(crate) fn check(
    host: &Host,
    target: &Agent,
    caller: &Agent,
    proof: Proof,
) -> Result<(), Failure> {
    let is_private = target.kind_name.as_deref().is_some_and(|kind| PRIVATE_KINDS.contains(&kind));
    if !is_private && target.callers.is_none() {
        return Ok(());
    }
    let (ours, theirs) = (&target.profile, &caller.profile);
    // Any registrar can write any owner, so an owner is one registrar's.
    let is_listed = |allowed: &AllowedCaller| match allowed {
        AllowedCaller::Name(name) => *name == theirs.name && caller.visit.is_none(),
        AllowedCaller::Id(id) => *id == theirs.id,
        AllowedCaller::Owner(owner) => {
            *owner == theirs.owner
                && [ours.issuer, host.registrar.public_key()].contains(&theirs.issuer)
        }
    };
    if (ours.issuer == theirs.issuer && ours.owner == theirs.owner)
        || (proof.is_proven() && caller.is_operator())
        || target.callers.iter().flatten().any(is_listed)
    {
        return Ok(());
    }
    let (name, id) = (&ours.name, theirs.id);
    let explanation = format!(
        "{name} serves only its own owner's agents; its operator can add callers = [\"{id}\"] to agents/{name}.host.toml, above [settings]"
    );
    Err(Failure::new(403, "caller-not-allowed", explanation))
}

impl TryFrom<String> for AllowedCaller {
    type Error = Invalid;

    fn try_from(text: String) -> Result<Self, Invalid> {
        let text = text.trim();
        let owner = text.strip_prefix("owner:").map(|owner| Self::Owner(owner.trim().to_owned()));
        owner
            .or_else(|| text.parse().ok().map(Self::Id))
            .or_else(|| text.parse().ok().map(Self::Name))
            .ok_or_else(|| {
                Invalid::new(format!(
                    "{} is no agent's name or id; write an owner like \"owner:Example Ltd\"",
                    quote(text)
                ))
            })
    }
}

impl From<AllowedCaller> for String {
    fn from(caller: AllowedCaller) -> Self {
        match caller {
            AllowedCaller::Name(name) => name.to_string(),
            AllowedCaller::Id(id) => id.to_string(),
            AllowedCaller::Owner(owner) => format!("owner:{owner}"),
        }
    }
}
