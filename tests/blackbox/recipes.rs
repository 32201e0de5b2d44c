//! Compositions: how steps are wired, how a run fails, and what `check` finds.

use serde_json::{Value, json};

use crate::harness::*;

/// Writes the recipes, and for each an endpoint `SUBMIT /NAME` whose input is `value`.
pub(crate) fn compose(site: &Site, recipes: Value) {
    for recipe in recipes.as_array().unwrap() {
        let name = recipe["name"].as_str().unwrap();
        let changes = json!({"handler": {"type": "composition", "recipe": name}, "errors": ["composition_failed"]});
        site.write(
            &format!("endpoints/{name}.json"),
            endpoint("SUBMIT", &format!("/{name}"), "", changes),
        );
    }
    site.write("agtp-recipes.toml", toml::to_string(&json!({"recipe": recipes})).unwrap());
}

pub(crate) fn stage_with(config: &str, recipes: Value) -> Stage {
    let site = probe_site(config);
    ["probe", "other"].iter().for_each(|name| drop(site.agent(name, &["--kind", "probe"])));
    compose(&site, recipes);
    Stage::on(site)
}

pub(crate) fn set(key: &str, value: Value) -> Value {
    let undo = json!({"method": "REMOVE", "path": format!("/agents/notes/notes/{key}")});
    json!({"method": "SET", "path": format!("/agents/notes/notes/{key}"), "input": {"value": value}, "undo": undo})
}

pub(crate) fn count(orders: Value) -> Value {
    json!({"method": "INSERT", "path": TALLIES, "input": orders})
}

pub(crate) async fn has_note(stage: &Stage, key: &str) -> bool {
    stage.call("operator", "FETCH", &format!("/agents/notes/notes/{key}"), Value::Null).await.gist()
        == "200"
}

pub(crate) async fn record(stage: &Stage, audit_id: agtp_model::AuditId) -> Value {
    stage
        .call("operator", "INSPECT", "/", json!({"target": "audit", "audit_id": audit_id}))
        .await
        .ok()["payload"]
        .take()
}

#[tokio::test]
async fn outputs_thread_into_inputs_and_each_step_is_the_callers_own_request() {
    let keep = json!({"method": "SET", "path": "/agents/notes/notes/{key}", "input": {"key": "$input.value", "value": {"n": "$n", "cost": "$$5"}}, "capture_as": "kept"});
    let steps = json!([with(count(json!({})), json!({"capture_as": "n"})), keep, {"method": "FETCH", "path": "/agents/notes/notes/{key}", "input": {"key": "$kept.key"}}]);
    let reference_form = json!({"method": "SUMMARIZE", "parameters": {"source": {"kind": "proposal", "value": "value"}, "focus": {"kind": "constant", "value": "$x"}}});
    let stage = stage_with(
        "",
        json!([
            {"name": "final", "steps": steps},
            {"name": "merged", "steps": steps, "aggregation": {"mode": "merge"}},
            {"name": "outer", "aggregation": {"mode": "list"}, "steps": [{"method": "SUBMIT", "path": "/final", "input": "$input"}, reference_form]},
        ]),
    );
    let done = stage.call("writer", "SUBMIT", "/final", json!({"value": "a/../b?c"})).await;
    assert_eq!(done.ok(), json!({"value": {"n": 1, "cost": "$5"}}));
    let steps = &done.record().prior_actions;
    assert_eq!(
        Vec::from_iter(steps.iter().map(|step| step.agent_id)),
        ["probe", "notes", "notes"].map(|name| stage.id(name))
    );
    let second = record(&stage, steps[1].audit_id).await;
    assert_eq!(
        (&second["caller_agent_id"], &second["path"]),
        (&json!(stage.id("writer")), &json!("/agents/notes/notes/a%2F..%2Fb%3Fc"))
    );
    assert_eq!(second["step"], json!({"run_id": done.record().run_id, "number": 2, "undo": false}));

    let merged = stage.call("writer", "SUBMIT", "/merged", json!({"value": "k"})).await.ok();
    assert_eq!(merged, json!({"n": 2, "key": "k", "value": {"n": 2, "cost": "$5"}}));
    let listed = stage
        .call(
            "writer",
            "EXECUTE",
            "/",
            json!({"action": "submit_outer", "parameters": {"value": "Words"}}),
        )
        .await
        .ok();
    assert_eq!(
        (&listed["result"][0]["value"]["n"], &listed["result"][1]["summary"]),
        (&json!(3), &json!("Words"))
    );

    // The scope of a step that is two recipes down is asked for before the first.
    assert_eq!(
        stage.call("reader", "SUBMIT", "/outer", json!({"value": "k"})).await.gist(),
        "455 scope-exceeded"
    );
    let thrifty =
        call("SUBMIT", "/outer", json!({"value": "k"})).scope("knowledge:query".parse().unwrap());
    assert_eq!(
        (stage.send("writer", &thrifty).await.gist(), stage.tally().await),
        ("262 scope-required".into(), json!(3))
    );
}

#[tokio::test]
async fn a_value_cannot_steer_a_step_to_a_neighbouring_route() {
    let site = probe_site("");
    mirror(&site, "QUERY", "/rooms/{value}", json!({}));
    mirror(&site, "QUERY", "/rooms/secret", json!({}));
    compose(
        &site,
        json!([{"name": "keyhole", "steps": [{"method": "QUERY", "path": "/rooms/{value}", "input": "$input"}]}]),
    );
    let stage = Stage::on(site);
    assert_eq!(
        stage.call("reader", "SUBMIT", "/keyhole", json!({"value": "12"})).await.ok(),
        json!({"value": "12"})
    );
    assert_eq!(
        stage.call("reader", "SUBMIT", "/keyhole", json!({"value": "secret"})).await.body()["cause"]
            ["reason"],
        "step-misrouted"
    );
}

#[tokio::test]
async fn a_group_runs_together() {
    let folder = tempfile::tempdir().unwrap();
    let gates = ["a", "b"].map(|name| folder.path().join(name));
    let second = json!({"method": "INSERT", "path": "/agents/other/tallies", "input": {"gate": gates[1]}, "group": "g"});
    let stage = stage_with(
        "",
        json!([{"name": "both", "steps": [with(count(json!({"gate": gates[0]})), json!({"group": "g"})), second]}]),
    );
    let held = stage.hold("writer", call("SUBMIT", "/both", Value::Null), &gates[1]).await;
    until(async || gates[0].exists()).await;
    gates.iter().for_each(|gate| std::fs::remove_file(gate).unwrap());
    assert_eq!(held.await.unwrap().unwrap().ok(), 1);
}

#[tokio::test]
async fn a_failure_undoes_in_reverse_and_says_what_still_stands() {
    let folder = tempfile::tempdir().unwrap();
    let stuck =
        with(count(json!({"gate": folder.path().join("gate")})), json!({"timeout_seconds": 0.2}));
    let flaky =
        json!({"method": "QUERY", "path": TALLIES, "input": {"then": "fail"}, "retries": 2});
    let stage = stage_with(
        "",
        json!([
            {"name": "late", "version": "7", "steps": [with(set("a", json!(1)), json!({"capture_as": "first"})), count(json!({})), set("b", json!(2)), stuck, set("c", json!(3))]},
            {"name": "wedged", "steps": [with(count(json!({})), json!({"undo": count(json!({"then": "fail"}))})), flaky]},
        ]),
    );
    let failed = stage.call("writer", "SUBMIT", "/late", Value::Null).await;
    let body = failed.body();
    assert_eq!(failed.gist(), "422 composition_failed");
    let told = [
        "recipe",
        "recipe_version",
        "failed_step",
        "step_method",
        "step_status",
        "undone",
        "partial",
        "side_effects",
    ]
    .map(|field| &body[field]);
    assert_eq!(json!(told), json!(["late", "7", 4, "INSERT", 408, [3, 1], true, "committed"]));
    assert_eq!(
        (&body["outputs"]["first"], each(&body["not_undone"], "reason")),
        (&json!({"key": "a"}), json!(["no-undo"]))
    );
    assert_eq!(
        (has_note(&stage, "a").await, has_note(&stage, "b").await, stage.tally().await),
        (false, false, json!(1))
    );
    assert_eq!(
        record(&stage, failed.record().prior_actions[5].audit_id).await["step"]["number"],
        1
    );

    let wedged = stage.call("writer", "SUBMIT", "/wedged", Value::Null).await;
    // One step, three tries of the next, and six of the undo.
    assert_eq!(
        (wedged.record().prior_actions.len(), each(&wedged.body()["not_undone"], "reason")),
        (10, json!(["undo-failed"]))
    );
    let escalations = stage.call("operator", "QUERY", "/escalations", Value::Null).await.ok();
    assert_eq!(
        each(&each(&escalations["escalations"], "context"), "run_id"),
        json!([wedged.record().run_id])
    );
}

#[tokio::test]
async fn only_undos_still_run_for_a_caller_that_is_revoked_mid_run() {
    let folder = tempfile::tempdir().unwrap();
    let gate = folder.path().join("gate");
    let stage = stage_with(
        "",
        json!([{"name": "cut", "steps": [set("a", json!(1)), count(json!({"gate": gate})), set("b", json!(2))]}]),
    );
    let held = stage.hold("writer", call("SUBMIT", "/cut", Value::Null), &gate).await;
    stage.call("registrar", "REVOKE", "/agents/writer", json!({"reason": "test"})).await.ok();
    std::fs::remove_file(gate).unwrap();
    let failed = held.await.unwrap().unwrap();
    assert_eq!(
        (&failed.body()["cause"]["reason"], &failed.body()["undone"]),
        (&json!("agent-retired"), &json!([1]))
    );
    assert_eq!(
        (has_note(&stage, "a").await, has_note(&stage, "b").await, stage.tally().await),
        (false, false, json!(0))
    );
    assert_eq!(
        record(&stage, failed.record().prior_actions[2].audit_id).await["step"]["undo"],
        true
    );
}

#[test]
fn check_finds_each_fault_of_a_recipe_on_its_line() {
    let site = cast(Site::new(""));
    let echo =
        |input| json!({"method": "QUERY", "path": ECHOES, "input": input, "capture_as": "said"});
    let calls = |name: &str| json!({"method": "SUBMIT", "path": format!("/{name}")});
    let said = echo(json!({"text": "hi"}));
    let cases = [
        (json!({"method": "QUERY", "path": "/agents/echo/nothing"}), "no such endpoint"),
        (json!({"method": "QUERY", "path": "/agents/nobody/echoes"}), "no such agent"),
        (json!({"method": "QUERY", "path": "/agents/{who}/echoes"}), "cannot choose the agent"),
        (json!({"method": "EXECUTE", "path": "/agents/echo"}), "cannot be a step"),
        (json!({"method": "FROB"}), "not in method catalog"),
        (set("a", json!("$said.txet")), "no schema provides"),
        (set("a", json!("$input.other")), "no schema provides"),
        (set("a", json!("$later")), "neither $input nor"),
        (
            with(set("a", json!("$said")), json!({"input": {"value": 1, "size": 2}})),
            "has no input \"size\"",
        ),
        (with(set("a", json!(1)), json!({"input": {}})), "needs \"value\""),
        (
            with(echo(json!({"text": 5})), json!({"capture_as": null})),
            "takes string, but is given integer",
        ),
        (
            with(echo(json!({"text": "$said"})), json!({"capture_as": null})),
            "takes string, but is given object",
        ),
        (said.clone(), "capture_as is taken"),
        (
            json!({"method": "NOTIFY", "input": {"recipient": "reader", "content": 1}, "retries": 1}),
            "not idempotent",
        ),
        (with(set("a", json!(1)), json!({"undo": {"method": "CANCEL", "path": NOTE}})), "its undo"),
        (calls("faulty"), "faulty → faulty is a cycle"),
    ];
    for (step, expected) in cases {
        compose(
            &site,
            json!([{"name": "fine", "steps": [said]}, {"name": "faulty", "steps": [said, step]}]),
        );
        let ran = site.run(&["check", "DIR"]);
        let faults = serde_json::from_str::<Value>(&ran.stdout).unwrap()["faults"].take();
        let message = faults[0]["message"].as_str().unwrap_or_default();
        assert!(
            ran.code == Some(1) && message.contains("faulty, step 2") && message.contains(expected),
            "{expected}: {faults}"
        );
        let text = std::fs::read_to_string(site.path("agtp-recipes.toml")).unwrap();
        let heading = text
            .lines()
            .enumerate()
            .filter(|(_, line)| *line == "[[recipe.steps]]")
            .last()
            .unwrap()
            .0;
        assert_eq!(faults[0]["line"], heading + 1);
    }

    compose(
        &site,
        json!([{"name": "fine", "steps": [set("a", json!(1))]}, {"name": "faulty", "steps": [calls("fine")]}]),
    );
    let declared: Value =
        serde_json::from_str(&std::fs::read_to_string(site.path("endpoints/faulty.json")).unwrap())
            .unwrap();
    for (changes, expected) in [
        (json!({"required_scopes": ["knowledge:query"]}), "need knowledge:write"),
        (json!({"errors": []}), "composition_failed"),
        (json!({"handler": {"type": "composition", "recipe": "absent"}}), "no recipe"),
        (
            json!({"semantic": with(declared["semantic"].clone(), json!({"impact": "informational"}))}),
            "changes something",
        ),
    ] {
        site.write("endpoints/faulty.json", with(declared.clone(), changes));
        assert_will_not_serve(&site, &["faulty.json", expected]);
    }
    site.write("endpoints/faulty.json", declared);
    site.write("agtp-server.toml", "[policies]\nmax_synthesis_depth = 1");
    assert_will_not_serve(&site, &["agtp-recipes.toml", "max_synthesis_depth"]);
}

#[tokio::test]
async fn a_whole_input_goes_to_a_step_whose_path_is_fixed() {
    let step = json!({"method": "SET", "path": NOTE, "input": "$input"});
    let stage = stage_with("", json!([{"name": "keep", "steps": [step]}]));
    stage.call("writer", "SUBMIT", "/keep", json!({"value": 1})).await.ok();
    assert!(has_note(&stage, "a").await);
}

#[tokio::test]
async fn outputs_that_the_memory_budget_cannot_hold_fail_their_run_which_is_undone() {
    let fetch = json!({"method": "FETCH", "path": NOTE});
    let steps = json!([set("b", json!(1)), fetch, fetch, fetch, fetch, fetch]);
    let config = "[limits]\nbody_bytes = 2000000\nbuffered_bytes = 8000000";
    let stage = stage_with(config, json!([{"name": "gathers", "steps": steps}]));
    stage.call("writer", "SET", NOTE, json!({"value": "x".repeat(1_000_000)})).await.ok();
    let failure = stage.call("writer", "SUBMIT", "/gathers", json!({})).await.body();
    assert_eq!(
        [&failure["cause"]["reason"], &failure["undone"]],
        [&json!("host-overloaded"), &json!([1])]
    );
    stage.call("writer", "SET", NOTE, json!({"value": "x".repeat(100_000)})).await.ok();
    stage.call("writer", "SUBMIT", "/gathers", json!({})).await.ok();
}
