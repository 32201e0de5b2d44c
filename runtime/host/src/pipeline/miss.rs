//! The most specific refusal for a well-formed request that leads to no endpoint.

use std::collections::BTreeSet;

use agtp_core::{directory::Agent, setup::Setup};
use agtp_model::{Failure, Floor};

pub(crate) struct RouteMiss<'a> {
    pub(crate) setup: &'a Setup,
    /// The verb on the wire, and what the policy made of it.
    pub(crate) sent: &'a str,
    pub(crate) method: &'a str,
    pub(crate) path: &'a str,
    pub(crate) is_admitted: bool,
    /// The verbs that would have worked at this path.
    pub(crate) allowed: BTreeSet<&'a str>,
}

impl RouteMiss<'_> {
    pub(crate) fn explain(self, caller: Option<&Agent>, target: Option<&Agent>) -> Failure {
        let Self { setup, sent, method, is_admitted, .. } = self;
        let is_ad_hoc = Floor::named(method).is_none() && !setup.verbs.contains(method);
        let is_one_sided = caller.is_some_and(|caller| {
            caller.profile.wildcards != setup.config.policies.wildcards_accepted
        });
        let tenant = target.and_then(|agent| agent.tenant.as_ref());
        if !is_admitted {
            self.not_allowed(&format!("this host's policy does not allow {sent}"))
        } else if tenant
            .is_some_and(|tenant| tenant.release.is_err() || target.is_some_and(lacks_its_kind))
        {
            let explanation = "its tenant's code cannot be loaded, or lacks this agent's kind; its administrators' `agtp-host tenant show` says more";
            Failure::new(503, "agent-unavailable", explanation)
        } else if is_ad_hoc && is_one_sided {
            let explanation = format!(
                "no endpoint here has {method}, and trying it takes the consent of both the caller's Identity Document and the host's policy; use a method of DISCOVER /methods"
            );
            Failure::new(262, "wildcards-required", explanation)
        } else if !self.allowed.is_empty() {
            self.not_allowed(&format!("this path has no {method}"))
        } else if target.is_some_and(lacks_its_kind) {
            Failure::new(
                503,
                "agent-unavailable",
                "this host's program lacks the agent's kind; its operator must run the one that has it",
            )
        } else {
            Failure::new(
                404,
                "endpoint-not-found",
                "nothing is at this path; DISCOVER /methods lists what there is",
            )
        }
    }

    fn not_allowed(self, cause: &str) -> Failure {
        let allowed = Vec::from_iter(self.allowed);
        let remedy =
            if allowed.is_empty() { "another method".to_owned() } else { allowed.join(" or ") };
        Failure::new(405, "method-not-allowed", format!("{cause}; use {remedy}"))
            .with("allowed_methods_for_path", allowed)
            .with("redirects_for_path", self.setup.policy.redirects_for_path(self.path))
    }
}

fn lacks_its_kind(agent: &Agent) -> bool {
    agent.kind.is_none() && agent.kind_name.is_some()
}
