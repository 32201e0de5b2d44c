//! Runs last: through kills, reloads, hang-ups and waits for approval.

use serde_json::{Value, json};

use crate::{
    harness::*,
    recipes::{compose, count, has_note, set, stage_with},
    upstreams::{Backend, TRUST},
};

const KEY: (&str, &str) = ("Idempotency-Key", "k");

async fn inspect(stage: &Stage, caller: &str, run_id: &Value) -> Value {
    stage.call(caller, "INSPECT", "/", json!({"target": "run", "run_id": run_id})).await.ok()
}

async fn pending(stage: &Stage) -> Value {
    stage.call("operator", "QUERY", "/escalations", Value::Null).await.ok()["escalations"].take()
}

/// Each call counts on `probe` or, to undo, on `other`, and stops at a gate where it may be killed.
#[tokio::test]
async fn a_kill_at_every_boundary_leaves_each_run_fully_done_or_fully_undone() {
    let step = |number: usize| {
        let undo = json!({"method": "INSERT", "path": "/agents/other/tallies", "input": {"gate": format!("$input.value.undo{number}")}});
        with(count(json!({"gate": format!("$input.value.do{number}")})), json!({"undo": undo}))
    };
    let last = json!({"method": "QUERY", "path": TALLIES, "input": {"gate": "$input.value.end", "then": "$input.value.then"}});
    let mut stage = stage_with(
        "",
        json!([
            {"name": "inner", "steps": [step(2)]},
            {"name": "trip", "steps": [step(1), {"method": "SUBMIT", "path": "/inner", "input": "$input", "undo": step(2)["undo"]}, step(3), last]},
        ]),
    );
    let (gate, mut runs, mut undone) = (stage.site.path("gate"), 0, 0);
    for (ending, boundaries) in [
        (Value::Null, &["do1", "do2", "do3", "end"][..]),
        (json!("refuse"), &["do2", "end", "undo3", "undo2", "undo1"]),
    ] {
        for boundary in boundaries {
            let trip = call(
                "SUBMIT",
                "/trip",
                json!({"value": with(json!({*boundary: gate}), json!({"then": ending}))}),
            );
            let trip = trip.header(KEY.0, &runs.to_string());
            stage.hold("writer", trip.clone(), &gate).await.abort();
            // A reply of any kind means that all before it is on disk.
            stage.tally().await;
            drop(stage.host);
            std::fs::remove_file(&gate).unwrap();
            stage = Stage::on(stage.site);
            until(async || std::fs::remove_file(&gate).is_ok()).await;
            let repeat = stage.send("writer", &trip).await;
            (runs, undone) = (runs + 1, undone + if ending.is_null() { 0 } else { 3 });
            let other =
                stage.call("operator", "QUERY", "/agents/other/tallies", Value::Null).await.ok();
            assert_eq!(
                (stage.tally().await, other),
                (json!(3 * runs), json!(undone)),
                "{boundary}"
            );
            assert_eq!(
                repeat.gist(),
                if ending.is_null() { "200" } else { "422 composition_failed" }
            );
            assert!(repeat.record().repeat_of.is_some());
        }
    }
    stage.chain(stage.host_id().await).await;
}

#[tokio::test]
async fn a_run_keeps_its_recipe_and_only_its_caller_and_the_operator_see_its_result() {
    let folder = tempfile::tempdir().unwrap();
    let gate = folder.path().join("gate");
    let version = |text: &str| json!([{"name": "slow", "version": text, "steps": [count(json!({"gate": gate})), set(text, json!(1))]}]);
    let stage = stage_with("", version("old"));
    stage
        .hold("writer", call("SUBMIT", "/slow", Value::Null).header("Request-ID", "mine"), &gate)
        .await
        .abort();
    let listed =
        stage.call("writer", "INSPECT", "/?target=run", Value::Null).await.ok()["runs"].take();
    assert_eq!(
        (each(&listed, "request_id"), each(&listed, "status")),
        (json!(["mine"]), json!(["running"]))
    );
    compose(&stage.site, version("new"));

    let (stage, id) = (stage.restart(), &listed[0]["run_id"]);
    until(async || {
        std::fs::remove_file(&gate).is_err()
            && inspect(&stage, "writer", id).await["status"] == "completed"
    })
    .await;
    assert_eq!((has_note(&stage, "old").await, has_note(&stage, "new").await), (true, false));
    stage.configure("[audit]\nread_acl = 'public'").await;
    for (caller, sees) in
        [("writer", true), ("operator", true), ("reader", false), ("anonymous", false)]
    {
        assert_eq!(
            inspect(&stage, caller, id).await.get("result"),
            sees.then_some(&json!({"key": "old"})),
            "{caller}"
        );
    }
    stage.call("registrar", "DEACTIVATE", "/agents/operator", Value::Null).await.ok();
    assert!(inspect(&stage, "operator", id).await.get("result").is_none());
    assert_eq!(
        stage.call("writer", "INSPECT", "/?target=run&run_id=x", Value::Null).await.gist(),
        "404 run-not-found"
    );
}

#[tokio::test]
async fn a_run_waits_for_approval_through_a_kill_and_is_undone_without_it() {
    let ask = json!({"method": "ESCALATE", "input": {"reason": "scope_limit", "context": "$input", "deadline": "$input.value.deadline"}, "capture_as": "decision"});
    let mut stage = stage_with(
        "",
        json!([
            {"name": "guarded", "steps": [ask, set("approved", json!("$decision.decision_reason"))]},
            {"name": "refunds", "steps": [set("held", json!(1)), {"method": "SUBMIT", "path": "/guarded", "input": "$input"}]},
        ]),
    );
    for (verdict, cause) in [
        ("rejected", json!("approval-rejected")),
        ("lapses", json!("approval-expired")),
        ("accepted", Value::Null),
    ] {
        let deadline = if verdict == "lapses" { 0.3 } else { 600.0 };
        let refund = call("SUBMIT", "/refunds", json!({"value": {"deadline": deadline}}))
            .header(KEY.0, verdict);
        let waiting = stage.send("writer", &refund).await;
        let id = &waiting.body()["run_id"];
        assert_eq!(waiting.gist(), "202");
        stage = stage.restart();
        if verdict != "lapses" {
            assert_eq!(
                (stage.send("writer", &refund).await.body(), has_note(&stage, "held").await),
                (waiting.body(), true)
            );
            let decision = json!({"target_id": pending(&stage).await[0]["escalation_id"], "status": verdict, "reason": "fine"});
            assert_eq!(
                stage.call("writer", "CONFIRM", "/", decision.clone()).await.gist(),
                "403 not-the-recipient"
            );
            stage.call("operator", "CONFIRM", "/", decision).await.ok();
        }
        // Until the run has ended, a repeat may be told that it goes on.
        let end = if cause.is_null() { "completed" } else { "failed" };
        until(async || inspect(&stage, "writer", id).await["status"] == end).await;
        assert_eq!(stage.send("writer", &refund).await.body()["cause"]["cause"]["reason"], cause);
        assert_eq!(
            [has_note(&stage, "held").await, has_note(&stage, "approved").await],
            [cause.is_null(); 2]
        );
    }
    assert_eq!((pending(&stage).await, stage.inbox("writer").await), (json!([]), Vec::new()));
}

#[tokio::test]
async fn an_outside_call_whose_end_is_unknown_is_not_repeated() {
    let site = probe_site(TRUST);
    let backend = Backend::start(&site, |_| None).await;
    let handler = json!({"type": "external_service", "url": format!("{}/charges", backend.url), "method": "POST"});
    mirror(
        &site,
        "CHARGE",
        "/cards",
        json!({"handler": handler, "errors": agtp_upstream::UPSTREAM_ERRORS}),
    );
    compose(
        &site,
        json!([{"name": "sale", "steps": [set("a", json!(1)), {"method": "CHARGE", "path": "/cards"}]}]),
    );
    let stage = Stage::on(site);
    let calls = [
        call("SUBMIT", "/sale", Value::Null).header(KEY.0, "run"),
        call("CHARGE", "/cards", Value::Null).header(KEY.0, "direct"),
    ];
    let senders = calls.clone().map(|call| {
        let client = stage.client("writer");
        tokio::spawn(async move { client.send(&call).await })
    });
    until(async || backend.requests.lock().unwrap().len() == 2).await;
    senders.iter().for_each(tokio::task::JoinHandle::abort);

    let stage = stage.restart();
    assert_eq!(
        each(&stage.send("writer", &calls[0]).await.body()["not_undone"], "reason"),
        json!(["outcome-unknown"])
    );
    assert_eq!(stage.send("writer", &calls[1]).await.gist(), "409 outcome-unknown");
    assert!(!has_note(&stage, "a").await);
    assert_eq!(backend.requests.lock().unwrap().len(), 2);
    assert_eq!(each(&pending(&stage).await, "priority"), json!(["urgent"]));
}

#[tokio::test]
async fn a_waiting_run_keeps_its_nested_recipes_and_its_key_outlives_them() {
    let ask = json!({"method": "ESCALATE", "input": {"reason": "scope_limit", "context": {}}});
    let outer = json!({"name": "outer", "steps": [ask, {"method": "SUBMIT", "path": "/inner"}]});
    let stage =
        stage_with("", json!([outer, {"name": "inner", "steps": [set("first", json!(1))]}]));
    let submit = call("SUBMIT", "/outer", json!({})).header(KEY.0, KEY.1);
    assert_eq!(stage.send("writer", &submit).await.gist(), "202");

    let vault = json!({"required_scopes": ["vault:open"]});
    mirror(&stage.site, "QUERY", "/vault", vault);
    let steps = json!([set("second", json!(2)), {"method": "QUERY", "path": "/vault"}]);
    compose(&stage.site, json!([outer, {"name": "inner", "steps": steps}]));
    let stage = stage.restart();
    let id = pending(&stage).await[0]["escalation_id"].clone();
    stage
        .call("operator", "CONFIRM", "/", json!({"target_id": id, "status": "accepted"}))
        .await
        .ok();
    until(async || stage.send("writer", &submit).await.gist() == "200").await;
    assert_eq!([has_note(&stage, "first").await, has_note(&stage, "second").await], [true, false]);
}

#[tokio::test]
async fn an_approval_may_hide_neither_in_an_undo_nor_beside_other_work() {
    let ask = json!({"method": "ESCALATE", "input": {"reason": "scope_limit", "context": {}}});
    let nested = json!({"method": "SUBMIT", "path": "/asks"});
    let grouped = |step| with(step, json!({"group": "g"}));
    for (steps, words) in [
        (json!([with(set("a", json!(1)), json!({"undo": nested}))]), "an undo cannot wait"),
        (json!([grouped(set("a", json!(1))), grouped(nested.clone())]), "cannot share a group"),
    ] {
        let site = probe_site("");
        compose(
            &site,
            json!([{"name": "asks", "steps": [ask]}, {"name": "outer", "steps": steps}]),
        );
        assert_will_not_serve(&site, &[words]);
    }
}
