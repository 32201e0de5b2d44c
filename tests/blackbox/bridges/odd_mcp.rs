//! A server that keeps to MCP only loosely, hosted and then offered to the official TypeScript SDKs.

use std::{
    io::{BufRead, BufReader},
    process::{Command, Stdio},
};

use serde_json::{Value, json};

use super::{curl, mcp_command};
use crate::{
    harness::*,
    languages::{in_checkout, node_modules},
};

/// `form` is how it speaks: `stdio`, or over HTTP `json` or `events`.
fn host(form: &str) -> Option<(Stage, Option<Running>)> {
    let mut command = outsider(&python_with("json")?, "odd_mcp_server.py");
    let mut server = None;
    let settings = if form == "stdio" {
        let args = Vec::from_iter(command.get_args().map(|argument| argument.to_str().unwrap()));
        json!({"command": command.get_program().to_str(), "args": args})
    } else {
        let mut process = command.arg(form).stdout(Stdio::piped()).spawn().unwrap();
        let port = BufReader::new(process.stdout.take().unwrap()).lines().next().unwrap().unwrap();
        let url = format!("http://127.0.0.1:{port}/mcp");
        server = Some(Running { process, address: port, others: Vec::new() });
        json!({"url": url})
    };
    let site = cast(Site::new("[http]\nlisten = '127.0.0.1:0'\nagent = 'user'\n"));
    site.agent("odd", &["--kind", "mcp"]);
    site.agent(
        "user",
        &["--scope", "mcp:tools:execute,documents:query,knowledge:write,knowledge:query"],
    );
    site.write(
        "agents/odd.host.toml",
        toml::to_string(&json!({"kind": "mcp", "settings": settings})).unwrap(),
    );
    Some((Stage::on(site), server))
}

#[tokio::test]
async fn one_odd_tool_or_message_costs_only_itself() {
    for form in ["stdio", "json", "events"] {
        let Some((stage, _server)) = host(form) else { return };
        let run = async |tool: &str, arguments| {
            stage.call("user", "EXECUTE", &format!("/agents/odd/tools/{tool}"), arguments).await
        };
        assert!(stage.site.log().contains("hopeless"), "{form}");
        run("unspecified", json!({"any": 1})).await.ok();
        run("pair", json!({"names": ["a", "b"]})).await.ok();
        run("pair", json!({"names": ["a", 2]})).await.assert_names("names");
        assert_eq!(run("cut", Value::Null).await.ok()["content"][0]["text"], "half \u{fffd}");
        assert_eq!(
            run("average", Value::Null).await.ok()["structuredContent"]["of"],
            json!([null, null, 1.5])
        );
        assert_eq!(
            run("count", Value::Null).await.ok()["structuredContent"]["of"],
            json!([u64::MAX, "18446744073709551617"])
        );
        assert_eq!(
            each(&run("hologram", Value::Null).await.ok()["content"], "type"),
            json!(["hologram", "text"])
        );
        assert_eq!(run("nested", Value::Null).await.gist(), "422 upstream_error", "{form}");

        let drifted = run("order", Value::Null).await;
        assert_eq!(drifted.ok()["structuredContent"], json!({"placed": 7}));
        assert!(drifted.raw().headers.get("AGTP-Output-Warning").unwrap().contains("total"));

        for _ in 0..2 {
            run("amnesia", Value::Null).await.ok();
            run("plain", Value::Null).await.ok();
        }
    }
}

#[tokio::test]
async fn the_typescript_sdks_list_call_cancel_and_hear_of_changes() {
    let Some(modules) = node_modules() else { return };
    for (form, version, is_over_http) in
        [("stdio", "1", false), ("events", "1", true), ("events", "2", false), ("stdio", "2", true)]
    {
        let Some((stage, _server)) = host(form) else { return };
        let command = mcp_command(&stage.site, "user");
        let (url, token) = (format!("{}/mcp/", stage.host.others[0]), stage.gateway_token(&[]));
        let steps = json!([
            ["list"],
            ["call", "notes__set_notes", {"key": "a", "value": [1]}],
            ["call", "notes__fetch_notes", {"key": "a"}],
            ["call", "odd__hologram", {}],
            ["cancel", "odd__wait"],
            ["until", "odd__waits", "cancelled", 1],
            ["prompts"],
            ["prompt", "odd__greet", {"whom": "the night shift"}],
            ["change", command[0], "agent", "new", "diary", "--kind", "memory", "--dir", command[3]],
        ]);
        let mut node = Command::new("node");
        node.arg(in_checkout("tests/blackbox/outsiders/mcp_client.mjs")).arg(&modules);
        node.args([version, &steps.to_string()]);
        node.args(if is_over_http { vec![url.as_str(), &token] } else { command.to_vec() });
        let seen = Ran::of(&mut node).json();

        assert_eq!(
            seen[0]["odd__choice"]["inputSchema"],
            json!({"type": "object", "properties": {"id": {}, "name": {}}})
        );
        assert_eq!(seen[0]["odd__pair"]["inputSchema"]["properties"]["anything"], json!({}));
        assert!(seen[0]["notes__fetch_notes"]["outputSchema"].is_object());
        assert_eq!(seen[2]["structuredContent"]["value"], json!([1]));
        assert_eq!(seen[3]["content"][1]["text"], "flat");
        assert_eq!((&seen[4]["progress"], &seen[4]["total"]), (&json!(2), &json!(5)));
        assert_eq!(each(&seen[6], "name"), json!(["odd__first", "odd__greet"]));
        assert_eq!(seen[7]["messages"][0]["content"]["text"], "Greet the night shift");
        assert!(seen[8].as_array().unwrap().contains(&json!("diary__set_notes")), "{}", seen[8]);
    }
}

#[tokio::test]
async fn a_client_by_hand_may_accept_anything_and_keeps_its_large_integers() {
    let Some((stage, _)) = host("stdio").filter(|_| has("curl", "--version")) else { return };
    let arguments = json!({"key": "a", "value": u64::MAX});
    let call = json!({"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": {"name": "notes__set_notes", "arguments": arguments}});
    for accept in ["Accept: */*", "Accept: application/json", "Accept:"] {
        let answer = curl(&stage, ("POST", "/mcp"), &[accept], call.clone());
        assert_eq!(answer.body()["result"]["isError"], false, "{accept}");
    }
    assert_eq!(curl(&stage, ("POST", "/mcp"), &["Accept: text/html"], call).status, 406);
    assert_eq!(
        stage.call("user", "FETCH", "/agents/notes/notes/a", Value::Null).await.ok()["value"],
        u64::MAX
    );
}
