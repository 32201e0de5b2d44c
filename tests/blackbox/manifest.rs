//! The manifest's projection and disclosure modes, and the smaller inventories.

use serde_json::{Value, json};

use crate::harness::*;

#[tokio::test]
async fn agents_are_disclosed_only_to_those_whom_the_mode_names() {
    for (mode, told) in [
        ("public", [true; 3]),
        ("authenticated", [false, true, true]),
        ("private", [false, false, true]),
    ] {
        let stage = Stage::new(&format!("[agents]\ndisclosure = '{mode}'\nnotice = 'Ask us.'"));
        for (caller, is_told) in ["guest", "reader", "operator"].into_iter().zip(told) {
            for path in
                ["/agents", "/methods", "/tools", "/agents?format=namespace", "/?format=manifest"]
            {
                let body = stage.call(caller, "DISCOVER", path, Value::Null).await.ok();
                let is_manifest = body["agent_disclosure"] == mode
                    && body["agent_disclosure_notice"] == "Ask us.";
                assert_eq!(is_manifest, path.ends_with("manifest"));
                assert_eq!(
                    body.to_string().contains("notes"),
                    is_told && !(is_manifest && mode == "private"),
                    "{mode} {caller} {path}"
                );
            }
        }
    }
}

#[tokio::test]
async fn the_inventories_answer_by_path_and_by_the_deprecated_target() {
    let stage = Stage::new("[[apis]]\nname = 'shop'\nbase_url = 'https://shop.example'");
    let discover = async |path, body| stage.call("reader", "DISCOVER", path, body).await;
    assert_eq!(
        discover("/apis", Value::Null).await.ok(),
        json!([{"name": "shop", "base_url": "https://shop.example"}])
    );
    let tool = discover("/tools", Value::Null).await.ok()[0].take();
    assert_eq!(
        [&tool["name"], &tool["agent_id"]],
        [&json!("echo__query_echoes"), &json!(stage.id("echo"))]
    );
    let listed = discover("/", Value::Null).await.ok()["directory"].take();
    assert_eq!(listed.as_array().unwrap().len(), 7);
    for path in listed.as_array().unwrap().iter().map(|entry| entry["path"].as_str().unwrap()) {
        let by_target = discover("/", json!({"target": path[1..]})).await;
        assert_eq!(by_target.ok(), discover(path, Value::Null).await.ok());
        assert_eq!(
            by_target.header("AGTP-Endpoint-Warning"),
            format!("deprecated; successor=DISCOVER {path}")
        );
    }
    assert_eq!(
        discover("/methods", json!({"target": "agents"})).await.gist(),
        "400 conflicting-target"
    );
}
