//! Rate limits and caps on connections: nobody spends another's, and strangers starve nobody.

use agtp_client::{Connection, Credentials};
use serde_json::{Value, json};

use crate::harness::*;

/// `None` if the connection was closed.
async fn echo(
    connection: &mut Connection,
    credentials: &Credentials,
) -> Option<agtp_wire::Response> {
    let request = call("QUERY", ECHOES, json!({"text": "a"})).to_request(credentials).unwrap();
    soon(connection.exchange(&request)).await.ok()
}

/// Sends until it is refused, and returns the refusal.
async fn exhaust(stage: &Stage, credentials: &Credentials, limit: &str) -> Connection {
    let mut connection = stage.connect("anonymous").await;
    let refusal = soon(async {
        loop {
            match echo(&mut connection, credentials).await {
                Some(reply) if reply.status == 429 => return reply,
                Some(_) => {}
                None => connection = stage.connect("anonymous").await,
            }
        }
    })
    .await;
    assert_eq!((refusal.header("Retry-After"), &refusal.body()["limit"]), ("1", &json!(limit)));
    connection
}

async fn status(stage: &Stage, caller: &str) -> u16 {
    echo(&mut stage.connect("anonymous").await, &stage.credentials(caller))
        .await
        .map_or(0, |reply| reply.status)
}

#[tokio::test]
async fn an_agents_rate_is_spent_only_by_its_key_and_comes_back() {
    let stage =
        Stage::new("[limits]\nagent_requests_per_second = 3\nunproven_requests_per_second = 20");
    exhaust(&stage, &Credentials::keyless(stage.id("writer"), Default::default()), "address").await;
    assert_eq!(status(&stage, "writer").await, 200);

    let writer = stage.credentials("writer");
    let mut connection = exhaust(&stage, &writer, "agent").await;
    soon(async { while echo(&mut connection, &writer).await.is_some() {} }).await;
    assert_eq!(status(&stage, "reader").await, 200);
    until(async || status(&stage, "writer").await == 200).await;
}

#[tokio::test]
async fn an_owners_agents_share_its_rate_and_another_registrars_do_not() {
    let (site, elsewhere) =
        (cast(Site::new("[limits]\nowner_requests_per_second = 1")), Site::new(""));
    site.agent("colleague", &["--owner", "Example Ltd"]);
    crate::trust::trust(&site, &elsewhere);
    crate::trust::adopt(&site, &elsewhere, "namesake", &["--owner", "Example Ltd"]);
    let stage = Stage::on(site);
    until(async || {
        status(&stage, "writer").await == 200 && status(&stage, "colleague").await == 429
    })
    .await;
    exhaust(&stage, &stage.credentials("writer"), "owner").await;
    assert_eq!([status(&stage, "namesake").await, status(&stage, "reader").await], [200, 200]);
}

#[tokio::test]
async fn strangers_give_way_at_the_cap_and_proven_callers_do_not() {
    let stage = Stage::new("[limits]\nconnections = 4\nhandshake_seconds = 600");
    let (writer, mut proven, mut flood) = (stage.credentials("writer"), Vec::new(), Vec::new());
    for _ in 0..4 {
        for _ in 0..50 {
            flood.push(tokio::net::TcpStream::connect(&stage.host.address).await.unwrap());
        }
        let mut connection = stage.connect("anonymous").await;
        echo(&mut connection, &writer).await.unwrap().ok();
        proven.push(connection);
    }
    let newcomer = stage.client("anonymous");
    until(async || newcomer.connect(&uri("/")).await.is_err()).await;
    for connection in &mut proven {
        echo(connection, &writer).await.unwrap().ok();
    }
    proven.pop();
    until(async || newcomer.connect(&uri("/")).await.is_ok()).await;
}

#[tokio::test]
async fn past_its_own_cap_an_agent_or_an_address_loses_its_oldest_connection() {
    let stage = Stage::new(
        "[limits]\nconnections_per_agent = 2\nunproven_connections_per_address = 2\nidle_connection_seconds = 600",
    );
    for caller in ["writer", "guest"] {
        let (credentials, mut held) = (stage.credentials(caller), Vec::new());
        for _ in 0..3 {
            held.push(stage.connect("anonymous").await);
            echo(held.last_mut().unwrap(), &credentials).await.unwrap().ok();
        }
        assert!(soon(held[0].read()).await.is_err());
        echo(&mut held[1], &credentials).await.unwrap().ok();
        stage.call("reader", "DESCRIBE", "/", Value::Null).await.ok();
    }
}
