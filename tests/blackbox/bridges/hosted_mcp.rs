//! A server on the Python SDK, hosted as an agent.

use std::{
    io::{BufRead, BufReader},
    process::Stdio,
};

use agtp_client::Reply;
use serde_json::{Value, json};

use super::{mcp_client, mcp_command, protocols};
use crate::{harness::*, recipes::compose};

fn site_with(settings: Value) -> Site {
    let site = cast(Site::new(""));
    site.agent("box", &["--kind", "mcp"]);
    site.agent("user", &["--scope", "mcp:tools:execute,documents:query"]);
    site.agent("outsider", &["--scope", "mcp:tools:execute", "--owner", "Other"]);
    site.write(
        "agents/box.host.toml",
        toml::to_string(&json!({"kind": "mcp", "settings": settings})).unwrap(),
    );
    site
}

fn site_with_child(settings: Value) -> Option<Site> {
    let command = outsider(&python_with("mcp")?, "mcp_server.py");
    let args = Vec::from_iter(command.get_args().map(|argument| argument.to_str().unwrap()));
    Some(site_with(with(
        json!({"command": command.get_program().to_str(), "args": args}),
        settings,
    )))
}

fn serve_with_secret(site: Site) -> Stage {
    let mut command = site.command(&["serve", "DIR", "--listen", "127.0.0.1:0"]);
    command.env("SECRET", "hunter2");
    Stage { host: site.start(command), site }
}

async fn run(stage: &Stage, tool: &str, arguments: Value) -> Reply {
    stage.call("user", "EXECUTE", &format!("/agents/box/tools/{tool}"), arguments).await
}

async fn about(stage: &Stage) -> Value {
    run(stage, "about", Value::Null).await.ok()["structuredContent"].take()
}

async fn tools(stage: &Stage) -> Value {
    stage.call("user", "DESCRIBE", "/agents/box", Value::Null).await.ok()["tools"].take()
}

#[tokio::test]
async fn tools_run_behind_scopes_and_schemas_and_the_child_has_only_what_it_is_given() {
    let Some(site) =
        site_with_child(json!({"env": {"GIVEN": "a ${SECRET}"}, "tools": {"fetch": "web:fetch"}}))
    else {
        return;
    };
    let add = |input| json!({"method": "EXECUTE", "path": "/agents/box/tools/add", "input": input});
    let steps = [
        with(add(json!({"a": "$input.value", "b": 1})), json!({"capture_as": "first"})),
        add(json!({"a": "$first.structuredContent.sum", "b": 10})),
    ];
    compose(&site, json!([{"name": "twice", "steps": steps}]));
    let stage = serve_with_secret(site);

    assert_eq!(tools(&stage).await.as_array().unwrap().len(), 10, "every page is read");
    let listed = stage.call("user", "DISCOVER", "/tools", Value::Null).await.ok();
    assert!(each(&listed, "name").as_array().unwrap().contains(&json!("box__add")));
    assert_eq!(protocols(&stage).await, json!([["mcp"], []]));

    assert_eq!(
        stage.call("reader", "EXECUTE", "/agents/box/tools/about", Value::Null).await.gist(),
        "455 scope-exceeded"
    );
    assert_eq!(
        run(&stage, "fetch", Value::Null).await.body()["missing_scopes"],
        json!(["web:fetch"])
    );
    assert_eq!(
        stage.call("outsider", "EXECUTE", "/agents/box/tools/about", Value::Null).await.gist(),
        "403 caller-not-allowed"
    );
    run(&stage, "add", json!({"a": 1, "b": "two"})).await.assert_names("b");
    run(&stage, "add", json!({"a": 1, "b": 2, "c": 3})).await.assert_names("c");
    let seen = about(&stage).await;
    assert_eq!(seen["calls"], json!(["about"]), "no refused call reached it");
    assert_eq!(json!([seen["env"]["GIVEN"], seen["env"]["SECRET"]]), json!(["a hunter2", null]));

    let numbers = json!({"a": 1, "b": 2});
    for body in [
        json!({"action": "add", "parameters": numbers}),
        json!({"action": "tools/call", "payload_type": "application/vnd.mcp+json", "payload": {"name": "add", "arguments": numbers}}),
        json!({"action": "call", "payload_type": "application/vnd.mcp.tools+json", "payload": {"params": {"name": "add", "arguments": numbers}}}),
    ] {
        let reply = stage.call("user", "EXECUTE", "/agents/box", body.clone()).await;
        assert_eq!(
            (&reply.ok()["result"]["structuredContent"]["sum"], reply.record().agent_id),
            (&json!(3), stage.id("box"))
        );
        assert_eq!(stage.call("reader", "EXECUTE", "/agents/box", body).await.raw().status, 455);
    }
    let other = json!({"action": "prompts/get", "payload_type": "application/vnd.mcp+json", "payload": {"name": "about"}});
    assert_eq!(
        stage.call("user", "EXECUTE", "/agents/box", other).await.gist(),
        "422 unknown-action"
    );
    run(&stage, "pair", json!({"parameters": [1, "a"]})).await.ok();
    run(&stage, "pair", json!({"parameters": ["a", 1]})).await.assert_names("parameters");
    assert_eq!(run(&stage, "refuse", Value::Null).await.gist(), "422 tool_error");
    assert_eq!(run(&stage, "lie", Value::Null).await.gist(), "200");
    assert_eq!(
        stage.call("user", "SUBMIT", "/twice", json!({"value": 5})).await.ok()["structuredContent"]
            ["sum"],
        16
    );

    let resources = stage.call("user", "QUERY", "/agents/box/resources", Value::Null).await.ok();
    let wanted = json!({"uri": resources["resources"][0]["uri"]});
    assert_eq!(
        stage.call("user", "QUERY", "/agents/box/resources", wanted.clone()).await.ok()["contents"]
            [0]["text"],
        "high at six"
    );
    assert_eq!(
        stage.call("reader", "QUERY", "/agents/box/resources", wanted).await.raw().status,
        455
    );

    // And out again, to a client of MCP.
    let out = mcp_client(
        &python_with("mcp").unwrap(),
        "auto",
        &json!([["box__add", numbers]]),
        &mcp_command(&stage.site, "user"),
    );
    assert_eq!(
        (&out["results"][0]["structuredContent"], &out["tools"]["box__fetch"]),
        (&json!({"sum": 3}), &Value::Null)
    );
    assert!(!stage.site.log().contains("hunter2"));
}

#[tokio::test]
async fn stray_output_a_crash_a_hang_and_a_new_tool_are_all_survived() {
    let Some(site) = site_with_child(json!({"timeout_seconds": 3})) else { return };
    let stage = Stage::on(site);
    let mut pid = about(&stage).await["pid"].take();
    assert_eq!(run(&stage, "babble", Value::Null).await.ok()["structuredContent"]["pid"], pid);

    run(&stage, "grow", Value::Null).await.ok();
    until(async || run(&stage, "sprout", Value::Null).await.gist() == "200").await;
    let file = std::fs::read_to_string(stage.site.path("agents/box.host.toml")).unwrap();
    stage
        .site
        .write("agents/box.host.toml", format!("{file}\ntools = {{ sprot = 'garden:tend' }}"));
    assert!(stage.reload().await.contains("sprot"));
    assert_eq!(
        run(&stage, "sprout", Value::Null).await.raw().status,
        404,
        "a slip does not fail open"
    );
    stage.site.write("agents/box.host.toml", file);
    stage.reload().await;
    assert_eq!(
        run(&stage, "sprout", Value::Null).await.ok()["structuredContent"]["pid"],
        pid,
        "a reload keeps it"
    );

    for (tool, gist) in
        [("crash", "422 upstream_connection_error"), ("hang", "422 upstream_timeout")]
    {
        let failed = run(&stage, tool, Value::Null).await;
        assert_eq!(
            (failed.gist().as_str(), &failed.body()["side_effects"]),
            (gist, &json!("unknown"))
        );
        until(async || run(&stage, "about", Value::Null).await.gist() == "200").await;
        let old = std::mem::replace(&mut pid, about(&stage).await["pid"].take());
        until(async || !std::fs::exists(format!("/proc/{old}/cwd")).unwrap()).await;
    }
    until(async || !tools(&stage).await.as_array().unwrap().contains(&json!("sprout"))).await;

    // One that is too stuck to notice the end of its input does not outlive a killed host either.
    run(&stage, "hang", Value::Null).await;
    drop(stage.host);
    until(async || !std::fs::exists(format!("/proc/{pid}/cwd")).unwrap()).await;
}

#[tokio::test]
async fn a_server_at_a_url_may_forget_its_session_or_be_down_at_the_start() {
    let Some(python) = python_with("mcp, uvicorn") else { return };
    let start = |port: &str| {
        let mut process =
            outsider(&python, "mcp_server.py").arg(port).stdout(Stdio::piped()).spawn().unwrap();
        let address =
            BufReader::new(process.stdout.take().unwrap()).lines().next().unwrap().unwrap();
        Running { process, address, others: Vec::new() }
    };
    let first = start("0");
    let port = first.address.clone();
    let url = format!("http://127.0.0.1:{port}/mcp");
    let stage = serve_with_secret(site_with(
        json!({"url": url, "headers": {"Authorization": "Bearer ${SECRET}"}}),
    ));
    assert_eq!(about(&stage).await["pid"], first.process.id());

    drop(first);
    let second = start(&port);
    until(async || {
        run(&stage, "about", Value::Null).await.body()["structuredContent"]["pid"]
            == second.process.id()
    })
    .await;

    until(async || stage.site.path("data/mcp/box.json").exists()).await;
    drop((second, stage.host));
    let stage = serve_with_secret(stage.site);
    let request = call("EXECUTE", "/agents/box/tools/about", Value::Null)
        .to_request(&stage.credentials("user"))
        .unwrap();
    assert_eq!(
        stage.connect("user").await.exchange(&request).await.unwrap().gist(),
        "503 agent-unavailable"
    );
    let _third = start(&port);
    until(async || run(&stage, "about", Value::Null).await.gist() == "200").await;
    assert!(!stage.site.log().contains("hunter2"));
}

#[test]
fn settings_that_name_no_server_are_faults_on_their_line() {
    let site = site_with(json!({}));
    for (settings, words) in [
        ("", &["box.host.toml", "command", "url"][..]),
        ("command = 'no-such-program'", &["box.host.toml:3", "install it"]),
        ("comand = 'sh'", &["box.host.toml:3", "did you mean `command`"]),
        ("url = 'http://example.com/mcp'", &["box.host.toml:3", "https"]),
        (
            "command = 'sh'\nenv = { A = '${UNSET_VARIABLE}' }",
            &["box.host.toml:4", "UNSET_VARIABLE"],
        ),
    ] {
        site.write("agents/box.host.toml", format!("kind = 'mcp'\n[settings]\n{settings}"));
        assert_will_not_serve(&site, words);
    }
}

#[tokio::test]
async fn a_result_that_is_too_large_is_refused_and_none_of_it_is_logged() {
    let Some(site) = site_with_child(json!({})) else { return };
    let stage = Stage::on(site);
    let refused = run(&stage, "fetch", Value::Null).await;
    assert_eq!(refused.gist(), "422 upstream_error");
    assert!(refused.body().to_string().contains("over 16 MiB"), "{}", refused.body());
    assert_eq!(about(&stage).await["calls"], json!(["fetch", "about"]));
    until(async || stage.site.log().contains("over 16 MiB")).await;
    assert!(!stage.site.log().contains("private"));
}
