//! `[webhooks.NAME]`, and how one is sent a message: Standard Webhooks 1.0.

use std::collections::BTreeMap;

use agtp_model::{AgentName, Invalid, Timestamp};
use agtp_upstream::Upstreams;
use aws_lc_rs::hmac;
use base64::{Engine, engine::general_purpose::STANDARD};

use crate::files::{Config, Deployment, Findings, SourceFile, WebhookSection};

const ANSWER_BYTES_MAX: usize = 64 * 1024;

/// Where one agent's mail goes. Its address may hold a secret too, so neither is ever shown.
pub struct Webhook {
    url: String,
    /// There are two while one replaces the other.
    keys: Vec<hmac::Key>,
    client: Upstreams,
}

pub(super) fn load(
    deployment: &Deployment,
    source: &SourceFile,
    config: &Config,
    findings: &mut Findings,
) -> BTreeMap<AgentName, Webhook> {
    let tls = (!config.webhooks.is_empty()).then(|| findings.keep(deployment.https_client(config)));
    let Some(tls) = tls.flatten() else { return BTreeMap::new() };
    let client = Upstreams::new(tls, ANSWER_BYTES_MAX);
    let read = |(name, section): (&AgentName, &WebhookSection)| {
        let fault = |key, cause: Invalid| {
            let cause = format!("[webhooks.{name}] {key}: {cause}");
            source.fault(&["webhooks", name.as_str(), key], cause)
        };
        let url = read_url(&section.url).map_err(|cause| fault("url", cause))?;
        let keys = read_keys(&section.secret).map_err(|cause| fault("secret", cause))?;
        Ok((name.clone(), Webhook { url, keys, client: client.clone() }))
    };
    config.webhooks.iter().map(read).filter_map(|webhook| findings.keep(webhook)).collect()
}

fn expand(template: &str) -> Result<String, Invalid> {
    agtp_model::fill_variables(template, |name| std::env::var(name).ok())
}

fn read_url(template: &str) -> Result<String, Invalid> {
    let url = expand(template)?.trim().to_owned();
    let host = url.strip_prefix("https://").and_then(|rest| rest.split('/').next());
    match host.is_some_and(|host| !host.is_empty() && !host.contains('@')) && !url.contains(' ') {
        true => Ok(url),
        false => Err(Invalid::new(
            "it is not an https address with no password; write it like https://hooks.example/agtp",
        )),
    }
}

fn read_keys(template: &str) -> Result<Vec<hmac::Key>, Invalid> {
    let key = |secret: &str| {
        let bytes = STANDARD.decode(secret.trim_start_matches("whsec_")).ok()?;
        (24..=64).contains(&bytes.len()).then(|| hmac::Key::new(hmac::HMAC_SHA256, &bytes))
    };
    let keys: Option<Vec<_>> = expand(template)?.split_whitespace().map(key).collect();
    keys.filter(|keys| !keys.is_empty()).ok_or_else(|| {
        Invalid::new("it is not whsec_ and 24 to 64 bytes in base64; make one with: echo whsec_$(openssl rand -base64 32)")
    })
}

impl Webhook {
    /// Posts a JSON body, and returns the status. Every try of one message has the same `id`. The caller
    /// bounds the time.
    pub async fn post(&self, id: &str, body: String, now: Timestamp) -> Result<u16, String> {
        let timestamp = now.unix_seconds().to_string();
        let signed = format!("{id}.{timestamp}.{body}");
        let sign = |key| format!("v1,{}", STANDARD.encode(hmac::sign(key, signed.as_bytes())));
        let signatures = Vec::from_iter(self.keys.iter().map(sign)).join(" ");
        let headers = [
            ("content-type", "application/json"),
            ("webhook-id", id),
            ("webhook-timestamp", &timestamp),
            ("webhook-signature", &signatures),
        ];
        Ok(self.client.post(&self.url, &headers, body).await?.0)
    }
}
