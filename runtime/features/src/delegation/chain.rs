//! A `Delegation-Chain` that has been verified, and may lapse while its work runs.

use std::{collections::HashMap, sync::Arc};

use agtp_core::{
    directory::{Agent, Found, View},
    shard::Shard,
};
use agtp_model::{Failure, Reason, ScopeSet, Timestamp};
use agtp_wire::signed::{Delegation, Member};

/// A chain that held when its request came.
pub struct Chain {
    /// Its tokens, which have been verified.
    pub tokens: Delegation,
    /// What its last delegate may do on this host.
    pub scope: ScopeSet,
    pub(crate) expires_at: Timestamp,
    pub(crate) members: Vec<Arc<Agent>>,
}

impl Chain {
    /// Checks every hop afresh. Only the status of peers' agents is cached.
    pub async fn verify(shard: &Shard, tokens: Delegation) -> Result<Self, Failure> {
        let mut found = HashMap::new();
        for id in tokens.members() {
            found.insert(id, shard.directory().resolve(id).await?);
        }
        let mut members = Vec::new();
        let delegated = tokens.verify(shard.clock().now(), |id| match found.get(&id) {
            Some(Found::Agent(agent)) if agent.may_call().is_ok() => {
                members.push(Arc::clone(agent));
                Member::Active(agent.profile.public_key, agent.profile.grant.clone())
            }
            Some(Found::Agent(_)) => Member::Inactive,
            Some(Found::Unavailable) => Member::Unavailable,
            Some(Found::Nobody) | None => Member::Unknown,
        })?;
        for (hop, member) in members.iter().enumerate() {
            check_hops_after(member, hop, members.len())?;
        }
        let homes = members.iter().filter_map(|member| member.home.as_ref());
        let scope = homes.fold(delegated.scope, |scope, home| home.reach(&scope));
        Ok(Self { tokens, scope, expires_at: delegated.expires_at, members })
    }

    /// No turn commits on a chain that has lapsed, or lost a member, while it ran.
    pub fn check_still_holds(&self, view: &View<'_>, now: Timestamp) -> Result<(), Failure> {
        for (hop, member) in self.members.iter().enumerate() {
            let Some(member) = view.caller(member.id())? else { continue };
            if member.may_call().is_err() {
                return Err(Delegation::broken(
                    hop,
                    "member-inactive",
                    "its agent is out of service",
                ));
            }
            check_hops_after(&member, hop, self.members.len())?;
        }
        match self.expires_at <= now {
            true => Err(Delegation::broken(
                self.members.len() - 1,
                Reason::ChainExpired.as_str(),
                "it expired before the work was done",
            )),
            false => Ok(()),
        }
    }
}

/// Holds a chain of `length` hops to what the Identity Document of its member at `hop` allows.
fn check_hops_after(member: &Agent, hop: usize, length: usize) -> Result<(), Failure> {
    let Some(allowed) = member.profile.delegation_hops_max.map(usize::from) else { return Ok(()) };
    let first_refused = hop + allowed + 1;
    if first_refused >= length {
        return Ok(());
    }
    let name = &member.profile.name;
    let cause = match allowed {
        0 => format!("the Identity Document of {name} does not permit it to delegate"),
        _ => format!("it is past the max_delegation_depth of {name}, which is {allowed}"),
    };
    Err(Delegation::broken(first_refused, "depth-exceeded", cause))
}
