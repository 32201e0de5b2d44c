//! Runs, as clients of the HTTP gateway and of MCP meet them.

use serde_json::{Value, json};

use super::{HTTP, curl, mcp_command};
use crate::{durable::Desk, harness::*};

#[tokio::test]
async fn over_http_a_run_is_detached_signalled_followed_from_an_event_and_cancelled() {
    let Some(desk) = Desk::open(HTTP).filter(|_| has("curl", "--version")) else { return };
    let send = |verb: &str, path: &str, headers: &[&str], body: Value| {
        let verb = format!("AGTP-Method: {verb}");
        curl(&desk, ("POST", path), &[&[verb.as_str()], headers].concat(), body)
    };
    let acts = json!({"value": [["stream", "a"], ["stream", "b"], ["signal", "go"]]});
    let [first, second] = [(); 2].map(|()| {
        let accepted =
            send("SUBMIT", "/agents/desk/scripts", &["Prefer: respond-async"], acts.clone());
        assert_eq!(accepted.status, 202);
        accepted.body()["run_id"].take()
    });
    assert_eq!(
        send("NOTIFY", "/", &[], json!({"run_id": first, "signal": "go", "content": 7})).gist(),
        "200"
    );
    let headers = ["Accept: text/event-stream", "Last-Event-ID: 1"];
    let followed = send("INSPECT", "/", &headers, json!({"target": "run", "run_id": first})).text;
    let (chunks, result) = followed.split_once("event: result").unwrap();
    assert!(
        chunks.contains("id: 2\n") && chunks.contains("\"b\"") && !chunks.contains("\"a\""),
        "{chunks}"
    );
    assert!(result.contains("[null,null,7]"), "{result}");

    let cancel = json!({"target": "run", "run_id": second});
    let other = format!("Authorization: Bearer {}", desk.gateway_token(&["--principal", "sam"]));
    assert_eq!(send("REVOKE", "/", &[&other], cancel.clone()).gist(), "403 not-your-run");
    assert_eq!(send("REVOKE", "/", &[], cancel).gist(), "200");
    desk.run_when(second.as_str().unwrap(), "cancelled").await;
}

#[tokio::test]
async fn an_mcp_client_gets_progress_and_its_cancellation_cancels_the_run() {
    let (Some(python), Some(desk)) = (python_with("mcp"), Desk::open(HTTP)) else { return };
    let url = format!("{}/mcp", desk.host.others[0]);
    let token = desk.gateway_token(&[]);
    let servers: [&[&str]; 2] = [&mcp_command(&desk.site, "writer"), &[&url, &token]];
    let ways = servers.into_iter().flat_map(|server| [(server, "auto"), (server, "legacy")]);
    for (cancelled, (server, mode)) in (1..).zip(ways) {
        let call = |acts: Value, last: &str| {
            let input = json!({"value": acts}).to_string();
            let arguments = [&[mode, "desk__submit_scripts", &input, last], server].concat();
            run_outsider(&python, "mcp_progress.py", &arguments)
        };
        let seen = call(json!([["stream", "thinking"], ["sleep", 0.2], ["step", "a"]]), "");
        assert!(seen["progress"].as_array().unwrap().contains(&json!("thinking")), "{seen}");
        assert_eq!(seen["result"]["isError"], false, "{seen}");
        assert!(
            seen["result"]["content"][0]["text"].as_str().unwrap().starts_with("[null,null,"),
            "{seen}"
        );

        assert!(
            call(json!([["stream", "waiting"], ["signal", "never"]]), "waiting")["result"]
                .is_null()
        );
        let asked = json!({"target": "run", "status": "cancelled"});
        until(async || {
            desk.call("operator", "INSPECT", "/", asked.clone()).await.ok()["runs"]
                .as_array()
                .unwrap()
                .len()
                == cancelled
        })
        .await;
    }
}
