//! The one router: from a verb and a path to an endpoint. Requests, the checks of recipes and price
//! quotes all ask it, so they cannot disagree.

use std::{collections::BTreeSet, sync::Arc};

use agtp_agent::{Kind, hosting::Binding};
use agtp_model::Contract;

use super::{Setup, builtins::Builtin};

/// A verb and a path, after the method policy's aliases and redirects.
pub struct RewrittenLine<'a> {
    /// The verb that is routed.
    pub verb: &'a str,
    /// The path that is routed.
    pub path: &'a str,
    /// The verb after its alias, and before any redirect.
    pub dealiased: &'a str,
    /// Whether a redirect applied.
    pub is_redirected: bool,
    /// Whether the policy disallows the verb as it was sent, or as it was dealiased.
    pub is_disallowed: bool,
}

/// Where a request leads.
#[derive(Clone)]
pub enum Endpoint {
    /// The host answers.
    Builtin(&'static Builtin),
    /// The agent's handler or recipe answers.
    Handler(Arc<Binding>),
    /// A peer answers a recipe's step. Its contract is not known here, so this one allows anything.
    Peer(Arc<Contract>),
}

/// The endpoints that one path can lead to.
pub struct Routes<'a, S> {
    /// The whole path, which built-ins are matched against.
    pub whole: &'a [S],
    /// The part of it below the agent, which handlers are matched against.
    pub below: &'a [S],
    /// What the agent serves.
    pub kind: Option<&'a Kind>,
    /// True for a reminder or a notification. Those reach private endpoints too, and never a built-in.
    pub is_own_work: bool,
}

impl Setup {
    /// Applies the method policy.
    pub fn rewrite<'a>(
        &'a self,
        sent: &'a str,
        path: &'a str,
        is_over_http: bool,
    ) -> RewrittenLine<'a> {
        let dealiased = self.policy.dealias(sent, is_over_http);
        let is_disallowed = self.policy.disallows(sent) || self.policy.disallows(dealiased);
        let redirect = self.policy.redirect([sent, dealiased], path).filter(|_| !is_disallowed);
        let (verb, path) = redirect.unwrap_or((dealiased, path));
        RewrittenLine { verb, path, dealiased, is_redirected: redirect.is_some(), is_disallowed }
    }

    /// The endpoint for a verb. A built-in comes first, unless it yields or the operator overrides it.
    pub fn find_endpoint<S: AsRef<str>>(
        &self,
        verb: &str,
        routes: &Routes<'_, S>,
    ) -> Option<Endpoint> {
        let handler = || routes.handler(verb).map(|binding| Endpoint::Handler(Arc::clone(binding)));
        let builtin = self.builtins.router().find(verb, routes.whole);
        match builtin
            .filter(|route| !routes.is_own_work && !self.overrides(verb, route.template.as_str()))
        {
            Some(route) if route.to.spec.yields_to_handler => {
                handler().or(Some(Endpoint::Builtin(&route.to)))
            }
            Some(route) => Some(Endpoint::Builtin(&route.to)),
            None => handler(),
        }
    }

    /// The verbs that lead somewhere at a path.
    pub fn verbs_at<'a, S: AsRef<str>>(&self, routes: &Routes<'a, S>) -> BTreeSet<&'a str> {
        let mut verbs = self.builtins.router().methods_at(routes.whole);
        let own = routes.kind.into_iter().flat_map(|kind| kind.router().methods_at(routes.below));
        verbs.extend(own.filter(|verb| routes.handler(verb).is_some()));
        verbs.retain(|verb| self.offers(verb));
        verbs
    }
}

impl<'a, S: AsRef<str>> Routes<'a, S> {
    /// The agent's own endpoint for a verb.
    pub fn handler(&self, verb: &str) -> Option<&'a Arc<Binding>> {
        let binding = &self.kind?.router().find(verb, self.below)?.to;
        (self.is_own_work || !binding.is_private).then_some(binding)
    }
}

impl Endpoint {
    /// Its contract.
    pub fn contract(&self) -> &Contract {
        match self {
            Self::Builtin(builtin) => &builtin.contract,
            Self::Handler(binding) => &binding.contract,
            Self::Peer(contract) => contract,
        }
    }
}
