//! What was acknowledged stays, whatever happens to the host.

use std::{
    process::Command,
    sync::{
        Arc,
        atomic::{AtomicUsize, Ordering::Relaxed},
    },
};

use agtp_model::AuditId;
use serde_json::{Value, json};
use tokio::task::JoinSet;

use crate::harness::*;

const CALLERS: usize = 64;

/// Each caller writes notes of its own, until it has written so many or the host is gone.
fn write_notes(
    stage: &Stage,
    round: usize,
    each: usize,
    acknowledged: &Arc<AtomicUsize>,
) -> JoinSet<Vec<(String, AuditId)>> {
    let callers = (0..CALLERS).map(|caller| {
        let client = stage.client(if caller % 2 == 0 { "writer" } else { "writer+cert" });
        let acknowledged = Arc::clone(acknowledged);
        async move {
            let mut written = Vec::new();
            for number in 0..each {
                let path = format!("/agents/notes/notes/{round}-{caller}-{number}");
                let Ok(reply) = client.send(&call("SET", &path, json!({"value": path}))).await
                else {
                    break;
                };
                reply.ok();
                written.push((path, reply.record().audit_id()));
                acknowledged.fetch_add(1, Relaxed);
            }
            written
        }
    });
    callers.collect()
}

#[tokio::test]
async fn sixty_four_callers_leave_one_chain_that_outlives_kills() {
    let mut stage = Stage::new("");
    let mut written = write_notes(&stage, 0, 5, &Arc::default()).join_all().await.concat();
    assert_eq!(written.len(), CALLERS * 5);
    assert_eq!(stage.chain(stage.id("notes")).await, written.iter().map(|(_, id)| *id).collect());

    for round in 1..=3 {
        let acknowledged = Arc::default();
        let callers = write_notes(&stage, round, 10_000, &acknowledged);
        until(async || acknowledged.load(Relaxed) >= 150 * round).await;
        stage = stage.restart();
        written.extend(soon(callers.join_all()).await.concat());
    }

    let (chain, reader) = (stage.chain(stage.id("notes")).await, stage.client("reader+cert"));
    for (path, audit_id) in &written {
        assert!(chain.contains(audit_id), "the record of {path} is lost");
        assert_eq!(
            reader.send(&call("FETCH", path, Value::Null)).await.unwrap().ok()["value"],
            *path
        );
    }
}

/// A kill cannot show a missing sync, so this makes the system call itself fail.
#[tokio::test]
async fn no_reply_leaves_without_its_sync_and_a_failed_sync_stops_the_host() {
    const SYNCS_ALLOWED: usize = 12;
    if !has("strace", "-V") {
        return;
    }
    let site = cast(Site::new(""));
    drop(site.serve());
    let mut traced = Command::new("strace");
    // With -D the host is our child, so dropping it ends both.
    traced.args(["-D", "-f", "-qq", "-o", "/dev/null", "-e", "trace=fdatasync", "-e"]);
    traced.arg(format!("inject=fdatasync:error=EIO:when={}+", SYNCS_ALLOWED + 1));
    traced.arg(&site.program).arg("serve").arg(site.dir()).args(["--listen", "127.0.0.1:0"]);
    let mut stage = Stage { host: site.start(traced), site };

    let (writer, mut acknowledged) = (stage.client("writer+cert"), 0);
    while writer.send(&call("SET", NOTE, json!({"value": acknowledged + 1}))).await.is_ok() {
        acknowledged += 1;
        assert!(acknowledged <= SYNCS_ALLOWED, "more replies than syncs");
    }
    until(async || stage.host.process.try_wait().unwrap().is_some()).await;
    assert_eq!(stage.host.process.wait().unwrap().code(), Some(1));
    assert!(
        acknowledged > 0 && stage.site.log().contains("error: the store cannot use its disk"),
        "{}",
        stage.site.log()
    );
    let kept = stage.restart().call("reader", "FETCH", NOTE, Value::Null).await.ok();
    assert!(kept["value"].as_u64().unwrap() >= acknowledged as u64);
}
