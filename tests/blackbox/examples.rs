//! The Python examples and the guide's Python, run as their pages say.

use std::fs;

use serde_json::{Value, json};

use crate::{
    chat::{chat_endpoint, event, whole_stream},
    harness::*,
    pages::{copy_of, fenced, follow},
};

#[test]
fn the_guides_python_agent_sells_tickets() {
    if !has("python3", "-V") {
        return;
    }
    let (folder, guide) = (Site::new(""), include_str!("../../docs/agents.md"));
    fs::create_dir(folder.path("example")).unwrap();
    follow(&folder, ["agtp-host init site"].into_iter());
    folder.write("example/site/endpoints/buy.toml", fenced(guide, "toml")[0]);
    folder.write("example/site/handlers/shop.py", fenced(guide, "python")[0]);
    let commands = fenced(guide, "sh")
        .into_iter()
        .flat_map(str::lines)
        .filter(|line| line.starts_with("agtp-host"));
    assert!(follow(&folder, commands).0.ends_with("\n1\n"));
}

#[test]
fn the_python_hotel_holds_a_room() {
    if !has("python3", "-V") {
        return;
    }
    let (folder, readme) = copy_of("python-hotel");
    let (printed, _host) = follow(&folder, fenced(&readme, "sh").into_iter().flat_map(str::lines));
    assert!(
        printed.contains(r#""price": 180"#) && printed.contains("hold 1: EXPIRE /rooms/1"),
        "{printed}"
    );
    assert!(
        !follow(&folder, ["agtp-host agent show hotel --dir site"].into_iter())
            .0
            .contains("hold 1")
    );
}

#[test]
#[cfg(feature = "mcp")]
fn the_time_server_runs_behind_scopes() {
    if python_with("mcp_server_time").is_none() {
        return;
    }
    let (folder, readme) = copy_of("mcp-time");
    let (printed, _host) = follow(&folder, fenced(&readme, "sh").into_iter().flat_map(str::lines));
    assert!(
        ["+09:00", "scope-exceeded", "intact"].iter().all(|word| printed.contains(word)),
        "{printed}"
    );
}

/// First calls the tool that writes, offered or not, and then answers with what the tool gave.
fn note_tea(request: &Value) -> String {
    let call = |function| json!({"tool_calls": [{"index": 0, "id": "1", "function": function}]});
    whole_stream(&match request["messages"][2]["content"].as_str() {
        None => [
            call(json!({"name": "set_notes_notes_key", "arguments": r#"{"key": "dr"#})),
            call(json!({"arguments": r#"ink", "value": "tea"}"#})),
        ],
        Some(result) => [json!({"content": "The tool said "}), json!({"content": result})],
    })
}

/// The assistant example, serving as its README says, with its model at this address.
fn assistant(address: &str) -> (Site, Running) {
    let (folder, readme) = copy_of("assistant");
    let settings = fs::read_to_string(folder.path("example/assistant.host.toml")).unwrap();
    folder.write("example/assistant.host.toml", settings.replace("127.0.0.1:11434", address));
    let (_, host) = follow(&folder, fenced(&readme, "sh")[0].lines());
    (folder, host.unwrap())
}

/// The status and body of the assistant's reply.
fn ask_assistant(folder: &Site, text: &str) -> Value {
    let question = json!({"text": text}).to_string();
    let site = folder.path("example/site").display().to_string();
    let path = "/agents/assistant/questions";
    let ran = folder.run(&["call", "REPLY", path, "-d", &question, "--dir", &site]);
    serde_json::from_str(&ran.stdout).unwrap()
}

#[test]
fn the_assistant_refuses_an_answer_that_failed_part_way() {
    if !has("python3", "-V") {
        return;
    }
    let begun = event(json!({"delta": {"content": "The dose is 1"}}));
    let ending = |end: &str| format!("HTTP/1.0 200 OK\r\n\r\n{begun}{end}\n\ndata: [DONE]\n\n");
    let finish = |reason| ending(&event(json!({"delta": {}, "finish_reason": reason})));
    let failures = [
        ending(r#"data: {"error": {"message": "overloaded"}}"#),
        ending(r#"data: {"object": "error", "message": "overloaded"}"#),
        ending(r#"error: {"message": "overloaded"}"#),
        ending("event: error\ndata: {}"),
        ending(r#"data: {"choices": [{"del"#),
        finish("error"),
        finish("length"),
        finish("content_filter"),
        format!("HTTP/1.0 200 OK\r\n\r\n{begun}"),
        format!("HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\nfff\r\n{begun}"),
    ];
    // The question is the response to give.
    let echo = |request: &Value| request["messages"][0]["content"].as_str().unwrap().to_owned();
    let (address, _requests) = chat_endpoint(failures.len() + 1, echo);
    let (folder, _host) = assistant(&address);
    for response in failures {
        let reply = ask_assistant(&folder, &response);
        assert_eq!(reply["body"]["reason"], "model_unavailable", "{response}");
    }
    assert_eq!(ask_assistant(&folder, &finish("stop"))["body"]["text"], "The dose is 1");
}

#[test]
fn the_assistant_keeps_apart_tool_calls_that_share_an_index() {
    if !has("python3", "-V") {
        return;
    }
    let part = |index: Option<u8>, id: Option<&str>, name: Option<&str>, arguments: &str| json!({"index": index, "id": id, "function": {"name": name, "arguments": arguments}});
    let set = Some("set_notes_notes_key");
    let [a, b] = [r#"{"key": "a", "#, r#"{"key": "b", "#];
    let rest = r#""value": 1}"#;
    let in_turn = |index, [first, second]: [Option<&str>; 2]| {
        [
            part(index, first, set, a),
            part(index, None, None, rest),
            part(index, second, set, b),
            part(index, None, None, rest),
        ]
    };
    let mixed = |[first, second]: [(u8, Option<&str>); 2]| {
        [
            part(Some(first.0), first.1, set, a),
            part(Some(second.0), second.1, set, b),
            part(Some(first.0), first.1, None, rest),
            part(Some(second.0), second.1, None, rest),
        ]
    };
    let streams = [
        in_turn(Some(0), [Some("x"), Some("y")]),
        in_turn(Some(0), [None, None]),
        in_turn(Some(0), [Some("x"), Some("x")]),
        in_turn(None, [Some("x"), Some("y")]),
        mixed([(0, Some("x")), (0, Some("y"))]),
        mixed([(0, None), (1, None)]),
    ];
    // The question is the stream to give, and the answer is what the tools gave.
    let (address, _requests) = chat_endpoint(2 * streams.len(), |request| {
        let messages = request["messages"].as_array().unwrap();
        match messages.get(2..) {
            None => messages[0]["content"].as_str().unwrap().to_owned(),
            Some(results) => whole_stream(&[json!({"content": json!(results).to_string()})]),
        }
    });
    let (folder, _host) = assistant(&address);
    for parts in streams {
        let stream = whole_stream(&parts.map(|part| json!({"tool_calls": [part]})));
        let reply = ask_assistant(&folder, &stream);
        let results: Value = serde_json::from_str(reply["body"]["text"].as_str().unwrap()).unwrap();
        assert_eq!(
            each(&results, "content"),
            json!([r#"{"key": "a"}"#, r#"{"key": "b"}"#]),
            "{stream}"
        );
        assert_ne!(results[0]["tool_call_id"], results[1]["tool_call_id"], "{stream}");
    }
}

#[test]
fn the_assistant_streams_and_uses_tools_within_its_callers_scope() {
    if !has("python3", "-V") {
        return;
    }
    let (folder, readme) = copy_of("assistant");
    let (address, requests) = chat_endpoint(4, note_tea);
    let settings = fs::read_to_string(folder.path("example/assistant.host.toml")).unwrap();
    assert!(settings.contains("127.0.0.1:11434"));
    folder.write("example/assistant.host.toml", settings.replace("127.0.0.1:11434", &address));
    let (printed, _host) = follow(&folder, fenced(&readme, "sh").into_iter().flat_map(str::lines));
    assert!(
        printed.contains("{\"text\":\"The tool said \"}\n")
            && printed.contains(r#"The tool said {\"key\": \"drink\"}"#),
        "{printed}"
    );
    let run = |line: &str| follow(&folder, [line].into_iter()).0;
    assert!(run("agtp-host call FETCH /agents/notes/notes/drink --dir site").contains("tea"));

    let narrowed = run(&format!("{} --scope knowledge:query", fenced(&readme, "sh")[1].trim()));
    assert!(narrowed.contains("no such tool"), "{narrowed}");
    let requests: Vec<_> = requests.iter().collect();
    let offered = |index: usize| requests[index].1["tools"].as_array().unwrap().len();
    assert_eq!([offered(0), offered(2)], [4, 2]);
    assert!(
        requests[0].0.starts_with("POST /v1/chat/completions")
            && requests[0].0.contains("Bearer hunter2")
    );
    assert!(!folder.log().contains("hunter2"));
}

#[test]
fn the_assistant_waits_for_approval_through_a_restart_and_asks_its_model_nothing_twice() {
    if !has("python3", "-V") {
        return;
    }
    let (address, requests) = chat_endpoint(2, |request| {
        let remove = json!({"name": "remove_notes_notes_key", "arguments": r#"{"key": "drink"}"#});
        whole_stream(&[match request["messages"][2]["content"].as_str() {
            None => json!({"tool_calls": [{"index": 0, "id": "1", "function": remove}]}),
            Some(_) => json!({"content": "It is forgotten."}),
        }])
    });
    let (folder, host) = assistant(&address);
    let run = |line: &str| follow(&folder, [line].into_iter());
    let notes = || run(r#"agtp-host call QUERY /agents/notes -d '{"intent": "tea"}' --dir site"#).0;
    run(r#"agtp-host call SET /agents/notes/notes/drink -d '{"value": "tea"}' --dir site"#);
    let id = ask_assistant(&folder, "Forget it")["body"]["run_id"].as_str().unwrap().to_owned();
    drop(host);
    let _host = run("agtp-host serve site").1;
    assert!(notes().contains("drink"));

    let shown: Value =
        serde_json::from_str(&run(&format!("agtp-host run show {id} --dir site --json")).0)
            .unwrap();
    let escalation = shown["waiting_for"][0]["escalation_id"].as_str().unwrap();
    let readme = fs::read_to_string(folder.path("example/README.md")).unwrap();
    let lines =
        fenced(&readme, "console")[0].replace("RUN_ID", &id).replace("ESCALATION_ID", escalation);
    assert!(follow(&folder, lines.lines().skip(1)).0.contains("It is forgotten."));
    assert!(!notes().contains("drink"));
    assert_eq!(requests.iter().count(), 2);
}

#[test]
fn the_guide_to_runs_refunds_once_through_a_kill() {
    if !has("python3", "-V") {
        return;
    }
    let (folder, guide) = (Site::new(""), include_str!("../../docs/runs.md"));
    fs::create_dir(folder.path("example")).unwrap();
    let commands = fenced(guide, "sh");
    follow(&folder, commands[0].lines());
    folder.write("example/site/handlers/support.py", fenced(guide, "python")[0]);
    let printed = follow(&folder, commands[1].lines()).0;
    let accepted: Value = serde_json::from_str(&printed[printed.find('{').unwrap()..]).unwrap();

    let _host = follow(&folder, commands[1].lines().filter(|line| line.contains("serve"))).1;
    let rest = commands[2].replace("RUN_ID", accepted["run_id"].as_str().unwrap());
    let shown = follow(&folder, rest.lines().take(1)).0;
    let escalation = shown.split_once("waits for").unwrap().1.split_whitespace().nth(1).unwrap();
    let printed = follow(&folder, rest.replace("ESCALATION_ID", escalation).lines().skip(1)).0;
    assert!(printed.contains("We are sorry"), "{printed}");
    assert_eq!(folder.log().matches("asking the model").count(), 1);
}
