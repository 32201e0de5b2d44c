//! A client that misbehaves loses its own connection, and nobody else notices.

use agtp_model::AuditId;
use agtp_wire::body::Format;
use serde_json::{Value, json};
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::TcpStream,
};

use crate::harness::*;

async fn assert_serving(stage: &Stage) {
    stage.call("reader", "QUERY", ECHOES, json!({"text": "still here"})).await.ok();
}

#[tokio::test]
async fn a_bad_frame_gets_an_audited_400_after_the_good_ones_and_then_a_close() {
    let stage = Stage::new("");
    let mut refusals = Vec::new();
    for (frame, reason) in [
        ("GET / HTTP/1.1\r\n\r\n".to_owned(), "invalid-request-line"),
        ("AGTP/1.0 DISCOVER /#top\r\n\r\n".to_owned(), "invalid-request-line"),
        ("AGTP/1.0 DISCOVER /\n\n".to_owned(), "invalid-line-ending"),
        ("AGTP/1.0 SET /\r\nContent-Length: 8388609\r\n\r\n".to_owned(), "body-too-large"),
        (format!("AGTP/1.0 SET /\r\nX: {}", "x".repeat(200_000)), "header-too-large"),
        (format!("AGTP/1.0 SET /{}\r\n\r\n", "x".repeat(2048)), "path-too-long"),
    ] {
        let mut connection = stage.connect("anonymous").await;
        connection.write(format!("AGTP/1.0 DESCRIBE /\r\n\r\n{frame}").as_bytes()).await.unwrap();
        connection.read().await.unwrap().ok();
        let refusal = connection.read().await.unwrap();
        assert_eq!(refusal.gist(), format!("400 {reason}"));
        assert!(soon(connection.read()).await.is_err());
        refusals.push(AuditId::of(refusal.header("Attribution-Record")));
    }
    let chain = stage.chain(stage.host_id().await).await;
    assert!(refusals.iter().all(|refusal| chain.contains(refusal)));
    assert_serving(&stage).await;
}

#[tokio::test]
async fn the_client_is_told_when_its_body_is_too_large() {
    let stage = Stage::new("[limits]\nbody_bytes = 100000");
    let large = call("SET", NOTE, Value::Null).body(vec![b' '; 2_000_000], Format::Json);
    assert_eq!(stage.send("writer", &large).await.gist(), "400 body-too-large");
}

#[tokio::test]
async fn silent_stalled_and_trickling_clients_are_closed() {
    let stage = Stage::new(
        "[limits]\nhandshake_seconds = 2\nstall_seconds = 1\nidle_connection_seconds = 2",
    );
    let mut silent = TcpStream::connect(&stage.host.address).await.unwrap();
    let mut resetting = TcpStream::connect(&stage.host.address).await.unwrap();
    resetting.write_all(&[0x16, 3, 1, 2, 0, 1]).await.unwrap();
    resetting.set_zero_linger().unwrap();
    drop(resetting);
    let (mut idle, mut stalled) =
        (stage.connect("anonymous").await, stage.connect("anonymous").await);
    stalled.write(b"AGTP/1.0 SET /\r\nContent-Length: 9\r\n\r\n{").await.unwrap();
    assert_serving(&stage).await;

    let mut trickling = stage.connect("anonymous").await;
    trickling.write(b"AGTP/1.0 SET /").await.unwrap();
    until(async || trickling.write(b"x").await.is_err()).await;

    assert_eq!(soon(silent.read(&mut [0])).await.unwrap(), 0);
    assert!(soon(idle.read()).await.is_err() && soon(stalled.read()).await.is_err());
    assert_serving(&stage).await;
}

#[tokio::test]
async fn a_client_that_stops_reading_is_closed_with_most_of_its_requests_unrun() {
    let stage = Stage::new("[limits]\nstall_seconds = 1");
    stage.call("writer", "SET", NOTE, json!({"value": "x".repeat(1_000_000)})).await.ok();
    let mut request = Vec::new();
    call("FETCH", NOTE, Value::Null)
        .to_request(&stage.credentials("reader+cert"))
        .unwrap()
        .encode(&mut request);
    let mut deaf = stage.connect("reader+cert").await;
    deaf.write(&request.repeat(100)).await.unwrap();
    assert_serving(&stage).await;
    until(async || deaf.write(&request).await.is_err()).await;
    assert!(stage.chain(stage.id("notes")).await.len() < 50);
    assert_serving(&stage).await;
}

#[tokio::test]
async fn strangers_who_hoard_memory_exhaust_only_their_own_share() {
    let stage =
        Stage::new("[limits]\nbody_bytes = 1000000\nbuffered_bytes = 4000000\nstall_seconds = 60");
    let unfinished =
        format!("AGTP/1.0 SET /\r\nContent-Length: 1000000\r\n\r\n{}", " ".repeat(999_999));
    let mut hoarders = [stage.connect("anonymous").await, stage.connect("anonymous").await];
    for hoarder in &mut hoarders {
        hoarder.write(unfinished.as_bytes()).await.unwrap();
    }
    let [first, second] = &mut hoarders;
    let refusal = soon(async {
        tokio::select! { one = first.read() => one, other = second.read() => other }
    })
    .await;
    assert_eq!(refusal.unwrap().gist(), "503 host-overloaded");
    for caller in ["writer", "writer+cert"] {
        stage.call(caller, "SET", NOTE, json!({"value": "x".repeat(900_000)})).await.ok();
    }
    // A short body can be a heavy one once it is parsed.
    let heavy = call("SET", NOTE, json!({"value": vec![json!({"a": 0}); 10_000]}))
        .to_request(&stage.credentials("writer"))
        .unwrap();
    assert_eq!(
        stage.connect("writer").await.exchange(&heavy).await.unwrap().gist(),
        "503 host-overloaded"
    );
}
