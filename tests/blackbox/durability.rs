//! What was acknowledged stays, whatever happens to the host.

use std::sync::{
    Arc,
    atomic::{AtomicUsize, Ordering::Relaxed},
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
