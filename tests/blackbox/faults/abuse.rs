//! Slow senders, stalled readers and oversized input, against default limits and a cap on memory.

use agtp_client::Connection;
use futures_util::FutureExt;
use serde_json::{Value, json};

use super::{report, serve_under, short_or_long};
use crate::{harness::*, support::kibibytes};

/// Three times `buffered_bytes`. Past it the host's allocations fail, and it dies.
const MEMORY_CAP: u64 = 3 * 256 * 1024 * 1024;
const KINDS: usize = 8;
/// Its place among the kinds.
const STALLED_READER: usize = 3;
const LARGE: &str = "/agents/notes/notes/large";

pub(super) fn serve_capped(site: Site) -> Stage {
    let command = serve_under(&site, "prlimit", [format!("--data={MEMORY_CAP}")]);
    Stage { host: site.start(command), site }
}

pub(super) async fn prepare(stage: &Stage) {
    stage.call("writer", "SET", LARGE, json!({"value": "x".repeat(4_000_000)})).await.ok();
}

/// One client of each bad kind. The host may close any of them at any time.
pub(super) async fn misbehave(stage: &Stage) -> Vec<Connection> {
    let encoded = |call: agtp_client::Call| {
        let mut bytes = Vec::new();
        call.to_request(&stage.credentials("writer+cert")).unwrap().encode(&mut bytes);
        bytes
    };
    let with_body = |body: String| {
        encoded(call("SET", NOTE, Value::Null).body(body, agtp_wire::body::Format::Json))
    };
    let mut unfinished = with_body(" ".repeat(8_000_000));
    unfinished.pop();
    let kinds: [_; KINDS] = [
        ("anonymous", b"AGTP/1.0 SET /\r\nX: ".to_vec()),
        ("anonymous", unfinished.clone()),
        ("writer+cert", unfinished),
        ("writer+cert", encoded(call("FETCH", LARGE, Value::Null)).repeat(50)),
        ("anonymous", format!("AGTP/1.0 SET /\r\nX: {}", "x".repeat(1_000_000)).into()),
        ("anonymous", b"AGTP/1.0 SET /\r\nContent-Length: 99999999999\r\n\r\n".to_vec()),
        ("writer+cert", with_body("[".repeat(1_000_000))),
        (
            "writer+cert",
            with_body(format!(r#"{{"stray": [{}{{}}]}}"#, r#"{"a":0},"#.repeat(100_000))),
        ),
    ];
    let mut open = Vec::new();
    for (caller, bytes) in kinds {
        let mut connection = stage.connect(caller).await;
        let _ = connection.write(&bytes).await;
        open.push(connection);
    }
    open
}

#[tokio::test]
async fn a_good_caller_is_served_throughout() {
    if !has("prlimit", "--version") {
        return;
    }
    let stage = serve_capped(cast(Site::new("")));
    prepare(&stage).await;
    let (rounds, reader, mut open) =
        (short_or_long(40, 600), stage.client("reader+cert"), Vec::new());
    for _ in 0..rounds {
        open.extend(misbehave(&stage).await);
        // The first of each round trickles its header.
        for slow in open.iter_mut().step_by(KINDS) {
            let _ = slow.write(b"x").now_or_never();
        }
        reader.send(&call("QUERY", ECHOES, json!({"text": "still here"}))).await.unwrap().ok();
    }
    let mut overloads = 0;
    for (index, mut connection) in open.into_iter().enumerate() {
        // The end of each is a refusal or a close. Only stalled readers have successes before it.
        while let Ok(response) = soon(connection.read()).await {
            if response.status != 200 {
                overloads += usize::from(response.gist() == "503 host-overloaded");
                break;
            }
            assert_eq!(index % KINDS, STALLED_READER);
        }
    }
    assert!(overloads > 0, "the budget was never reached");
    let peak = kibibytes(stage.host.process.id(), "VmHWM").unwrap() / 1024;
    report(format!("abuse: {} bad clients, {peak} MiB resident at the peak", rounds * KINDS));
}
