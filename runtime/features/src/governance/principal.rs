//! The verbs that `[policies.oauth]` allows only for a principal.

use agtp_core::{
    request::{Caller, Inherited, Source},
    setup::Setup,
};
use agtp_model::{Failure, Proof};

/// Refuses a request that needs a principal and has none. An agent that calls for itself from its own
/// turn has no token, and nor has a registrar. Any other way to the verb needs one, so that no recipe,
/// task or EXECUTE leads round the rule.
pub fn require_principal(
    setup: &Setup,
    verb: &str,
    source: &Source,
    caller: &Caller,
    inherited: &Inherited,
) -> Result<(), Failure> {
    let is_required = setup.oauth.as_ref().is_some_and(|oauth| oauth.is_required_for(verb));
    let is_excused = || {
        source.is_undo()
            || caller.registrar.is_some()
            || source.internal().is_some_and(|call| call.proof == Proof::Hosted)
    };
    if is_required && inherited.principal.is_none() && !is_excused() {
        return Err(Failure::new(
            401,
            "oauth-required",
            format!("{verb} needs a principal here; send Authorization: Bearer with a token"),
        ));
    }
    Ok(())
}
