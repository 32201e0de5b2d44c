//! An administrator's link to the console. It works only while that administrator is in service with the
//! key that asked for it, and shows only what that administrator may see.

use std::{sync::Arc, time::Duration};

use agtp_core::{
    directory::{Agent, View},
    failures::internal,
    files::{TokenKind, web_url},
    request::{Method, MethodCall, Reply},
};
use agtp_model::{Failure, Impact, Profile};
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::json;

use super::{Hosting, spec};

/// Ends the principal of a token whose holder may decide.
const DECIDING_SUFFIX: &str = "/decides";

#[derive(Deserialize, JsonSchema)]
struct Input {
    /// How long it works.
    #[schemars(range(min = 1, max = 10080))]
    minutes: u64,
    /// Whether its holder may decide escalations as this administrator.
    #[serde(default)]
    may_decide: bool,
}

/// ISSUE: makes a link to the console.
pub(crate) fn console_link_method() -> Method<Arc<Hosting>> {
    let about = "Makes an administrator a link to the console.";
    Method::new(
        spec("ISSUE", &["/hosting/console-links"], Impact::Reversible, about),
        Hosting::console_link,
    )
}

/// The administrator that a console token's principal stands for, if it still is one, and whether the
/// token's holder may decide for it.
pub fn console_viewer(view: &View<'_>, principal: &str) -> Option<(Arc<Agent>, bool)> {
    let admin = view.agent(principal.split_once('/')?.0.parse().ok()?).ok()??;
    let may_decide = principal.ends_with(DECIDING_SUFFIX);
    let is_current = console_principal(&admin.profile, may_decide)? == principal;
    (is_current && admin.may_call().is_ok()).then_some((admin, may_decide))
}

/// The principal of an administrator's console token.
pub fn console_principal(admin: &Profile, may_decide: bool) -> Option<String> {
    let suffix = if may_decide { DECIDING_SUFFIX } else { "" };
    Some(format!("{}/{}{suffix}", admin.id, admin.public_key?.key_id()))
}

impl Hosting {
    async fn console_link(
        self: &Arc<Self>,
        Input { minutes, may_decide }: Input,
        call: MethodCall<'_>,
    ) -> Result<Reply, Failure> {
        call.require_admin()?;
        let address = self.node.listeners().admin.get().copied().ok_or_else(|| {
            Failure::new(
                409,
                "console-off",
                "the console is off; the host's operator can set listen under [admin]",
            )
        })?;
        let principal =
            call.caller.agent.as_ref().and_then(|it| console_principal(&it.profile, may_decide));
        if may_decide && principal.is_none() {
            return Err(agtp_core::failures::invalid(
                "a decision must name who made it; ask as an administrator, not as the registrar",
            ));
        }
        let lifetime = Duration::from_secs(minutes * 60);
        let issue = move |this: &Self| {
            this.node
                .deployment()
                .issue_token(TokenKind::Console, principal, lifetime)
                .map_err(internal)
        };
        let token = self.node.run_blocking(true, self, issue).await?;
        Ok(Reply::result(json!({"url": web_url(address), "listens_on": address, "token": token})))
    }
}
