//! Tier 1 by a TXT record, and what happens when that goes.

use serde_json::{Value, json};

use super::{Network, serve};
use crate::harness::*;

#[tokio::test]
async fn an_anchor_must_be_seen_and_its_lapse_but_no_outage_suspends_its_agents() {
    let Some(mut network) = Network::new() else { return };
    let watch =
        |grace| format!("[trust]\nanchor_check_seconds = 1\nanchor_grace_seconds = {grace}");
    let (site, address) = network.site("shop.example", &watch(3600));
    let new =
        ["agent", "new", "shop", "--dir", "DIR", "--domain", "Shop.example.", "--dns-anchored"];
    assert!(site.run(&new).stderr.contains("DNS has not answered"));
    network.anchor("shop.example", &Site::new(""));
    network.publish().await;
    assert!(
        site.run(&new).stderr.contains("_agtp.shop.example. IN TXT \"agtp-zone=default; cert=")
    );
    network.anchor("shop.example", &site);
    network.publish().await;
    site.run(&new).json();
    site.agent("other", &["--domain", "shop.example"]);
    let stage = serve((site, address));
    let shown = stage.call("anonymous", "DISCOVER", "/agents/shop", Value::Null).await.ok();
    assert_eq!(
        json!([
            shown["trust_tier"],
            shown["verification_path"],
            shown["dns_anchor_record"],
            shown["trust_score"]
        ]),
        json!([1, "dns-anchored", "_agtp.shop.example", 0.6])
    );

    let notices = async || {
        stage.call("operator", "QUERY", "/escalations", Value::Null).await.ok()["escalations"]
            .take()
    };
    let status = async |name: &str| {
        let path = format!("/agents/{name}/status");
        stage.call("operator", "DISCOVER", &path, Value::Null).await.ok()["status"].take()
    };
    network.remove_anchors();
    network.publish().await;
    until(async || notices().await != json!([])).await;
    assert_eq!(notices().await[0]["context"]["agents"][0]["name"], "shop");
    assert_eq!(status("shop").await, "active");
    network.anchor("shop.example", &stage.site);
    network.publish().await;
    until(async || notices().await == json!([])).await;

    network.stop();
    stage.configure(network.settings("shop.example") + &watch(1)).await;
    let silences = || stage.site.log().matches("DNS has not answered").count();
    let before = silences();
    until(async || silences() >= before + 3).await;
    assert_eq!((notices().await, status("shop").await), (json!([]), json!("active")));

    network.remove_anchors();
    network.publish().await;
    until(async || status("shop").await == "suspended").await;
    assert_eq!(status("other").await, "active");
    network.anchor("shop.example", &stage.site);
    network.publish().await;
    until(async || notices().await == json!([])).await;
    assert_eq!(status("shop").await, "suspended");
    assert_eq!(stage.verify(&[])["verdict"], "intact");
}
