//! Whom an agent serves. Scopes such as `knowledge:query` are the same for every owner, so they alone
//! cannot keep one owner's agents from another's notes or tools.

use agtp_model::{AgentId, AgentName, Failure, Invalid, Proof, quote};
use serde::{Deserialize, Serialize};

use crate::{deployment::Config, directory::Agent, host::Host, rows::AgentRow};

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

/// Its own list, or its template's as that stands now. If it may be from any of several templates, only
/// those whom they all list.
pub(crate) fn listed_for(row: &AgentRow, config: &Config) -> Option<Vec<AllowedCaller>> {
    let templates = row.templates.iter().map(|name| config.templates.get(name));
    let mut lists = templates.map(|template| template?.callers.as_ref());
    let Some(first) = lists.next() else { return row.callers.clone() };
    let is_in_all = |caller: &&AllowedCaller| {
        lists.clone().all(|list| list.is_some_and(|list| list.contains(caller)))
    };
    Some(first?.iter().filter(is_in_all).cloned().collect())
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
        || target.sponsor == Some(theirs.id)
        || (proof.is_proven() && caller.is_operator())
        || target.callers.iter().flatten().any(is_listed)
    {
        return Ok(());
    }
    let (name, id) = (&ours.name, theirs.id);
    let place = match target.sponsor {
        Some(_) => "its template in agtp-server.toml".to_owned(),
        None => format!("agents/{name}.host.toml, above [settings]"),
    };
    let explanation = format!(
        "{name} serves only its own owner's agents; its operator can add callers = [\"{id}\"] to {place}"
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
