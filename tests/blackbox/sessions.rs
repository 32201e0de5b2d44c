//! Sessions: who owns one, what it keeps, and how it is suspended, resumed and ended.

use agtp_client::{Reply, SessionRoot};
use agtp_wire::signed::Jws;
use serde_json::{Value, json};

use crate::harness::*;

const VISIT: (&str, &str) = ("INSERT", "/agents/probe/visits");

fn terms() -> Value {
    json!({"model": "persistent", "initiator_nonce": "AAAAAAAAAAAAAAAAAAAAAA"})
}

async fn visit(stage: &Stage, caller: &str, session: &str) -> Reply {
    stage.call_with(caller, ("Session-ID", session), VISIT, Value::Null).await
}

async fn last_record_of(stage: &Stage, session: &str) -> Option<Value> {
    let (mut found, host) = (None, stage.host_id().await);
    let note = |_, record: &agtp_host::Record| {
        found = found.take().or(record
            .session_end
            .as_ref()
            .filter(|_| record.session_id.as_deref() == Some(session))
            .map(|end| json!(end)));
    };
    stage.client("operator").verify_chains(&uri("/"), host, note).await.unwrap();
    found
}

#[tokio::test]
async fn a_session_belongs_to_its_first_caller_and_keeps_state_across_a_kill() {
    let stage = Stage::with_probe("[policies]\ncaller_proof = 'optional'");
    assert_eq!(visit(&stage, "writer", "one").await.ok(), 1);
    assert_eq!(visit(&stage, "writer+cert", "one").await.ok(), 2);
    assert_eq!(visit(&stage, "writer", "two").await.ok(), 1);
    assert_eq!(stage.call("writer", VISIT.0, VISIT.1, Value::Null).await.ok(), Value::Null);
    let refused =
        stage.call_with("writer", ("Session-ID", "one"), VISIT, json!({"then": "refuse"})).await;
    assert_eq!(refused.gist(), "422 not_today");

    let stage = stage.restart();
    assert_eq!(visit(&stage, "reader", "one").await.gist(), "401 session-participant-mismatch");
    let bare = format!(
        "AGTP/1.0 INSERT {}\r\nAgent-ID: {}\r\nAuthority-Scope:\r\nSession-ID: one\r\n\r\n",
        VISIT.1,
        stage.id("writer")
    );
    assert_eq!(stage.raw(bare).await.gist(), "401 session-participant-mismatch");
    let enveloped = stage
        .call("writer", VISIT.0, VISIT.1, json!({"session_id": "one", "parameters": {}}))
        .await;
    assert_eq!(enveloped.ok()["result"], 3);
}

#[tokio::test]
async fn both_sides_reach_the_same_root_and_the_last_record_has_it() {
    let stage = Stage::with_probe("");
    let asked = with(
        terms(),
        json!({"scopes": ["knowledge:query"], "resume_window": 999_999, "unheard_of": 1}),
    );
    let established = stage.call("writer", "ESTABLISH", "/session", asked).await;
    let (id, token) = (established.header("Session-ID"), &established.ok()["session_token"]);
    let claims = Jws::parse(token.as_str().unwrap())
        .unwrap()
        .verify::<Value>(&stage.deployment().signing_public_key().unwrap())
        .unwrap();
    assert_eq!(
        (id.len(), &claims["sid"], &claims["initiator"], &claims["resume"]),
        (64, &json!(id), &json!(stage.id("writer")), &json!(1800))
    );

    let (mut root, inside) = (SessionRoot::new(id), ("Session-ID", id));
    for (line, expected) in [
        (VISIT, "200"),
        (("SET", NOTE), "455 scope-exceeded"),
        (("FROB", "/"), "459 method-violation"),
    ] {
        let reply = stage
            .call_with(
                "writer",
                inside,
                line,
                if line == VISIT { Value::Null } else { json!({"value": 1}) },
            )
            .await;
        assert_eq!(reply.gist(), expected);
        root.add(reply.record().audit_id());
    }
    visit(&stage, "reader", id).await;

    let stage = stage.restart();
    let resume =
        async |caller, body| stage.call_with(caller, inside, ("RESUME", "/session"), body).await;
    let agreed = resume("writer", json!({"session_token": token, "session_root": root})).await;
    assert_eq!((&agreed.ok()["session_root"], agreed.ok().get("divergence")), (&json!(root), None));
    let behind = resume("writer", json!({"session_token": token, "session_root": root})).await;
    assert_eq!(
        (&behind.ok()["divergence"], &behind.ok()["last_response_id"]),
        (&json!(true), &json!(agreed.header("Response-ID")))
    );
    assert_eq!(
        resume("reader", json!({"session_token": token})).await.gist(),
        "401 session-participant-mismatch"
    );
    let forged =
        resume("writer", json!({"session_token": agreed.header("Attribution-Record")})).await;
    assert_eq!(forged.gist(), "401 session-token-invalid");
    [agreed, behind, forged].iter().for_each(|reply| root.add(reply.record().audit_id()));

    let terminate = async |caller| {
        stage
            .call_with(caller, inside, ("TERMINATE", "/session"), json!({"reason": "completed"}))
            .await
    };
    assert_eq!(terminate("reader").await.gist(), "401 session-participant-mismatch");
    assert_eq!(
        json!(terminate("writer").await.record().session_end),
        json!({"reason": "completed", "session_root": root})
    );
    for reply in [
        terminate("writer").await,
        visit(&stage, "writer", id).await,
        resume("writer", json!({"session_token": token})).await,
    ] {
        assert_eq!(reply.gist(), "410 session-terminated");
    }
}

#[tokio::test]
async fn establish_refuses_what_it_cannot_grant() {
    let stage = Stage::with_probe("[limits]\nsessions_per_agent = 1");
    let establish = async |caller, changes| {
        stage.call(caller, "ESTABLISH", "/session", with(terms(), changes)).await
    };
    establish("writer", json!({"model": "eternal"})).await.assert_names("model");
    establish("writer", json!({"model": "bounded"})).await.assert_names("session_ttl");
    establish("writer", json!({"initiator_nonce": "AAAA"})).await.assert_names("initiator_nonce");
    establish("writer", json!({"scopes": ["Nonsense"]})).await.assert_names("scopes");
    assert_eq!(
        establish("reader", json!({"scopes": ["knowledge:write"]})).await.gist(),
        "455 scope-exceeds-parent"
    );
    assert_eq!(establish("guest", json!({})).await.gist(), "401 possession-unproven");
    let only = establish("writer", json!({})).await.ok();
    assert_eq!(establish("writer", json!({})).await.gist(), "429 too-many-sessions");
    assert_eq!(visit(&stage, "writer", "another").await.gist(), "429 too-many-sessions");
    stage
        .call("operator", "TERMINATE", "/session", json!({"session_id": only["session_id"]}))
        .await
        .ok();
    assert_eq!(visit(&stage, "writer", "another").await.ok(), 1);
}

#[tokio::test]
async fn a_nonce_resumes_once_and_after_a_kill() {
    let stage = Stage::with_probe("");
    let suspension =
        json!({"session_id": "s", "reason": "awaiting_input", "checkpoint": {"step": 3}});
    assert_eq!(
        stage.call("writer", "SUSPEND", "/", suspension.clone()).await.gist(),
        "404 session-not-found"
    );
    visit(&stage, "writer", "s").await.ok();
    assert_eq!(
        stage.call("reader", "SUSPEND", "/", suspension.clone()).await.gist(),
        "401 session-participant-mismatch"
    );
    stage.call("writer", "SUSPEND", "/", Value::Null).await.assert_names("session_id");
    stage
        .call("writer", "SUSPEND", "/", with(suspension.clone(), json!({"resume_by": "soon"})))
        .await
        .assert_names("resume_by");
    let nonce = json!({"resumption_nonce": stage.call("writer", "SUSPEND", "/", suspension.clone()).await.ok()["resumption_nonce"]});
    assert_eq!(nonce["resumption_nonce"].as_str().unwrap().len(), 22);

    let stage = stage.restart();
    assert_eq!(visit(&stage, "writer", "s").await.gist(), "409 session-suspended");
    assert_eq!(
        stage.call("writer", "SUSPEND", "/", suspension).await.gist(),
        "409 session-suspended"
    );
    assert_eq!(
        stage.call("reader", "RESUME", "/session", nonce.clone()).await.gist(),
        "401 session-participant-mismatch"
    );
    let resumed = stage.call("writer", "RESUME", "/session", nonce.clone()).await;
    assert_eq!(
        (&resumed.ok()["checkpoint"], resumed.header("Session-ID")),
        (&json!({"step": 3}), "s")
    );

    let stage = stage.restart();
    assert_eq!(
        stage.call("writer", "RESUME", "/session", nonce).await.gist(),
        "404 resumption-nonce-unknown"
    );
    assert_eq!(visit(&stage, "writer", "s").await.ok(), 2);
    let brief = stage
        .call_with("writer", ("Session-ID", "s"), ("SUSPEND", "/"), json!({"resume_by": 0.05}))
        .await
        .ok();
    until(async || last_record_of(&stage, "s").await.is_some()).await;
    let late = stage
        .call(
            "writer",
            "RESUME",
            "/session",
            json!({"resumption_nonce": brief["resumption_nonce"]}),
        )
        .await;
    assert_eq!(late.gist(), "408 session-expired");
}

#[tokio::test]
async fn an_idle_session_expires_but_not_under_a_running_turn() {
    let stage = Stage::with_probe("[limits]\nidle_session_seconds = 2");
    let gate = stage.site.path("gate");
    let held = stage
        .hold(
            "writer",
            call(VISIT.0, VISIT.1, json!({"gate": gate})).header("Session-ID", "busy"),
            &gate,
        )
        .await;
    stage
        .call_with("reader", ("Session-ID", "idle"), ("QUERY", ECHOES), json!({"text": ""}))
        .await
        .ok();
    until(async || {
        last_record_of(&stage, "idle").await.is_some_and(|end| end["reason"] == "ttl-expired")
    })
    .await;
    std::fs::remove_file(gate).unwrap();
    assert_eq!(held.await.unwrap().unwrap().ok(), 1);
    assert_eq!(visit(&stage, "reader", "idle").await.gist(), "410 session-expired");
}

#[tokio::test]
async fn revoking_either_side_ends_a_session_and_a_turn_does_not_outlive_one() {
    let stage = Stage::with_probe("");
    let gate = stage.site.path("gate");
    let held = stage
        .hold(
            "writer",
            call(VISIT.0, VISIT.1, json!({"gate": gate})).header("Session-ID", "cut"),
            &gate,
        )
        .await;
    stage.call("writer", "TERMINATE", "/session", json!({"session_id": "cut"})).await.ok();
    std::fs::remove_file(gate).unwrap();
    assert_eq!(held.await.unwrap().unwrap().gist(), "410 session-terminated");

    visit(&stage, "reader", "own").await.ok();
    let with_echo = stage.call("writer", "ESTABLISH", "/agents/echo/session", terms()).await;
    let with_echo = with_echo.header("Session-ID");
    assert_eq!(visit(&stage, "writer", with_echo).await.gist(), "401 session-participant-mismatch");
    for (agent, session) in [("reader", "own"), ("echo", with_echo)] {
        stage
            .call("registrar", "REVOKE", &format!("/agents/{agent}"), json!({"reason": "test"}))
            .await
            .ok();
        until(async || {
            last_record_of(&stage, session).await.is_some_and(|end| end["reason"] == "revoked")
        })
        .await;
    }
    assert_eq!(visit(&stage, "writer", with_echo).await.gist(), "410 session-terminated");
}
