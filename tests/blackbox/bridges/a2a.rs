//! A2A and ACP: over AGTP, and from the A2A SDK's client.

use serde_json::{Value, json};

use super::{HTTP, protocols};
use crate::{
    delegation::{BOSS, HOUR, order},
    harness::*,
    recipes,
};

fn stage() -> Stage {
    let site = probe_site(HTTP);
    site.agent("boss", &["--scope", BOSS]);
    site.agent("clerk", &["--description", "Files things."]);
    for (protocol, scope) in [("a2a", "knowledge:query"), ("acp", "mail:send")] {
        let input = json!({"type": "object", "properties": {"payload": true}});
        let changes = json!({"agent": "clerk", "payload_type": format!("application/vnd.{protocol}+json"), "input_schema": input, "required_scopes": [scope]});
        mirror(&site, "SUBMIT", &format!("/{protocol}-mail"), changes);
    }
    Stage::on(site)
}

#[tokio::test]
async fn a_task_is_a_delegation_and_its_artifact_a_notification() {
    let stage = stage();
    assert_eq!(protocols(&stage).await[0], json!(["mcp", "a2a", "a2a", "acp"]));
    let task = json!({"id": "t-1", "agent": {"id": stage.id("operator")}, "message": {"parts": [{"text": "hello"}]}});
    let hand = |scope: &str| {
        order(
            &stage
                .credentials("boss")
                .delegate(stage.id("clerk"), scope.parse().unwrap(), HOUR, None)
                .unwrap(),
            task.clone(),
        )
    };

    let done = stage.call("boss", "DELEGATE", "/", hand("knowledge:query")).await;
    let completed = done.ok()["result"].take();
    assert_eq!(
        json!([
            completed["id"],
            completed["status"]["state"],
            completed["artifacts"][0]["parts"][0]["data"]["payload"]
        ]),
        json!(["t-1", "TASK_STATE_COMPLETED", task])
    );
    let step = recipes::record(&stage, done.record().prior_actions[0].audit_id).await;
    assert_eq!(
        json!([done.record().task_id, step["task_id"], step["caller_agent_id"]]),
        json!(["t-1", "t-1", stage.id("boss")])
    );
    assert_eq!(
        stage.call("boss", "DELEGATE", "/", hand("mail:send")).await.body()["cause"]["status"],
        455
    );

    let later = with(hand("knowledge:query"), json!({"callback": "boss"}));
    assert_eq!(
        stage.call_with("boss", ("Task-ID", "ours"), ("DELEGATE", "/"), later).await.gist(),
        "202"
    );
    until(async || !stage.inbox("boss").await.is_empty()).await;
    let artifact = &stage.inbox("boss").await[0];
    assert_eq!(
        [&artifact["content_type"], &artifact["content"]["result"]["id"]],
        ["a2a-artifact", "ours"]
    );

    stage
        .call(
            "boss",
            "NOTIFY",
            "/",
            json!({"recipient": "reader", "content": {"parts": []}, "content_type": "acp-message"}),
        )
        .await
        .ok();
    assert_eq!(stage.inbox("reader").await[0]["content_type"], "acp-message");
    let asked = json!({"action": "ask", "payload_type": "application/vnd.acp+json", "payload": {"parts": []}});
    assert_eq!(
        stage.call("boss", "EXECUTE", "/agents/clerk", asked).await.ok()["result"]["payload"],
        json!({"parts": []})
    );
}

#[tokio::test]
async fn the_sdk_finds_an_agent_by_its_card_and_gets_a_task_with_a_receipt() {
    let (Some(python), stage) = (python_with("a2a"), stage()) else { return };
    let card = stage
        .call("anonymous", "DISCOVER", "/agents/clerk?format=agent-card", Value::Null)
        .await
        .ok();
    assert_eq!(
        json!([card["description"], each(&card["supportedInterfaces"], "protocolBinding")]),
        json!(["Files things.", ["JSONRPC", "AGTP"]])
    );
    let send = || {
        let steps = json!([["send", {"message": {"messageId": "m-1", "role": "ROLE_USER", "parts": [{"text": "hello"}]}}]]);
        let url = format!("{}/agents/clerk", stage.host.others[0]);
        run_outsider(
            &python,
            "a2a_client.py",
            &[&url, &stage.gateway_token(&[]), &steps.to_string()],
        )[0][0]["task"]
            .take()
    };
    let task = send();
    assert_eq!(
        task["artifacts"][0]["parts"][0]["data"]["payload"]["message"]["parts"][0]["text"],
        "hello"
    );
    assert!(
        stage
            .chain(stage.id("clerk"))
            .await
            .contains(&task["metadata"]["agtp/audit-id"].as_str().unwrap().parse().unwrap())
    );
    let record = recipes::record(
        &stage,
        task["metadata"]["agtp/audit-id"].as_str().unwrap().parse().unwrap(),
    )
    .await;
    assert_eq!(record["session_id"], task["contextId"]);
    stage.configure(HTTP.replace("writer", "echo")).await;
    assert_eq!(send()["status"]["state"], "TASK_STATE_REJECTED");
}
