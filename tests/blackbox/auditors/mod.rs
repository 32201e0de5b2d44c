//! An auditor's questions, and the evidence that needs no trust in the host.

mod kept_bodies;
mod questions;
mod setups;
mod signatures;
mod witnesses;

use agtp_client::Call;
use agtp_model::{SecretKey, Timestamp};
use agtp_wire::signed::Signer;
use serde_json::{Value, json};

use crate::{harness::*, oauth::OAUTH};

/// A host whose `SUBMIT /refunds` keeps its bodies, and waits for `reader` if the amount is long.
pub(crate) struct Shop {
    pub(crate) stage: Stage,
    provider: Signer,
}

impl Shop {
    pub(crate) fn open(config: &str) -> Self {
        let site = probe_site(&format!("{OAUTH}jwks = 'jwks.json'\n{config}"));
        let provider = Signer::named(&SecretKey::generate(), "idp");
        let key = json!({"kty": "OKP", "crv": "Ed25519", "kid": "idp", "x": provider.public_key()});
        site.write("jwks.json", json!({"keys": [key]}));
        let approval =
            json!({"recipient": "reader", "when": {"properties": {"value": {"minLength": 7}}}});
        let terms = json!({"approval": approval, "keep_bodies": "30d"});
        site.write("endpoints/refund.json", endpoint("SUBMIT", "/refunds", "spend", terms));
        Self { stage: Stage::on(site), provider }
    }

    /// The call, with an OAuth token for this principal.
    pub(crate) fn on_behalf(&self, principal: &str, call: Call) -> Call {
        let exp = Timestamp::now().unix_seconds() + 3600;
        let claims =
            json!({"iss": "https://idp.example", "aud": "host", "sub": principal, "exp": exp});
        let token = self.provider.sign(claims.to_string().as_bytes());
        call.header("Authorization", &format!("Bearer {token}"))
    }

    pub(crate) async fn refund(&self, principal: &str, amount: u32) -> agtp_client::Reply {
        let call = call("SUBMIT", "/refunds", json!({"value": format!("usd={amount}")}));
        self.stage.send("writer", &self.on_behalf(principal, call)).await
    }
}

/// Runs `agtp-host audit` as the operator, unless the arguments say otherwise.
fn audit(stage: &Stage, arguments: &[&str]) -> Ran {
    stage.site.run(&[&["audit"], arguments, &["--dir", "DIR"]].concat())
}

/// The same, for what it prints without `--json`.
#[track_caller]
fn audit_text(stage: &Stage, arguments: &[&str]) -> String {
    let arguments = [&["audit"], arguments, &["--dir", "DIR"]].concat();
    let ran = Ran::of(&mut stage.site.command(&arguments));
    assert_eq!(ran.code, Some(0), "{ran:?}");
    ran.stdout
}

/// The payloads that `audit find` gives, the oldest first.
#[track_caller]
pub(crate) fn find(stage: &Stage, filters: &[&str]) -> Value {
    each(&audit(stage, &[&["find"], filters].concat()).json(), "payload")
}

#[track_caller]
fn assert_has(text: &str, words: &[&str]) {
    for word in words {
        assert!(text.contains(word), "{word:?} is not in:\n{text}");
    }
}
