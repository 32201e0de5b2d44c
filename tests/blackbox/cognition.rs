//! QUERY, SUMMARIZE and PLAN: an agent's own handler, or else the host's work with no model.

use agtp_model::Digest;
use serde_json::{Value, json};

use crate::harness::*;

#[tokio::test]
async fn query_ranks_notes_or_else_endpoints_and_gives_no_filler() {
    let stage = Stage::with_probe("");
    for (key, value) in [
        ("cafe", "The café opens at nine"),
        ("shop", "Opening hours of the café and its shop"),
        ("cat", "Feed twice"),
    ] {
        stage
            .call("writer", "SET", &format!("/agents/notes/notes/{key}"), json!({"value": value}))
            .await
            .ok();
    }
    let query =
        async |agent, body| stage.call("reader", "QUERY", &format!("/agents/{agent}"), body).await;
    let asked = json!({"intent": "What are the café's opening hours?"});
    let found = query("notes", asked.clone()).await.ok();
    assert_eq!(
        (each(&found["results"], "source"), each(&found["results"], "confidence")),
        (json!(["shop", "cafe"]), json!([1.0, 0.667]))
    );
    for narrower in [
        json!({"confidence_threshold": 0.9}),
        json!({"scope": ["!cafe"]}),
        json!({"max_results": 1}),
    ] {
        assert_eq!(
            each(&query("notes", with(asked.clone(), narrower)).await.ok()["results"], "source"),
            json!(["shop"])
        );
    }
    assert_eq!(
        stage.call("echo", "QUERY", "/agents/notes", asked.clone()).await.gist(),
        "455 scope-exceeded"
    );

    let endpoints = query("probe", json!({"intent": "add in a session"})).await.ok();
    assert_eq!(
        (&endpoints["results"][0]["source"], &endpoints["technique"]),
        (&json!("/agents/probe/visits"), &json!("term-overlap"))
    );
    assert_eq!(query("probe", asked.clone()).await.ok()["results"], json!([]));
    query("probe", json!({})).await.assert_names("intent");
    query("probe", with(asked, json!({"confidence_threshold": 2})))
        .await
        .assert_names("confidence_threshold");
}

#[tokio::test]
async fn an_agents_own_handler_wins_and_gets_the_parameters_that_it_declares() {
    let site = probe_site("");
    for (method, field) in [("QUERY", "intent"), ("SUMMARIZE", "source"), ("PLAN", "goal")] {
        let mut endpoint = endpoint(
            "QUERY",
            "/",
            "mirror",
            json!({"agent": "echo", "input_schema": {"type": "object", "properties": {field: true}}}),
        );
        endpoint["method"] = method.into();
        site.write(&format!("endpoints/{method}.json"), endpoint);
    }
    let stage = Stage::on(site);
    for (method, field, other) in [
        ("QUERY", "intent", "format"),
        ("SUMMARIZE", "source", "focus"),
        ("PLAN", "goal", "constraints"),
    ] {
        let reply = stage
            .call("reader", method, "/agents/echo", json!({field: "x", other: "y", "context": {}}))
            .await;
        assert_eq!((reply.ok(), reply.record().agent_id), (json!({field: "x"}), stage.id("echo")));
    }
}

#[tokio::test]
async fn a_summary_is_the_sources_own_sentences() {
    let stage = Stage::new("");
    let text = "Bees pollinate crops. Farmers rent bees because crops\r\nneed them to pollinate. My cousin plays the tuba. Some bees live alone.";
    let summarize = async |changes| {
        stage.call("reader", "SUMMARIZE", "/", with(json!({"source": text}), changes)).await
    };
    let brief = summarize(json!({"length": "brief"})).await.ok();
    assert_eq!(brief["summary"], "Farmers rent bees because crops need them to pollinate.");
    assert_eq!(
        (&brief["source_hash"], &brief["technique"]),
        (&json!(Digest::of(text)), &json!("extractive"))
    );
    assert_eq!(
        summarize(json!({"length": "brief", "focus": "tubas", "format": "bullets"})).await.ok()["summary"],
        "- My cousin plays the tuba."
    );
    let whole = summarize(json!({"length": "detailed", "format": "structured"})).await.ok();
    assert_eq!(
        (&whole["summary"][0], &whole["confidence"]),
        (&json!("Farmers rent bees because crops need them to pollinate."), &json!(1.0))
    );
    assert_eq!(brief["confidence"], 0.688);
    assert!(
        summarize(json!({"source": "é".repeat(200_000)})).await.ok()["summary"]
            .as_str()
            .unwrap()
            .len()
            < 2000
    );
    for source in [json!("https://127.0.0.1:1/report"), json!({"uri": "x"})] {
        assert_eq!(summarize(json!({"source": source})).await.gist(), "422 source-not-fetched");
    }
    for source in [Value::Null, json!(" … "), json!(3)] {
        summarize(json!({"source": source})).await.assert_names("source");
    }
}

#[tokio::test]
async fn a_plan_orders_real_endpoints_that_the_caller_may_use_and_runs_none() {
    let site = probe_site("");
    let fields =
        |name: &str| json!({"type": "object", "properties": {name: true}, "required": [name]});
    mirror(
        &site,
        "RESERVE",
        "/rooms",
        json!({"description": "Holds a room.", "output_schema": fields("price")}),
    );
    mirror(
        &site,
        "CHARGE",
        "/cards",
        json!({"description": "Takes a payment.", "input_schema": fields("price")}),
    );
    let stage = Stage::on(site);
    let plan = async |caller, path, body| stage.call(caller, "PLAN", path, body).await;
    let trip = plan(
        "reader",
        "/",
        json!({"goal": "Charge the card and reserve a room", "constraints": {"budget": 5}}),
    )
    .await
    .ok();
    assert_eq!(each(&trip["ordered_steps"], "method"), json!(["RESERVE", "CHARGE"]));
    assert_eq!(
        (&trip["ordered_steps"][1]["inputs"], &trip["confidence"]),
        (&json!({"price": 1}), &json!(1.0))
    );
    assert!(trip["assumptions"][0].as_str().unwrap().contains("budget"));

    let goal = json!({"goal": "set a note, then fetch it"});
    assert_eq!(
        each(&plan("writer", "/", goal.clone()).await.ok()["ordered_steps"], "method"),
        json!(["SET", "FETCH"])
    );
    for (caller, changes) in [
        ("reader", json!({})),
        ("writer", json!({"constraints": {"read_only": true}})),
        ("writer", json!({"available_methods": ["FETCH"]})),
    ] {
        let steps = each(
            &plan(caller, "/agents/notes", with(goal.clone(), changes)).await.ok()["ordered_steps"],
            "method",
        );
        assert!(!steps.as_array().unwrap().contains(&json!("SET")), "{steps}");
    }
    assert_eq!(plan("writer", "/", json!({"goal": "launch rockets"})).await.gist(), "422 no-plan");
    plan("writer", "/", json!({})).await.assert_names("goal");
    assert!(stage.chain(stage.id("notes")).await.is_empty());
}

#[tokio::test]
async fn a_search_of_large_notes_ranks_them_all_and_returns_a_bounded_answer() {
    let stage = Stage::new("");
    for (key, word, bytes) in [
        ("a", "heron", 10),
        ("b", "heron", 7_000_000),
        ("c", "heron", 7_000_000),
        ("d", "heron", 100_000),
        ("e", "crane", 100_000),
    ] {
        let value = json!({"value": format!("{word} {}", "x".repeat(bytes))});
        stage.call("writer", "SET", &format!("/agents/notes/notes/{key}1"), value).await.ok();
    }
    let found =
        stage.call("reader", "QUERY", "/agents/notes", json!({"intent": "herons"})).await.ok();
    assert_eq!(each(&found["results"], "source"), json!(["a1", "b1", "c1", "d1"]));
    assert_eq!(each(&found["results"], "content_omitted"), json!([null, null, null, true]));
    assert_eq!(found["complete"], true);
}
