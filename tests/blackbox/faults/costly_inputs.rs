//! Well-formed requests that could cost far more than their size, against default limits and a cap on
//! memory, while a bystander's replies are timed.

use std::{
    collections::BTreeSet,
    process::Command,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering},
    },
    time::{Duration, Instant},
};

use agtp_client::{Call, Client, Reply};
use agtp_wire::body::Format;
use futures_util::future::join_all;
use serde_json::{Value, json};

use super::{abuse::serve_capped, report, short_or_long};
use crate::{harness::*, negotiation::id_of, recipes::compose, support::kibibytes};

/// Enough that some share each arbiter with the agents under load.
const NEIGHBOURS: usize = 6;
const INVALID_OUTPUT: &str = "500 invalid-output";
const OVERLOADED: &str = "503 host-overloaded";

/// Just under the default `body_bytes`. An unoptimised build gets an eighth.
fn bytes() -> usize {
    short_or_long(1_000_000, 8_000_000)
}

/// A JSON list of so many bytes.
fn list_of(item: &str, bytes: usize) -> String {
    format!("[{}{item}]", format!("{item},").repeat(bytes / (item.len() + 1)))
}

/// Short sentences, with no word twice.
fn prose(bytes: usize) -> String {
    (0..bytes / 10).map(|n| format!("W{n:07x}. ")).collect()
}

fn with_body(method: &str, path: &str, field: &str, value: &str) -> Call {
    call(method, path, Value::Null).body(format!(r#"{{"{field}":{value}}}"#), Format::Json)
}

fn schema_of(value: Value) -> Value {
    json!({"type": "object", "properties": {"value": value}})
}

fn strings() -> Value {
    schema_of(json!({"type": "array", "items": {"type": "string"}}))
}

fn deployment() -> Site {
    let members = Vec::from_iter((0..short_or_long(10, 1000)).map(|n| format!("member{n}")));
    let site = probe_site(&format!(
        "[http]\nlisten = '127.0.0.1:0'\nagent = 'writer'\n[groups]\nall = {members:?}"
    ));
    members.iter().for_each(|name| drop(site.agent(name, &["--keyless"])));
    for n in 0..NEIGHBOURS {
        site.agent(&format!("neighbour{n}"), &["--kind", "memory"]);
    }
    site.agent("bystander", &["--scope", "knowledge:write"]);
    mirror(&site, "SUBMIT", "/lists", json!({"input_schema": strings()}));
    mirror(&site, "SUBMIT", "/anything", json!({}));
    for (path, pattern) in [("/nested", "^(a+)+$"), ("/looking", "^(?=a)(a|aa)+\\1$")] {
        let texts = schema_of(json!({"type": "array", "items": {"pattern": pattern}}));
        mirror(&site, "SUBMIT", path, json!({"input_schema": texts}));
    }
    let fetch = json!({"method": "FETCH", "path": NOTE});
    let pattern = json!({"name_exact": "ARCHIVE", "path_regex": "/memos"});
    compose(
        &site,
        json!([
            {"name": "heaps", "steps": vec![&fetch; 32], "aggregation": {"mode": "list"}},
            {"name": "memo", "steps": [fetch], "pattern": pattern},
        ]),
    );
    site
}

/// Writes one note after another, on a thread of its own. Returns its slowest reply's time.
fn stand_by(client: Client, is_over: Arc<AtomicBool>) -> std::thread::JoinHandle<Duration> {
    let writing = async move {
        let mut slowest = Duration::ZERO;
        for n in 0.. {
            let path = format!("/agents/neighbour{}/notes/a", n % NEIGHBOURS);
            let began = Instant::now();
            client.send(&call("SET", &path, json!({"value": n}))).await.unwrap().ok();
            slowest = slowest.max(began.elapsed());
            if is_over.load(Ordering::Relaxed) {
                break;
            }
        }
        slowest
    };
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
    std::thread::spawn(move || runtime.block_on(writing))
}

/// Does the work beside the bystander. Only an optimised build is held to a time.
async fn trial(stage: &Stage, name: &str, work: impl Future<Output = ()>) {
    let is_over = Arc::new(AtomicBool::new(false));
    let bystander = stand_by(stage.client("bystander+cert"), Arc::clone(&is_over));
    work.await;
    is_over.store(true, Ordering::Relaxed);
    let slowest = bystander.join().unwrap();
    let peak = kibibytes(stage.host.process.id(), "VmHWM").unwrap() / 1024;
    report(format!("costly inputs: {name}: slowest reply {slowest:.0?}, peak so far {peak} MiB"));
    assert!(short_or_long(true, slowest < Duration::from_secs(1)), "{name}: {slowest:?}");
}

/// The status and reason, or those of the cause if a recipe failed.
fn outcome(reply: &Reply) -> String {
    let gist = reply.gist();
    if gist != "422 composition_failed" {
        return gist;
    }
    let cause = &reply.body()["cause"];
    format!("{} {}", cause["status"], cause["reason"].as_str().unwrap())
}

/// Sends the call alone, and then from several connections at once, when it may also find no room.
async fn press(stage: &Stage, call: Call, expected: &str) {
    let send = async || outcome(&stage.send("writer+cert", &call).await);
    assert_eq!(send().await, expected, "{}", stage.site.log());
    let gists = BTreeSet::from_iter(join_all((0..short_or_long(2, 8)).map(|_| send())).await);
    assert!(gists.iter().all(|gist| [expected, OVERLOADED].contains(&&**gist)), "{gists:?}");
}

async fn requests(stage: &Stage) {
    let texts = list_of(&format!(r#""{}!""#, "a".repeat(60)), bytes());
    let notify = with_body("NOTIFY", "/", r#"recipient":"all","content"#, &list_of("[0]", 250_000));
    let yaml = format!("value:\n{}", "- 0\n".repeat(bytes() / 4));
    let submit = |path, value: &str| with_body("SUBMIT", path, "value", value);
    for (name, call, expected) in [
        ("wrongly typed items", submit("/lists", &list_of("0", bytes())), "422 invalid-input"),
        ("a large message", submit("/anything", &list_of("0", bytes())), "200"),
        ("YAML", submit("/anything", "0").body(yaml, Format::Yaml), "200"),
        ("a nested pattern", submit("/nested", &texts), "422 invalid-input"),
        ("a backtracking pattern", submit("/looking", &texts), "422 invalid-input"),
        ("SUMMARIZE", call("SUMMARIZE", "/", json!({"source": prose(bytes())})), "200"),
        ("NOTIFY to a group", notify, "200"),
    ] {
        trial(stage, name, press(stage, call, expected)).await;
    }
}

async fn mcp_calls(stage: &Stage) {
    let arguments = format!(r#"{{"value":{}}}"#, list_of("0", bytes()));
    let message = format!(
        r#"{{"jsonrpc":"2.0","id":1,"method":"tools/call","params":{{"name":"host__submit_anything","arguments":{arguments}}}}}"#
    );
    stage.site.write("message.json", message);
    let token = stage.gateway_token(&[]);
    let post = || {
        let mut curl = Command::new("curl");
        curl.args(["--oauth2-bearer", &token]);
        curl.args(["-sS", "--noproxy", "*", "-H", "Accept: application/json, text/event-stream"])
            .args(["-H", "Content-Type: application/json", "--data-binary", "@message.json"])
            .arg(format!("{}/mcp", stage.host.others[0]))
            .current_dir(stage.site.dir());
        tokio::task::spawn_blocking(move || Ran::of(&mut curl).stdout)
    };
    let is_done = |answer: &str| answer.contains(r#""isError":false"#);
    let answer = post().await.unwrap();
    assert!(is_done(&answer), "{answer:.300}");
    for answer in join_all((0..short_or_long(2, 8)).map(|_| post())).await {
        let answer = answer.unwrap();
        assert!(is_done(&answer) || answer.contains("host-overloaded"), "{answer:.300}");
    }
}

/// Each reads a note that is a long list of numbers.
async fn outputs(stage: &Stage) {
    let set = async |bytes| {
        stage.send("writer+cert", &with_body("SET", NOTE, "value", &list_of("0", bytes))).await.ok()
    };
    set(bytes() - 100).await;
    trial(stage, "FETCH", press(stage, call("FETCH", NOTE, Value::Null), "200")).await;

    let semantic = endpoint("ARCHIVE", "/memos", "", json!({}))["semantic"].take();
    let wish = json!({"method": "ARCHIVE", "path": "/memos", "description": "For a test.",
        "semantic": semantic, "input_schema": {"type": "object"}, "output_schema": strings()});
    let contract = id_of(&stage.call("writer", "PROPOSE", "/", json!({"endpoint": wish})).await);
    let under_contract =
        call("ARCHIVE", "/memos", json!({})).header("Contract-Synthesized", &contract);
    trial(stage, "a contract's output", async {
        // A run has no room for 8 MB of numbers, so only the shorter list reaches the schema.
        press(stage, under_contract.clone(), short_or_long(INVALID_OUTPUT, OVERLOADED)).await;
        set(bytes() * 5 / 8).await;
        press(stage, under_contract, INVALID_OUTPUT).await;
    })
    .await;

    let gather = call("SUBMIT", "/heaps", json!({}));
    trial(stage, "a recipe's outputs", press(stage, gather, OVERLOADED)).await;
}

async fn large_notes(stage: &Stage) {
    let (client, value) = (stage.client("writer+cert"), json!({"value": prose(bytes() / 2)}));
    let paths = Vec::from_iter((0..short_or_long(8, 128)).map(|n| format!("{NOTE}{n}")));
    trial(stage, "writing large values", async {
        for path in &paths {
            client.send(&call("SET", path, value.clone())).await.unwrap().ok();
        }
    })
    .await;
    let query = call("QUERY", "/agents/notes", json!({"intent": "W0000001"}));
    trial(stage, "QUERY of a memory", async {
        let send = async || stage.send("writer+cert", &query).await.gist();
        assert_eq!(send().await, "200");
        // Each reads all the notes, and they take turns, so several at once may run out of time.
        for gist in join_all((0..short_or_long(2, 8)).map(|_| send())).await {
            assert!(["200", "408 deadline-exceeded"].contains(&&*gist), "{gist}");
        }
    })
    .await;
    trial(stage, "removing them", async {
        let remove =
            async |path| client.send(&call("REMOVE", path, Value::Null)).await.unwrap().ok();
        let removals = join_all(paths.iter().map(|path| remove(path))).await;
        assert!(removals.iter().all(|removal| removal["removed"] == true));
    })
    .await;
}

#[tokio::test]
async fn none_passes_the_cap_or_holds_up_a_bystander() {
    if !has("prlimit", "--version") || !has("curl", "--version") {
        return;
    }
    let stage = serve_capped(deployment());
    requests(&stage).await;
    trial(&stage, "/mcp", mcp_calls(&stage)).await;
    outputs(&stage).await;
    large_notes(&stage).await;
    let Stage { host, site } = stage;
    drop(host);
    let stage = serve_capped(site);
    trial(&stage, "the next start", async {
        let removed = stage.call("operator", "FETCH", &format!("{NOTE}0"), Value::Null).await;
        assert_eq!(removed.gist(), "422 note_not_found");
    })
    .await;
}
