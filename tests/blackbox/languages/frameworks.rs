//! The real frameworks, with a stand-in for the model and a host that is killed in mid-run.

use std::{fs, os::unix::fs::symlink, sync::mpsc::Receiver};

use serde_json::{Value, json};

use super::*;
use crate::{
    chat::{chat_endpoint, event},
    pages::{copy_of, fenced, follow},
};

const GUIDE: &str = include_str!("../../../docs/getting-started.md");

fn tool_results(request: &Value) -> Vec<String> {
    let messages = request["messages"].as_array().unwrap().iter();
    messages
        .filter(|message| message["role"] == "tool")
        .map(|message| message["content"].to_string())
        .collect()
}

/// A model that makes these tool calls one by one, and then answers. With `hangs_once`, its first try
/// at that answer never comes.
fn start_model(
    folder: &Site,
    calls: Vec<(&'static str, Value)>,
    mut hangs_once: bool,
) -> Receiver<(String, Value)> {
    let (address, requests) = chat_endpoint(usize::MAX, move |request| {
        let done = tool_results(request).len();
        let (deltas, reason) = match calls.get(done) {
            Some((name, arguments)) => {
                let function = json!({"name": name, "arguments": arguments.to_string()});
                let call = json!({"index": 0, "id": format!("call{done}"), "type": "function", "function": function});
                (vec![json!({"role": "assistant", "tool_calls": [call]})], "tool_calls")
            }
            None if std::mem::take(&mut hangs_once) => return String::new(),
            None => (
                vec![
                    json!({"role": "assistant", "content": "It is "}),
                    json!({"content": "refunded."}),
                ],
                "stop",
            ),
        };
        let events: String =
            deltas.into_iter().map(|delta| event(json!({"delta": delta}))).collect();
        let last = event(json!({"delta": {}, "finish_reason": reason}));
        format!(
            "HTTP/1.0 200 OK\r\nContent-Type: text/event-stream\r\n\r\n{events}{last}data: [DONE]\n\n"
        )
    });
    folder.write("model", address);
    requests
}

fn refund() -> (&'static str, Value) {
    ("refund", json!({"order": "A1", "amount": 20}))
}

/// Follows shell lines, with the ids of the one run and its escalation in place of their names.
fn follow_with_ids(folder: &Site, dir: &str, lines: &str) -> String {
    let only = |what: &str, field: &str| {
        let listed =
            follow(folder, [&*format!("agtp-host {what} list --dir {dir} --json")].into_iter()).0;
        let listed: Value = serde_json::from_str(&listed).unwrap();
        listed[0][field].as_str().unwrap_or_default().to_owned()
    };
    let lines = lines
        .replace("RUN_ID", &only("run", "run_id"))
        .replace("ESCALATION_ID", &only("escalation", "escalation_id"));
    follow(folder, lines.lines()).0
}

async fn survives_two_kills(example: &str, packages: Option<PathBuf>) {
    let (folder, _) = copy_of(&format!("frameworks/{example}"));
    packages.inspect(|packages| symlink(packages, folder.path("example/node_modules")).unwrap());
    let note = ("notes__set_notes", json!({"key": "A1", "value": "asked for a refund"}));
    let requests = start_model(&folder, vec![note, refund()], true);
    let readme = include_str!("../../../examples/frameworks/README.md");
    let [serve, commands] = fenced(readme, "sh")[..] else { panic!() };
    let [ask, list, approve, follow_run] = Vec::from_iter(commands.lines())[..] else { panic!() };
    let asked = || {
        tool_results(
            &requests.recv_timeout(PATIENCE).unwrap_or_else(|_| panic!("{}", folder.log())).1,
        )
    };

    let host = follow(&folder, serve.lines()).1;
    assert!(follow(&folder, [ask, list].into_iter()).0.contains("refund"), "{}", folder.log());
    assert_eq!([asked().len(), asked().len()], [0, 1]);
    drop(host);
    let host = follow(&folder, serve.lines()).1;
    follow_with_ids(&folder, ".", approve);
    let cut_off = asked();
    assert!(cut_off[0].contains("A1") && cut_off[1].contains("refunded"), "{cut_off:?}");
    until(async || folder.log().contains("refunding 20 for A1")).await;
    drop(host);

    let _host = follow(&folder, serve.lines()).1;
    let printed = follow_with_ids(&folder, ".", follow_run);
    assert!(printed.contains("\"It is \"") && printed.contains("It is refunded."), "{printed}");
    assert_eq!(asked(), cut_off);
    assert!(requests.try_recv().is_err());
    assert_eq!(folder.log().matches("refunding").count(), 1);
    let verified =
        follow(&folder, ["agtp-host audit verify /agents/notes --dir . --json"].into_iter()).0;
    assert!(verified.contains("intact") && !folder.log().contains("hunter2"), "{verified}");
}

#[tokio::test]
async fn pydantic_ai_survives_two_kills() {
    if python_with("pydantic_ai, openai").is_some() {
        survives_two_kills("pydantic-ai", None).await;
    }
}

#[tokio::test]
async fn the_openai_agents_sdk_survives_two_kills() {
    if python_with("agents.tool").is_some() {
        survives_two_kills("openai-agents", None).await;
    }
}

#[tokio::test]
async fn langgraph_survives_two_kills() {
    if python_with("langchain, langchain_openai").is_some() {
        survives_two_kills("langgraph", None).await;
    }
}

#[tokio::test]
async fn the_ai_sdk_survives_two_kills() {
    if let Some(packages) = node_modules() {
        survives_two_kills("ai-sdk", Some(packages)).await;
    }
}

/// A folder in which to follow the guide, and the guide's shell blocks.
fn begin_guide() -> (Site, Vec<&'static str>, Receiver<(String, Value)>) {
    let folder = Site::new("");
    fs::create_dir(folder.path("example")).unwrap();
    let requests = start_model(&folder, vec![refund()], false);
    (folder, fenced(GUIDE, "sh"), requests)
}

fn ask_and_approve(folder: &Site, ask: &str, approve: &str) {
    assert!(follow(folder, ask.lines()).0.contains("run_id"), "{}", folder.log());
    let printed = follow_with_ids(folder, "shop", approve);
    assert!(printed.contains("It is refunded.") && printed.contains("refund"), "{printed}");
}

#[test]
fn getting_started_in_python() {
    let Some(python) = python_with("pydantic_ai, openai, pytest") else { return };
    let (folder, blocks, _requests) = begin_guide();
    let (printed, host) = follow(&folder, blocks[..3].iter().flat_map(|block| block.lines()));
    assert!(printed.starts_with("98\n") && printed.contains(r#""left": 98"#), "{printed}");
    drop(host);

    let [agent, program] = fenced(GUIDE, "python")[..] else { panic!() };
    assert!(agent.lines().count() <= 40 && include_str!("../../../README.md").contains(agent));
    let settings = fs::read_to_string(folder.path("example/shop/agtp-server.toml")).unwrap();
    let env = format!("[python]\n{}", fenced(GUIDE, "toml")[0]);
    folder.write("example/shop/agtp-server.toml", settings.replace("[python]\n", &env));
    folder.write("example/shop/handlers/support.py", agent);
    let _host = follow(&folder, blocks[3].lines()).1;
    ask_and_approve(&folder, blocks[4], blocks[5]);

    // Without an installed wheel, the package is taken from the checkout.
    let is_installed = Path::new(&python).with_file_name("agtp-host").exists();
    let from_checkout = format!(
        "PYTHONPATH='{}' PYTEST_PLUGINS=agtp_host.testing.pytest_plugin",
        in_checkout("agents/workers/python").display()
    );
    let with_package = if is_installed { "" } else { &from_checkout };
    folder.write("example/program.py", program);
    let lines = format!("{with_package} python3 -B program.py\n{with_package} {}", blocks[6]);
    let printed = follow(&folder, lines.lines()).0;
    assert!(printed.starts_with("97 ") && printed.contains("1 passed"), "{printed}");
}

#[test]
fn getting_started_in_typescript() {
    let Some(packages) = node_modules() else { return };
    let (folder, blocks, _requests) = begin_guide();
    follow(&folder, blocks[7].lines());
    // In place of `npm install`, which needs the network. `.ci/packages` runs that.
    symlink(packages, folder.path("example/shop/node_modules")).unwrap();
    let agent = fenced(GUIDE, "ts")[0];
    assert!(agent.lines().count() <= 40);
    folder.write("example/shop/agtp-server.toml", fenced(GUIDE, "toml")[1]);
    folder.write("example/shop/handlers/support.ts", agent);
    let _host = follow(&folder, blocks[8].lines()).1;
    ask_and_approve(&folder, blocks[9], blocks[5]);
    assert!(follow(&folder, blocks[1].lines()).0.starts_with("98\n"));
}
