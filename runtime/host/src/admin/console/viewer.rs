//! Whom a console token is for: what they may see, and for whom they may decide.

use std::{sync::Arc, time::Duration};

use agtp_core::{
    directory::Agent,
    failures::internal,
    files::{TokenKind, bearer_token},
};
use agtp_features::hosting::console_viewer;
use agtp_model::{AgentId, Failure, base64url};
use serde::Deserialize;
use serde_json::{Value, json};

use super::Admin;

const PERSON_PREFIX: &str = "person/";
const SIGNED_IN_FOR: Duration = Duration::from_secs(8 * 3600);

/// The holder of a token. The default is a link that was made on the host's machine.
#[derive(Default)]
pub(super) struct Viewer {
    /// The administrator whose link it is, or the agent for which a person has signed in.
    pub(super) agent: Option<Arc<Agent>>,
    pub(super) person: Option<String>,
    pub(super) may_decide: bool,
}

/// A step of a sign-in. The first has no code.
#[derive(Deserialize)]
pub(super) struct Attempt {
    redirect_uri: String,
    code: Option<String>,
    #[serde(default)]
    verifier: String,
}

impl Viewer {
    pub(super) fn of(admin: &Admin, authorization: &str) -> Result<Self, Failure> {
        let token = bearer_token(authorization);
        let now = admin.node.clock().now();
        let claims = admin.node.deployment().check_token(TokenKind::Console, token, now);
        let viewer = claims.and_then(|claims| match claims.principal {
            Some(principal) => Self::named(admin, &principal),
            None => Some(Self::default()),
        });
        viewer.ok_or_else(|| {
            let explanation = "the token is missing, wrong, expired or revoked; open the link that `agtp-host console DIR` prints";
            Failure::new(401, "token-required", explanation)
                .with("may_sign_in", admin.shard.setup().sign_in.is_some())
        })
    }

    /// A person is looked up each time, so one whom a reload has removed is out at once.
    fn named(admin: &Admin, principal: &str) -> Option<Self> {
        let view = admin.shard.view();
        let Some(person) = principal.strip_prefix(PERSON_PREFIX) else {
            let (agent, may_decide) = console_viewer(&view, principal)?;
            return Some(Self { agent: Some(agent), person: None, may_decide });
        };
        let agent =
            view.named(view.setup().sign_in.as_ref()?.agent_of(person)?.as_str()).ok()??;
        agent.may_call().ok()?;
        Some(Self { agent: Some(agent), person: Some(person.to_owned()), may_decide: true })
    }

    /// The agent whose escalations are all that this viewer may see, if it oversees nothing.
    pub(super) fn only_escalations_of(&self) -> Option<AgentId> {
        self.agent.as_ref().filter(|agent| !agent.is_an_overseer()).map(|agent| agent.id())
    }
}

/// Begins a sign-in, or ends one with a token.
pub(super) async fn sign_in(admin: &Arc<Admin>, attempt: Attempt) -> Result<Value, Failure> {
    let setup = admin.shard.setup();
    let sign_in = setup.sign_in.as_ref().ok_or_else(|| {
        Failure::new(
            404,
            "not-found",
            "this console has no sign-in; its operator can add [admin.sign_in]",
        )
    })?;
    let clock = admin.node.clock();
    let Attempt { redirect_uri, code, verifier } = attempt;
    let Some(code) = code else {
        let [verifier, state] = [(); 2].map(|()| base64url::encode(rand::random::<[u8; 32]>()));
        let url = sign_in.url(&verifier, &state, &redirect_uri, clock).await?;
        return Ok(json!({"url": url, "verifier": verifier, "state": state}));
    };
    let person = sign_in.person(&verifier, &code, &redirect_uri, clock).await?;
    let principal = format!("{PERSON_PREFIX}{person}");
    if Viewer::named(admin, &principal).is_none() {
        let explanation = "the agent that [admin.sign_in] people gives you is missing or out of service; tell the operator";
        return Err(Failure::new(403, "person-not-listed", explanation));
    }
    let issue = move |admin: &Admin| {
        let deployment = admin.node.deployment();
        deployment.issue_token(TokenKind::Console, Some(principal), SIGNED_IN_FOR).map_err(internal)
    };
    Ok(json!({"token": admin.node.run_blocking(true, admin, issue).await?}))
}
