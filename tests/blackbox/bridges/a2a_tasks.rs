//! A2A's tasks as runs, through the official SDK and by hand.

use serde_json::{Value, json};

use super::{HTTP, NO_TOKEN, curl};
use crate::{
    harness::*,
    oauth::{OAUTH, provider},
};

/// `counter` answers in one turn, and `tailor` asks two questions.
fn site(config: &str) -> Site {
    let site = cast(Site::new(&format!("{HTTP}{config}")));
    site.write("handlers/tailor.py", include_str!("../handlers/tailor.py"));
    for (agent, function) in [("counter", "tailor.count"), ("tailor", "tailor.sew")] {
        site.agent(agent, &[]);
        let input = json!({"type": "object", "properties": {"payload": true}});
        let changes = json!({"agent": agent, "payload_type": "application/vnd.a2a+json", "input_schema": input, "output_schema": {}, "durable": agent == "tailor", "errors": ["not_today"]});
        site.write(
            &format!("endpoints/{agent}.json"),
            endpoint("SUBMIT", "/tasks", function, changes),
        );
    }
    site
}

fn say(id: &str, text: &str, more: Value) -> Value {
    json!({"message": with(json!({"messageId": id, "role": "ROLE_USER", "parts": [{"text": text}]}), more)})
}

fn sdk(stage: &Stage, python: &str, agent: &str, steps: Value) -> Value {
    let url = format!("{}/agents/{agent}", stage.host.others[0]);
    run_outsider(python, "a2a_client.py", &[&url, &stage.gateway_token(&[]), &steps.to_string()])
}

/// The result, or the error's code.
fn rpc(stage: &Stage, agent: &str, headers: &[&str], method: &str, params: Value) -> Value {
    let call = json!({"jsonrpc": "2.0", "id": 1, "method": method, "params": params});
    let answer = curl(stage, ("POST", &format!("/agents/{agent}/a2a")), headers, call).body();
    answer.get("result").unwrap_or(&answer["error"]["code"]).clone()
}

/// Each event in a few words.
fn gist(events: &Value) -> Vec<String> {
    let of_event = |event: &Value| {
        let (kind, event) = event.as_object().unwrap().iter().next().unwrap();
        let state =
            event["status"]["state"].as_str().unwrap_or_default().trim_start_matches("TASK_STATE_");
        let holder = event
            .get("artifact")
            .or(event.pointer("/artifacts/0"))
            .unwrap_or(&event["status"]["message"]);
        let words = [kind.as_str(), state, holder["parts"][0]["text"].as_str().unwrap_or_default()];
        Vec::from_iter(words.into_iter().filter(|word| !word.is_empty())).join(" ")
    };
    events.as_array().unwrap().iter().map(of_event).collect()
}

#[tokio::test]
async fn a_task_asks_for_input_outlasts_a_restart_and_can_be_followed_again() {
    let Some(python) = python_with("a2a") else { return };
    let stage = Stage::on(site(""));
    let begun = sdk(&stage, &python, "tailor", json!([["stream", say("m1", "wool", json!({}))]]));
    assert_eq!(
        gist(&begun[0]),
        [
            "task WORKING",
            "statusUpdate WORKING measuring",
            "statusUpdate INPUT_REQUIRED Which size?"
        ]
    );
    let id = &begun[0][0]["task"]["id"];
    let run = stage.call("operator", "INSPECT", "/", json!({"target": "run", "run_id": id})).await;
    assert_eq!(run.ok()["status"], "waiting");

    let stage = stage.restart();
    let answer = |message_id, text| say(message_id, text, json!({"taskId": id}));
    let seen = sdk(
        &stage,
        &python,
        "tailor",
        json!([
            ["send", say("m1", "wool", json!({}))],
            ["send", say("m2", "large", json!({"taskId": id, "contextId": "another"}))],
            ["send", answer("m2", "large")],
            ["send", answer("m2", "large")],
            ["subscribe", {"id": id, "answer": answer("m3", "red")}],
            ["get", {"id": id, "historyLength": 2}],
            ["send", answer("m4", "blue")],
            ["subscribe", {"id": id}],
            ["cancel", {"id": id}],
            ["get", {"id": "no-such-task"}],
        ]),
    );
    assert_eq!(
        (gist(&seen[0]), &seen[0][0]["task"]["id"]),
        (vec!["task INPUT_REQUIRED Which size?".to_owned()], id)
    );
    assert_eq!(seen[1], "InvalidParamsError");
    assert_eq!([gist(&seen[2]), gist(&seen[3])], [["task INPUT_REQUIRED Which colour?"]; 2]);
    let mut followed = gist(&seen[4]);
    followed.retain(|event| event != "statusUpdate WORKING");
    assert_eq!(
        followed,
        [
            "task INPUT_REQUIRED Which colour?",
            "artifactUpdate a large red coat",
            "statusUpdate COMPLETED"
        ]
    );
    assert_eq!(each(&seen[5]["history"], "messageId"), json!(["m2", "m3"]));
    let receipt = seen[5]["metadata"]["agtp/attribution-record"].as_str().unwrap();
    let record: Value =
        agtp_wire::signed::Jws::parse(receipt).unwrap().unverified_payload().unwrap();
    assert_eq!((&record["run_id"], &record["status"]), (id, &json!(200)));
    assert_eq!(
        seen.as_array().unwrap()[6..],
        [
            "UnsupportedOperationError",
            "UnsupportedOperationError",
            "TaskNotCancelableError",
            "TaskNotFoundError"
        ]
    );
}

#[tokio::test]
async fn tasks_are_listed_and_cancelled_by_their_own_client_alone() {
    let Some(python) = python_with("a2a") else { return };
    let stage = Stage::on(site(""));
    let detached =
        with(say("m3", "wool", json!({})), json!({"configuration": {"returnImmediately": true}}));
    let seen = sdk(
        &stage,
        &python,
        "tailor",
        json!([
            ["send", say("m1", "silk", json!({"contextId": "wedding"}))],
            ["send", say("m2", "wool", json!({"contextId": "wedding"}))],
            ["send", detached],
            ["cancel", {"id": "$task"}],
            ["list", {"pageSize": 2}],
            ["list", {"contextId": "wedding", "status": "TASK_STATE_AUTH_REQUIRED"}],
        ]),
    );
    let [first, second, third] = [0, 1, 2].map(|step| &seen[step][0]["task"]["id"]);
    assert_eq!(seen[3]["status"]["state"], "TASK_STATE_CANCELED");
    assert_eq!(
        (each(&seen[4]["tasks"], "id"), &seen[4]["totalSize"]),
        (json!([third, second]), &json!(3))
    );
    assert_eq!(each(&seen[5]["tasks"], "id"), json!([first]));
    let rest =
        rpc(&stage, "tailor", &[], "ListTasks", json!({"pageToken": seen[4]["nextPageToken"]}));
    assert_eq!((each(&rest["tasks"], "id"), &rest["nextPageToken"]), (json!([first]), &json!("")));

    let sam = format!("Authorization: Bearer {}", stage.gateway_token(&["--principal", "sam"]));
    assert_eq!(rpc(&stage, "tailor", &[&sam], "ListTasks", json!({}))["totalSize"], 0);
    for method in ["GetTask", "CancelTask", "SubscribeToTask"] {
        assert_eq!(rpc(&stage, "tailor", &[&sam], method, json!({"id": second})), -32001);
        assert_eq!(rpc(&stage, "counter", &[], method, json!({"id": second})), -32001);
    }
    assert_eq!(
        rpc(
            &stage,
            "tailor",
            &[&sam],
            "SendMessage",
            say("m9", "small", json!({"taskId": second}))
        ),
        -32001
    );
    assert_eq!(
        rpc(&stage, "tailor", &[], "SendMessage", say("m9", "small", json!({"taskId": first}))),
        -32004
    );
}

#[tokio::test]
async fn an_ordinary_handlers_task_runs_once_is_kept_and_takes_no_session_from_others() {
    if !(has("python3", "-V") && has("curl", "--version")) {
        return;
    }
    let stage = Stage::on(site("[limits]\nsessions_per_agent = 1\nconversations_per_caller = 5\n"));
    let send =
        |stage: &Stage, message| rpc(stage, "counter", &[], "SendMessage", message)["task"].take();
    let counted = |task: &Value| task["artifacts"][0]["parts"][0]["data"].clone();
    let first = send(&stage, say("m1", "one", json!({})));
    assert_eq!(counted(&first), json!({"turns": 1, "all": 1}));
    let again = say("m2", "two", json!({"contextId": first["contextId"]}));
    let both = std::thread::scope(|scope| {
        [(); 2]
            .map(|()| scope.spawn(|| send(&stage, again.clone())))
            .map(|sent| sent.join().unwrap())
    });
    assert_eq!((counted(&both[0]), &both[0]), (json!({"turns": 2, "all": 2}), &both[1]));
    assert_eq!(
        counted(&send(&stage, say("m3", "three", json!({})))),
        json!({"turns": 1, "all": 3})
    );
    let [much, refused] = ["much", "refuse"].map(|text| send(&stage, say(text, text, json!({}))));
    assert_eq!(much["artifacts"][0]["parts"][0]["text"].as_str().unwrap().len(), 400_000);
    assert_eq!(refused["status"]["state"], "TASK_STATE_REJECTED");

    let stage = stage.restart();
    for task in [&first, &much, &refused] {
        assert_eq!(&rpc(&stage, "counter", &[], "GetTask", json!({"id": task["id"]})), task);
    }
    let call = json!({"jsonrpc": "2.0", "id": 1, "method": "SendStreamingMessage", "params": say("m4", "four", json!({}))});
    let events = curl(&stage, ("POST", "/agents/counter/a2a"), &[], call).text;
    let events = events.lines().filter_map(|line| line.strip_prefix("data: "));
    let events =
        Value::from_iter(events.map(|event| event.parse::<Value>().unwrap()["result"].take()));
    assert_eq!(
        gist(&events),
        [
            "task WORKING",
            "statusUpdate WORKING counting",
            "artifactUpdate",
            "statusUpdate COMPLETED"
        ]
    );
    let sixth = send(&stage, say("m5", "five", json!({})));
    assert_eq!(sixth["status"]["message"]["parts"][0]["data"]["reason"], "too-many-sessions");

    for (headers, method, params, code) in [
        (&[][..], "SendMessage", say("m1", "another text", json!({})), -32602),
        (&[], "SendMessage", json!({"message": {"parts": []}}), -32602),
        (&[], "ListTasks", json!({"pageSize": 0}), -32602),
        (&[], "CreateTaskPushNotificationConfig", json!({}), -32003),
        (&[], "Sing", json!({}), -32601),
        (&[], "message/send", json!({}), -32009),
        (&["A2A-Version: 0.3"], "GetTask", json!({"id": first["id"]}), -32009),
    ] {
        assert_eq!(
            rpc(&stage, "counter", headers, method, params.clone()),
            code,
            "{method} {params}"
        );
    }
}

#[tokio::test]
async fn with_oauth_anyone_finds_the_card_and_where_to_get_a_token() {
    let site = site(&format!("hosts = ['agents.example']\n{OAUTH}jwks = 'jwks.json'"));
    let Some(_) = provider(&site) else { return };
    let stage = Stage::on(site);
    let fetch = |method, path| {
        curl(&stage, (method, path), &[NO_TOKEN, "Host: agents.example"], Value::Null)
    };
    let card = fetch("GET", "/agents/tailor/.well-known/agent-card.json").body();
    assert_eq!(card["securityRequirements"], json!([{"schemes": {"bearer": {"list": []}}}]));
    assert_eq!(card["securitySchemes"]["bearer"]["httpAuthSecurityScheme"]["scheme"], "Bearer");

    let place = "/.well-known/oauth-protected-resource/mcp";
    assert_eq!(
        fetch("POST", "/mcp").header("www-authenticate"),
        format!("Bearer resource_metadata=\"https://agents.example{place}\"")
    );
    let metadata = fetch("GET", place).body();
    assert_eq!(metadata["resource"], "https://agents.example/mcp");
    assert!(OAUTH.contains(metadata["authorization_servers"][0].as_str().unwrap()), "{metadata}");
    assert_eq!(
        fetch("GET", "/.well-known/oauth-protected-resource").body()["resource"],
        "https://agents.example"
    );
}
