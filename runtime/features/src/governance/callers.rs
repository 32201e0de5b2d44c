//! Whom an agent serves. Scopes such as `knowledge:query` are the same for every owner, so they alone
//! cannot keep one owner's agents from another's notes or tools.

use agtp_core::{directory::Agent, files::Holder, setup::Setup};
use agtp_model::{Authority, Failure};

/// These serve only their own owner's agents unless `callers` lists more.
const PRIVATE_KINDS: [&str; 2] = ["memory", "mcp"];

/// Only the caller counts. It has chosen to lend its scope to whoever acts for it.
pub(crate) fn check_caller_allowed(
    setup: &Setup,
    target: &Agent,
    caller: &Agent,
    authority: &Authority,
) -> Result<(), Failure> {
    let proof = authority.proof();
    if target.holder.is_some() {
        let holder = proof.is_proven().then(|| Holder {
            agent: caller.id(),
            principal: authority.principal().map(String::from),
        });
        return target.check_holder(holder.as_ref());
    }
    let is_private = target.kind_name.as_deref().is_some_and(|kind| PRIVATE_KINDS.contains(&kind));
    // A tenant's border decides alone whom its agents serve.
    if target.tenant_id.is_some() || (!is_private && target.callers.is_none()) {
        return Ok(());
    }
    let ours = &target.profile;
    let theirs = &caller.profile;
    if (ours.issuer == theirs.issuer && ours.owner == theirs.owner && caller.tenant_id.is_none())
        || target.sponsor == Some(theirs.id)
        || (proof.is_proven() && caller.is_operator())
        || target.lists(caller, setup)
    {
        return Ok(());
    }
    let name = &ours.name;
    let id = theirs.id;
    let place = match target.sponsor {
        Some(_) => "its template in agtp-server.toml".to_owned(),
        None => format!("agents/{name}.host.toml, above [settings]"),
    };
    let explanation = format!(
        "{name} serves only its own owner's agents; its operator can add callers = [\"{id}\"] to {place}"
    );
    Err(Failure::new(403, "caller-not-allowed", explanation))
}
