//! Which refusal a request gets, when several apply.

use serde_json::{Value, json};

use crate::harness::*;

#[tokio::test]
async fn each_request_gets_the_first_refusal_that_applies() {
    let stage = Stage::new("");
    let (unknown, upper) = ("0".repeat(64), stage.id("echo").to_string().to_uppercase());
    for (caller, method, path, expected) in [
        ("anonymous", "FROB", "/book/", "459 method-violation"),
        ("anonymous", "GET", NOTE, "459 method-violation"),
        ("anonymous", "fetch", NOTE, "459 method-violation"),
        ("anonymous", "FETCH", "/agents/notes/Check-Out", "460 endpoint-violation"),
        ("anonymous", "FETCH", "/agents/notes/notes/", "460 endpoint-violation"),
        ("anonymous", "FETCH", "/agents/nobody/notes/a", "401 agent-unauthenticated"),
        ("reader", "FETCH", "/agents/nobody/notes/a", "404 agent-not-found"),
        ("reader", "FETCH", &format!("/agents/{unknown}/notes/a"), "404 agent-not-found"),
        ("reader", "QUERY", &format!("/agents/{upper}/echoes"), "400 invalid-canonical-id"),
        ("reader", "FETCH", "/agents/notes/nothing", "404 endpoint-not-found"),
        ("reader", "QUERY", "/echoes", "404 endpoint-not-found"),
        ("reader", "BOOK", "/agents/notes/notes/grant", "405 method-not-allowed"),
        ("reader", "FETCH", "/agents/notes/notes/grant", "422 note_not_found"),
        ("reader", "SET", NOTE, "455 scope-exceeded"),
        ("writer", "SET", NOTE, "422 invalid-input"),
        ("writer", "PLAN", "/agents/notes", "422 invalid-input"),
        ("anonymous", "NOTIFY", "/", "401 agent-unauthenticated"),
        ("writer", "PROPOSE", "/", "400 missing-parameter"),
    ] {
        assert_eq!(
            stage.call(caller, method, path, Value::Null).await.gist(),
            expected,
            "{method} {path}"
        );
    }
}

#[tokio::test]
async fn refusals_carry_what_a_caller_needs_to_recover() {
    let stage = Stage::new("");
    let wrong_method = stage.call("reader", "BOOK", NOTE, Value::Null).await.body();
    assert_eq!(wrong_method["allowed_methods_for_path"], json!(["FETCH", "REMOVE", "SET"]));
    assert_eq!(wrong_method["redirects_for_path"], json!({}));
    assert_eq!(
        [&wrong_method["retryable"], &wrong_method["side_effects"], &wrong_method["partial"]],
        [&json!(false), &json!("none"), &json!(false)]
    );
    assert_eq!(
        stage.call("reader", "FETCH", "/rooms/book", Value::Null).await.body()["segment"],
        "book"
    );
    let moved =
        stage.call("anonymous", "DISCOVER", "/agents/notes.agent/status?x=1", Value::Null).await;
    assert_eq!(
        (moved.response().status, moved.header("Location")),
        (301, "/agents/notes/status?x=1")
    );
}

#[tokio::test]
async fn every_uri_form_reaches_the_same_agent() {
    let stage = Stage::new("");
    let (id, host) = (stage.id("echo"), &stage.host.address);
    for form in [
        format!("agtp://{id}"),
        format!("agtp://{id}@{host}"),
        format!("agtp://{host}/agents/echo"),
    ] {
        let reply =
            stage.call("reader", "QUERY", &format!("{form}/echoes?text=hi"), Value::Null).await;
        assert_eq!((reply.ok(), reply.record().agent_id), (json!({"text": "hi"}), id));
    }
}
