//! Streamed replies, from a Python handler to a real socket.

use agtp_model::Digest;
use agtp_wire::signed::Jws;
use serde_json::{Value, json};

use crate::{
    harness::*,
    python::{recall, trials},
};

fn pour(chunks: u64, size: u64) -> agtp_client::Call {
    call("SET", "/agents/py/pour", json!({"value": {"chunks": chunks, "size": size}}))
}

#[tokio::test]
async fn chunks_go_only_to_who_asks_and_one_record_hashes_them_all() {
    let Some(stage) = trials("") else { return };
    assert_eq!(stage.send("reader", &pour(2, 1)).await.ok(), 0);

    let mut chunks = Vec::new();
    let reply =
        stage.client("reader").stream(&pour(2, 1), |chunk| chunks.push(chunk)).await.unwrap();
    assert_eq!(
        (json!(chunks), reply.ok(), reply.record().chunks),
        (json!([[0, "x"], [1, "x"]]), json!(2), Some(2))
    );
    let hashed = b"\0\0\0\0\0\0\0\x07[0,\"x\"]\0\0\0\0\0\0\0\x07[1,\"x\"]\0\0\0\0\0\0\0\x012";
    assert_eq!(reply.record().result_hash, Some(Digest::of(hashed)));

    let arguments = [
        "call",
        "SET",
        "/agents/py/pour",
        "-d",
        r#"{"value":{"chunks":1,"size":0}}"#,
        "--dir",
        "DIR",
        "--stream",
    ];
    assert_eq!(Ran::of(&mut stage.site.command(&arguments)).stdout, "[0,\"\"]\n1\n");
}

#[tokio::test]
async fn a_slow_reader_holds_the_handler_back_and_a_hang_up_still_leaves_the_record() {
    let Some(stage) = trials("[limits]\nstall_seconds = 2") else { return };
    let request = pour(100_000, 50_000)
        .header("Accept-Stream", "true")
        .to_request(&stage.credentials("reader"))
        .unwrap();
    let mut connection = stage.connect("reader").await;
    let first = connection.exchange(&request).await.unwrap();
    assert_eq!(
        [first.header("Continuation-Token"), first.header("Attribution-Record")],
        ["1", "(none)"]
    );

    first.header("AGTP-API-Version").parse::<u64>().unwrap();
    // The host gives up on the reader, and the handler learns that nobody listens.
    until(async || recall(&stage).await["own"].is_number()).await;
    let sent = recall(&stage).await["own"].as_u64().unwrap();
    assert!(sent < 1000, "{sent} chunks were buffered");
    let chain =
        stage.call("operator", "INSPECT", "/agents/py?target=chain", Value::Null).await.ok();
    let records = chain["records"].as_array().unwrap().iter().map(|record| {
        Jws::parse(record["jws"].as_str().unwrap()).unwrap().unverified_payload().unwrap()
    });
    let streamed: Vec<_> = records
        .filter(|record| record["response_id"] == first.header("Response-ID"))
        .map(|record| record["chunks"].clone())
        .collect();
    assert_eq!(streamed, [sent]);
}
