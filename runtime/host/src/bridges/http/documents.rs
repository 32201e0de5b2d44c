//! How an HTTP client finds its way: `/.well-known/agtp` and `/openapi.json`.

use agtp_core::{files::reachable, setup::Setup};
use serde_json::{Value, json};

use super::{Answer, HttpConnection, Response, reply, request::HttpRequest};
use crate::net::Ingress;

/// `/.well-known/agtp`. It is only a hint: a client must still check the host's keys.
pub(crate) fn bootstrap(
    HttpConnection { ingress, .. }: &HttpConnection,
    Setup { config, .. }: &Setup,
) -> Response {
    let address =
        reachable(ingress.node.listeners().agtp.get().copied().unwrap_or(config.listen()));
    let first_host =
        config.http.hosts.first().and_then(|host| {
            Some(host.parse::<hyper::http::uri::Authority>().ok()?.host().to_owned())
        });
    let place = config
        .server
        .domain
        .clone()
        .or(first_host)
        .map_or(address.to_string(), |name| format!("{name}:{}", address.port()));
    reply::document(&json!({
        "agtp_version": "1.0",
        "endpoint": format!("agtp://{place}"),
        "namespace_root": format!("agtp://{place}/agents"),
        "verification": {"dns_anchor": null, "log_anchor": format!("agtp://{place}")},
        "issuer": format!("agtp://{}", ingress.node.server_id().trim_start_matches("agtp://")),
        "discovery": {"well_known_updated_at": ingress.shard.view().revision().updated},
    }))
}

/// `/openapi.json`, built from the manifest that this client is allowed to see.
pub(crate) async fn openapi(http: &HttpRequest) -> Answer {
    let ingress = &http.connection.ingress;
    let manifest =
        http.submit(http.request("DISCOVER", "/?format=manifest", &[]).ok()?).next().await?;
    if manifest.0.status != 200 {
        return Some(reply::whole(manifest));
    }
    let export = move |ingress: &Ingress| {
        let manifest = serde_json::from_slice::<Value>(&manifest.0.body).unwrap_or_default();
        let setup = ingress.shard.setup();
        let listed = manifest["endpoints"]
            .as_array()
            .into_iter()
            .flatten()
            .filter(|endpoint| endpoint["tier"] == "B");
        let url =
            setup.config.http_url(ingress.node.listeners().http.get().copied()).unwrap_or_default();
        Ok(reply::document(&agtp_openapi::export_for_gateway(
            ingress.node.server_id(),
            &Vec::from_iter(listed.cloned()),
            &url,
            setup.config.http.needs_token(None) || setup.oauth.is_some(),
        )))
    };
    ingress.node.run_blocking(false, ingress, export).await.ok()
}
