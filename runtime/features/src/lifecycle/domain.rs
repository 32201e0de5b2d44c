//! `DEACTIVATE /domains/{domain}`: a registrar suspends the agents that it issued for a domain.

use std::sync::Arc;

use agtp_core::{
    directory::Mark,
    request::{Method, MethodCall, Reply},
    setup::MethodSpec,
};
use agtp_model::{Failure, Impact, Status};
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::json;

use super::{Lifecycle, step::StatusChange};

const AGENTS_PER_CALL_MAX: usize = 1000;

#[derive(Deserialize, JsonSchema)]
struct Input {
    /// The `org_domain` of their Geneses.
    domain: String,
    /// Why, for each event.
    #[schemars(length(max = 1024))]
    reason: Option<String>,
}

/// DEACTIVATE: suspends the agents that a registrar issued for a domain.
pub(crate) fn suspend_domain_method() -> Method<Arc<Lifecycle>> {
    let spec = MethodSpec::new(
        "DEACTIVATE",
        &["/domains/{domain}"],
        "Suspends the agents that a registrar issued for a domain.",
    );
    Method::new(
        MethodSpec { impact: Impact::Reversible, is_open: true, ..spec },
        Lifecycle::suspend_domain,
    )
}

impl Lifecycle {
    /// Whoever holds a key finds only the agents that it has issued. An administrator stands for the
    /// host's registrar.
    async fn suspend_domain(
        self: &Arc<Self>,
        Input { domain, reason }: Input,
        mut call: MethodCall<'_>,
    ) -> Result<Reply, Failure> {
        let own = self.node.registrar().public_key();
        let (issuer, authorized_by) = match call.administrator {
            Some(_) => (own, call.require_admin()?.require_host()?.authorized_by),
            None => {
                let issuer = call.incoming.source.key().unwrap_or(own);
                (issuer, call.require_issuer(issuer)?)
            }
        };
        let keys = if issuer == own { call.setup.own_registrars() } else { vec![issuer] };
        let marks = Vec::from_iter(keys.iter().map(|key| Mark::active_in(key, &domain)));
        let active =
            || marks.iter().flat_map(|mark| self.shard.directory().names(Some(*mark), None));
        let agents = active().take(AGENTS_PER_CALL_MAX).collect::<Result<Vec<_>, _>>()?;
        let mut suspended = Vec::new();
        for (_, agent) in agents {
            let change = StatusChange {
                wanted: Status::Suspended,
                authorized_by,
                reason: reason.clone(),
                ..StatusChange::default()
            };
            suspended.extend(self.ask(agent, change).await?.event.map(|_| agent));
        }
        call.receipt.set_acts(!suspended.is_empty());
        Ok(Reply::result(
            json!({"domain": domain, "suspended": suspended, "has_more": active().next().is_some()}),
        ))
    }
}
