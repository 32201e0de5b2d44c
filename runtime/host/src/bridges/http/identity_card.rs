//! An agent's Identity Document as a page, for a browser that asks the gateway for that agent.

use hyper::header::{ACCEPT, CONTENT_SECURITY_POLICY, HeaderValue, VARY};
use serde_json::Value;

use super::{Answer, reply, request::HttpRequest};

/// It runs nothing and loads nothing.
const POLICY: &str =
    "default-src 'none'; style-src 'unsafe-inline'; frame-ancestors 'none'; sandbox";
const STYLE: &str = ":root{color-scheme:light dark}body{max-width:46em;margin:2em auto;padding:0 1em;font:16px/1.5 system-ui}\
    dt{margin-top:.6em;opacity:.7}dd{margin:0}dd,pre,h1{overflow-wrap:anywhere}pre{white-space:pre-wrap}\
    p{padding:.5em 1em;border-radius:.5em;color:#fff;background:#8a5200}.tier-1{background:#11703d}.tier-3{background:#b3261e}";
const FIELDS: [(&str, &str); 11] = [
    ("Organization domain", "org_domain"),
    ("Job description", "description"),
    ("Status", "status"),
    ("Owner", "principal"),
    ("Activated", "issued_at"),
    ("Behavioral trust score", "trust_score"),
    ("Verification", "verification_path"),
    ("Warning", "trust_explanation"),
    ("Authority that it accepts", "scopes_accepted"),
    ("Governance zone", "governance_zone"),
    ("Agent-ID", "agent_id"),
];

pub(super) fn is_wanted(http: &HttpRequest) -> bool {
    let accept = http.head.headers.get(ACCEPT).and_then(|value| value.to_str().ok());
    http.head.uri.query().is_none() && accept.is_some_and(|it| it.starts_with("text/html"))
}

/// It shows what DISCOVER gives this client, and no more.
pub(super) async fn respond(http: &HttpRequest, agent: &str) -> Answer {
    let request = match http.request("DISCOVER", &format!("/agents/{agent}"), &[]) {
        Ok(request) => request,
        Err(failure) => return http.connection.refuse(failure).await,
    };
    let message = http.submit(request).next().await?;
    let document = serde_json::from_slice::<Value>(&message.0.body).ok();
    let Some(document) = document.filter(|_| message.0.status == 200) else {
        return Some(reply::whole(message));
    };
    // A document may claim any tier. The header has the one that this host has checked.
    let tier = message.0.headers.get(agtp_wire::header::TRUST_TIER).unwrap_or_default();
    let mut response = reply::static_file("text/html; charset=utf-8", page(&document, tier).into());
    response.headers_mut().insert(CONTENT_SECURITY_POLICY, HeaderValue::from_static(POLICY));
    response.headers_mut().append(VARY, HeaderValue::from_static("accept"));
    Some(response)
}

fn page(document: &Value, tier: &str) -> String {
    let (class, tier) = match tier {
        "1" => ("tier-1", "Tier 1 · Verified"),
        "3" => ("tier-3", "Tier 3 · Experimental"),
        _ => ("tier-2", "Tier 2 · Asserted by its organization, and not verified"),
    };
    let name = text(&document["name"]);
    let stated = FIELDS.iter().filter(|(_, field)| !document[field].is_null());
    let facts = String::from_iter(stated.map(|(term, field)| {
        format!("<dt>{term}</dt><dd><bdi>{}</bdi></dd>", text(&document[field]))
    }));
    let whole = escape(&format!("{document:#}"));
    format!(
        "<!doctype html><html lang=en><meta name=viewport content='width=device-width'><title>{name}</title>\
         <style>{STYLE}</style><h1>{name}</h1><p class={class}>{tier}</p><dl>{facts}</dl>\
         <details><summary>The signed document</summary><pre>{whole}</pre></details>"
    )
}

fn text(value: &Value) -> String {
    match value {
        Value::String(words) => escape(words),
        Value::Array(items) if items.is_empty() => "None".to_owned(),
        Value::Array(items) => Vec::from_iter(items.iter().map(text)).join(", "),
        other => escape(&other.to_string()),
    }
}

/// For the content of an element. Nobody's text goes into an attribute.
fn escape(words: &str) -> String {
    words.replace('&', "&amp;").replace('<', "&lt;").replace('>', "&gt;")
}
