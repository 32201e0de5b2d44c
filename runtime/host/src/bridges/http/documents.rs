//! How an HTTP client finds its way: `/.well-known/agtp` and `/openapi.json`.

use serde_json::{Value, json};

use super::{Answer, Response, Visitor, reply, visit::Visit};
use crate::{deployment::reachable, setup::Setup};

/// It is advisory: a client checks the host's keys as it would have anyway.
pub(super) fn bootstrap(Visitor { host, .. }: &Visitor, Setup { config, .. }: &Setup) -> Response {
    let address = reachable(host.address.get().copied().unwrap_or(config.listen()));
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
        "issuer": format!("agtp://{}", host.server_id.trim_start_matches("agtp://")),
        "discovery": {"well_known_updated_at": host.directory.view().revision().updated},
    }))
}

/// From the manifest as this client is shown it.
pub(super) async fn openapi(visit: &Visit) -> Answer {
    let host = &visit.visitor.host;
    let manifest =
        visit.submit(visit.request("DISCOVER", "/?format=manifest", &[]).ok()?).next().await?;
    if manifest.0.status != 200 {
        return Some(reply::whole(manifest));
    }
    let export = move |host: &crate::host::Host| {
        let (manifest, setup) =
            (serde_json::from_slice::<Value>(&manifest.0.body).unwrap_or_default(), host.setup());
        let listed = manifest["endpoints"]
            .as_array()
            .into_iter()
            .flatten()
            .filter(|endpoint| endpoint["tier"] == "B");
        let url = setup.config.http_url(host.http_address.get().copied()).unwrap_or_default();
        Ok(reply::document(&agtp_openapi::export_for_gateway(
            &host.server_id,
            &Vec::from_iter(listed.cloned()),
            &url,
            setup.config.http.needs_token(None) || setup.oauth.is_some(),
        )))
    };
    host.work_slowly(false, export).await.ok()
}
