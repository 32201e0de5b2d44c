//! Calls between agents.

use agtp_host::{
    CallError, Context, Endpoint, HandlerError, Invalid, Kind, ScopeSet, SideEffects, TestHost,
    TestHostBuilder,
};
use agtp_model::Proof;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::{Gate, gist};

/// What a relay is to do: make these calls, and then perhaps fail.
#[derive(Default, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
struct Orders {
    calls: Vec<Hop>,
    waits: bool,
    fails: bool,
}

#[derive(Default, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
struct Hop {
    request: String,
    input: Value,
    on_behalf: bool,
    claim: Option<String>,
}

const RELAY: Endpoint<Orders, Vec<Value>> = Endpoint::new("RELAY", "/orders", "Follows orders.");

fn relay(gate: Gate) -> Result<Kind, Invalid> {
    let follow = async move |(): &mut (), orders: Orders, cx: &Context| {
        if orders.waits {
            gate.pass().await;
        }
        let mut outputs = Vec::new();
        for Hop { request, input, on_behalf, claim } in orders.calls {
            let caller = if on_behalf { cx.on_behalf() } else { cx.as_itself() };
            let caller = claim
                .into_iter()
                .fold(caller, |caller, claim| caller.claiming(claim.parse::<ScopeSet>().unwrap()));
            let (method, path) = request.split_once(' ').unwrap();
            outputs.push(caller.send(method, path, input).await?);
        }
        if orders.fails { Err(HandlerError::internal("as ordered")) } else { Ok(outputs) }
    };
    Kind::named("a").on(RELAY, follow).build()
}

fn relays(gate: &Gate) -> TestHostBuilder {
    let relays = TestHost::builder()
        .with(relay(gate.clone()))
        .agent("b", "a")
        .agent("c", "a")
        .agent("notes", "memory");
    relays.grant("a", "knowledge:*").grant("user", "knowledge:*")
}

fn via(agent: &str, on_behalf: bool, orders: Value) -> Value {
    json!({"calls": [{"request": format!("RELAY /agents/{agent}/orders"), "input": orders, "on_behalf": on_behalf}]})
}

fn note(on_behalf: bool) -> Value {
    json!({"request": "SET /agents/notes/notes/{key}", "input": {"key": "../x?y", "value": 1}, "on_behalf": on_behalf})
}

async fn order(
    host: &TestHost,
    claim: &str,
    agent: &str,
    orders: Value,
) -> Result<Value, CallError> {
    host.caller("user")
        .claiming(claim)
        .send("RELAY", &format!("/agents/{agent}/orders"), orders)
        .await
}

#[tokio::test]
async fn both_kinds_of_call_say_who_acted_and_link_their_records() {
    let host = relays(&Gate::new()).start();
    let outputs =
        order(&host, "knowledge:write", "a", json!({"calls": [note(false), note(true)]})).await;
    assert_eq!(outputs, Ok(json!([{"key": "../x?y"}, {"key": "../x?y"}])));

    let (outer, inner) = (&host.audit("a")[0], host.audit("notes"));
    let acted = inner.iter().map(|record| {
        (
            record.caller_agent_id.unwrap(),
            record.caller_proof.unwrap(),
            &record.via_agent_ids[..],
            record.scope.clone().unwrap().to_string(),
        )
    });
    assert_eq!(
        acted.collect::<Vec<_>>(),
        [
            (host.id("a"), Proof::Hosted, &[][..], "knowledge:*".to_owned()),
            (host.id("user"), Proof::Certificate, &[host.id("a")], "knowledge:write".to_owned())
        ]
    );
    assert!(
        inner.iter().all(|record| record.parent_response_id.as_ref() == Some(&outer.response_id))
    );
    assert_eq!((outer.prior_actions.len(), outer.prior_actions[0].agent_id), (2, host.id("notes")));
    assert_eq!(outer.prior_actions[0].audit_id, inner[1].previous_audit_id);
}

#[tokio::test]
async fn scope_only_narrows_on_a_callers_behalf() {
    let host = relays(&Gate::new()).start();
    let claiming = |claim| json!({"calls": [{"request": "REMOVE /agents/notes/notes/x", "on_behalf": true, "claim": claim}]});
    // The user's grant and the agent's both cover these; the request's claim does not.
    assert_eq!(
        gist(order(&host, "knowledge:query", "a", json!({"calls": [note(true)]})).await),
        "455 scope-exceeded"
    );
    assert_eq!(
        gist(order(&host, "knowledge:query", "a", claiming("knowledge:write")).await),
        "455 scope-claim-invalid"
    );
    let mut narrowed_then_widened = via("b", true, claiming("knowledge:write"));
    narrowed_then_widened["calls"][0]["claim"] = "knowledge:query".into();
    assert_eq!(
        gist(order(&host, "knowledge:*", "a", narrowed_then_widened).await),
        "455 scope-claim-invalid"
    );
    // As itself, b has its own grant, which is empty; that is no business of its caller's.
    assert_eq!(
        gist(order(&host, "knowledge:*", "b", json!({"calls": [note(false)]})).await),
        "500 call-failed"
    );
    assert!(host.audit("notes").is_empty());
}

#[tokio::test]
async fn a_failed_turn_lists_the_calls_that_stand() {
    let host = relays(&Gate::new()).start();
    let failed = async |orders| order(&host, "", "a", orders).await.unwrap_err().failure().clone();
    let wrote = failed(json!({"calls": [note(false)], "fails": true})).await;
    assert_eq!((wrote.status, wrote.side_effects), (500, SideEffects::Committed));
    assert_eq!(
        wrote.details["calls"][0]["audit_id"],
        json!(host.audit("a")[0].prior_actions[0].audit_id)
    );
    let read = json!({"request": "FETCH /agents/notes/notes/{key}", "input": {"key": "../x?y"}});
    let only_read = failed(json!({"calls": [read], "fails": true})).await;
    assert_eq!(
        (only_read.side_effects, &only_read.details["calls"][0]["status"]),
        (SideEffects::None, &json!(200))
    );
    let deep_down = failed(via("b", false, json!({"calls": [note(true)], "fails": true}))).await;
    assert_eq!(
        (&*deep_down.reason, deep_down.side_effects),
        ("call-failed", SideEffects::Committed)
    );
}

#[tokio::test]
async fn a_cycle_names_itself_and_depth_and_count_are_bounded() {
    let host = relays(&Gate::new()).config("[limits]\ncall_depth = 2\ncalls_per_turn = 2").start();
    let cycle =
        order(&host, "", "a", via("b", false, via("a", false, json!({})))).await.unwrap_err();
    assert_eq!(
        (cycle.status(), cycle.reason(), &cycle.failure().details["cycle"]),
        (409, "call-cycle", &json!(["a", "b", "a"]))
    );
    assert!(order(&host, "", "a", via("b", false, via("c", false, json!({})))).await.is_ok());
    let too_deep = via("b", true, via("c", true, json!({"calls": [note(true)]})));
    assert_eq!(gist(order(&host, "knowledge:*", "a", too_deep).await), "409 call-depth-exceeded");
    let too_many = order(&host, "", "a", json!({"calls": vec![note(false); 3]})).await.unwrap_err();
    assert!(
        too_many.to_string().contains("too-many-calls") && host.audit("notes").len() == 2,
        "{too_many}"
    );
}

#[tokio::test]
async fn two_agents_that_wait_for_each_other_end_at_the_deadline() {
    let gate = Gate::new();
    let host = relays(&gate).config("[limits]\nhandler_seconds = 3").start();
    let waiting_for =
        |other| json!({"waits": true, "calls": via(other, false, json!({}))["calls"]});
    let (a, b, ()) = tokio::join!(
        order(&host, "", "a", waiting_for("b")),
        order(&host, "", "b", waiting_for("a")),
        async {
            gate.reached(2).await;
            gate.open(2);
        }
    );
    // The first deadline frees the other, which may then just finish.
    let failures: Vec<_> = [a, b].into_iter().filter(Result::is_err).map(gist).collect();
    assert!(
        !failures.is_empty() && failures.iter().all(|failure| failure == "408 deadline-exceeded"),
        "{failures:?}"
    );
    assert!(order(&host, "", "a", via("b", false, json!({}))).await.is_ok());
}

#[tokio::test]
async fn a_call_does_not_commit_once_the_agent_that_made_it_is_suspended() {
    let gate = Gate::new();
    let host = relays(&gate).start();
    let (outcome, ()) =
        tokio::join!(order(&host, "", "a", via("b", true, json!({"waits": true}))), async {
            gate.reached(1).await;
            host.caller("registrar").send("DEACTIVATE", "/agents/a", Value::Null).await.unwrap();
            gate.open(1);
        });
    assert_eq!((gist(outcome).as_str(), host.audit("b")[0].status), ("503 agent-suspended", 401));
}
