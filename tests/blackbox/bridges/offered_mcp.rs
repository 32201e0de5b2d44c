//! Hosted agents as tools of the Python SDK's client.

use serde_json::{Value, json};

use super::{HTTP, NO_TOKEN, curl, mcp_client, mcp_command};
use crate::{
    harness::*,
    oauth::{OAUTH, provider},
    recipes::{self, compose, set},
};

#[tokio::test]
async fn a_client_sees_what_its_agent_may_call_with_schemas_and_hints() {
    let Some(python) = python_with("mcp") else { return };
    let site = cast(Site::new(HTTP));
    compose(&site, json!([{"name": "trip", "steps": [set("a", json!(1))]}]));
    let stage = Stage::on(site);
    let (url, calls) = (
        format!("{}/mcp", stage.host.others[0]),
        json!([["nobody__nothing", {}], ["host__submit_trip", {}]]),
    );
    let names = |seen: &Value| Vec::from_iter(seen["tools"].as_object().unwrap().keys().cloned());
    for mode in ["auto", "legacy"] {
        let reader = mcp_client(&python, mode, &calls, &mcp_command(&stage.site, "reader"));
        assert_eq!(names(&reader), ["echo__query_echoes", "notes__fetch_notes", "notes__query"]);
        assert!(reader["results"][0]["error"].as_str().unwrap().contains("no such tool"));
        assert_eq!(reader["results"][1]["_meta"]["agtp/status"], 455);

        let writer = mcp_client(&python, mode, &calls, &[&url, &stage.gateway_token(&[])]);
        assert_eq!((names(&writer).len(), &writer["results"][1]["isError"]), (6, &json!(false)));
        let hints = |name: &str| {
            ["readOnlyHint", "destructiveHint"]
                .map(|hint| writer["tools"][name]["annotations"][hint] == true)
        };
        assert_eq!(
            [hints("notes__fetch_notes"), hints("notes__remove_notes")],
            [[true, false], [false, true]]
        );
        assert_eq!(
            writer["tools"]["notes__set_notes"]["inputSchema"]["required"],
            json!(["key", "value"])
        );
    }
}

#[tokio::test]
async fn with_no_host_running_the_command_is_one_while_its_client_stays() {
    let (Some(python), site) = (python_with("mcp"), cast(Site::new(""))) else { return };
    let calls = json!([["notes__set_notes", {"key": "a/b", "value": 7}]]);
    let result =
        mcp_client(&python, "auto", &calls, &mcp_command(&site, "writer"))["results"][0].take();
    let stage = Stage::on(site);
    assert_eq!(
        stage.call("reader", "FETCH", "/agents/notes/notes/a%2Fb", Value::Null).await.ok()["value"],
        7
    );
    let audit_id = result["_meta"]["agtp/audit-id"].as_str().unwrap();
    assert!(stage.chain(stage.id("notes")).await.contains(&audit_id.parse().unwrap()));
    assert_eq!(result["content"][1]["text"], format!("Audit-ID: {audit_id}"));
}

#[tokio::test]
async fn over_http_a_call_is_its_tokens_principals() {
    let site =
        cast(Site::new(&format!("{HTTP}hosts = ['agents.example']\n{OAUTH}jwks = 'jwks.json'")));
    let (Some(made), Some(python)) = (provider(&site), python_with("mcp")) else { return };
    let stage = Stage::on(site);
    assert_eq!(curl(&stage, ("POST", "/mcp"), &[NO_TOKEN], json!({})).gist(), "401 oauth-required");
    let mut client = outsider(&python, "mcp_client.py");
    client.args([
        "auto",
        r#"[["echo__query_echoes", {"text": "a"}]]"#,
        &format!("{}/mcp", stage.host.others[0]),
    ]);
    let seen = Ran::of(client.arg(made["other"].as_str().unwrap())).json();
    let audit_id = seen["results"][0]["_meta"]["agtp/audit-id"].as_str().unwrap().parse().unwrap();
    assert_eq!(recipes::record(&stage, audit_id).await["principal_id"], "sam");
}
