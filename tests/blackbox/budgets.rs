//! `TTL`, `Budget-Limit` and zones hold for all the work that is done for a request.

use std::time::Duration;

use agtp_client::Reply;
use serde_json::{Value, json};

use crate::{
    delegation::order,
    harness::*,
    peers::pair,
    recipes::{compose, count},
};

const ERRANDS: &str = "/agents/probe/errands";

fn spend(cost: &str) -> Value {
    json!({"method": "SUBMIT", "path": "/agents/echo/costs", "input": {"value": cost}})
}

fn stage(recipes: Value) -> Stage {
    let site = probe_site("[zones]\ncrossings = { default = ['retail'] }");
    site.agent("probe", &["--kind", "probe"]);
    site.agent("abroad", &["--kind", "probe", "--zone", "retail"]);
    site.agent("boss", &["--scope", "agents:delegate,knowledge:query"]);
    site.write(
        "endpoints/costs.json",
        endpoint(
            "SUBMIT",
            "/costs",
            "spend",
            json!({"agent": "echo", "price": "financial=0.10USD"}),
        ),
    );
    compose(&site, recipes);
    Stage::on(site)
}

async fn under(stage: &Stage, budget: &str, path: &str, body: Value) -> Reply {
    stage.call_with("writer", ("Budget-Limit", budget), ("SUBMIT", path), body).await
}

fn costs(reply: &Reply) -> [String; 2] {
    [
        reply.record().cost.to_string(),
        reply.record().budget_spent.clone().unwrap_or_default().to_string(),
    ]
}

#[tokio::test]
async fn a_handler_cannot_go_on_past_its_budget_and_only_a_success_pays_its_price() {
    let stage = stage(json!([]));
    let send = async |budget| {
        under(&stage, budget, "/agents/echo/costs", json!({"value": "tokens=60"})).await
    };
    let paid = send("tokens=100, financial=1USD").await;
    assert_eq!(paid.ok()["left"], "financial=0.90USD, tokens=40");
    assert_eq!(costs(&paid), ["financial=0.10USD, tokens=60"; 2]);
    let stopped = send("tokens=59").await;
    assert_eq!(
        (stopped.gist(), &stopped.body()["side_effects"]),
        ("456 budget-exceeded".to_owned(), &json!("none"))
    );
    assert_eq!(costs(&stopped), ["", "financial=0.00USD"]);
    for (budget, gist) in [
        ("financial=0.09USD", "462 insufficient-budget"),
        ("financial=5EUR", "462 insufficient-budget"),
        ("ttl=0", "456 budget-exceeded"),
        ("tokens=lots", "400 invalid-budget"),
    ] {
        assert_eq!(send(budget).await.gist(), gist);
    }
    let unlimited =
        stage.call("writer", "SUBMIT", "/agents/echo/costs", json!({"value": "tokens=60"})).await;
    assert_eq!(costs(&unlimited), ["financial=0.10USD, tokens=60", ""]);
}

#[tokio::test]
async fn one_budget_covers_steps_and_nested_calls_and_a_quote_adds_up_their_prices() {
    let undone = with(count(json!({})), json!({"undo": spend("tokens=1000")}));
    let stage = stage(json!([
        {"name": "inner", "steps": [spend("tokens=40")]},
        {"name": "trip", "steps": [undone, spend("tokens=40"), {"method": "SUBMIT", "path": "/inner"}]},
    ]));
    let quote =
        stage.call("reader", "QUOTE", "/", json!({"method": "SUBMIT", "path": "/trip"})).await;
    assert_eq!(quote.header("Cost-Estimate"), "financial=0.20USD");
    assert_eq!(
        stage
            .call("reader", "QUOTE", "/agents/echo", json!({"method": "SUBMIT", "path": "/costs"}))
            .await
            .ok()["cost_estimate"],
        "financial=0.10USD"
    );
    assert_eq!(stage.tally().await, 0);

    assert_eq!(
        costs(&under(&stage, "tokens=80", "/trip", json!({})).await),
        ["", "financial=0.20USD, tokens=80"]
    );
    for budget in ["tokens=79", "financial=0.19USD"] {
        let stopped = under(&stage, budget, "/trip", json!({})).await;
        assert_eq!(
            (stopped.gist(), &stopped.body()["undone"]),
            ("456 composition_failed".to_owned(), &json!([1]))
        );
    }
    assert_eq!(
        under(&stage, "tokens=39", ERRANDS, spend("tokens=40")).await.ok()["reason"],
        "budget-exceeded"
    );
}

#[tokio::test]
async fn a_kill_in_the_middle_of_a_run_does_not_refill_its_budget() {
    let stage = stage(
        json!([{"name": "trip", "steps": [spend("tokens=60"), count(json!({"gate": "$input.value"})), spend("tokens=60")]}]),
    );
    let gate = stage.site.path("gate");
    let trip = call("SUBMIT", "/trip", json!({"value": gate}))
        .header("Idempotency-Key", "k")
        .header("Budget-Limit", "tokens=100");
    stage.hold("writer", trip.clone(), &gate).await.abort();
    stage.tally().await;
    drop(stage.host);
    std::fs::remove_file(&gate).unwrap();
    let stage = Stage::on(stage.site);
    until(async || std::fs::remove_file(&gate).is_ok()).await;
    assert_eq!(stage.send("writer", &trip).await.gist(), "456 composition_failed");
}

#[tokio::test]
async fn a_ttl_ends_a_turn_a_run_and_a_wait_with_408() {
    let stage = stage(json!([{"name": "trip", "steps": [count(json!({"gate": "$input.value"}))]}]));
    let gate = stage.site.path("gate");
    let hasty =
        async |ttl, line, body| stage.call_with("writer", ("TTL", ttl), line, body).await.gist();
    assert_eq!(
        hasty("200", ("INSERT", TALLIES), json!({"gate": gate})).await,
        "408 deadline-exceeded"
    );
    assert_eq!(
        hasty("200", ("SUBMIT", "/trip"), json!({"value": gate})).await,
        "408 composition_failed"
    );
    assert_eq!(hasty("0", ("DESCRIBE", "/"), Value::Null).await, "408 deadline-exceeded");
    assert_eq!(hasty("soon", ("DESCRIBE", "/"), Value::Null).await, "400 invalid-ttl");
    let gate = stage.site.path("another");
    let ahead = stage.hold("writer", call("INSERT", TALLIES, json!({"gate": gate})), &gate).await;
    assert_eq!(hasty("200", ("INSERT", TALLIES), json!({})).await, "408 deadline-exceeded");
    std::fs::remove_file(gate).unwrap();
    assert_eq!(ahead.await.unwrap().unwrap().ok(), 1);
    assert_eq!(hasty("60000", ("INSERT", TALLIES), json!({})).await, "200");
}

#[tokio::test]
async fn nothing_that_is_done_for_a_request_leaves_its_zone() {
    let abroad = json!({"method": "INSERT", "path": "/agents/abroad/tallies"});
    let stage = stage(json!([{"name": "trip", "steps": [abroad]}]));
    let within =
        async |zone, line, body| stage.call_with("boss", ("AGTP-Zone-ID", zone), line, body).await;
    let chain = stage
        .credentials("boss")
        .delegate(stage.id("abroad"), Default::default(), Duration::from_secs(60), None)
        .unwrap();
    for (line, body, gist) in [
        (("INSERT", "/agents/abroad/tallies"), json!({}), "457 zone-violation"),
        (("EXECUTE", "/agents/abroad"), json!({"action": "insert_tallies"}), "457 zone-violation"),
        (("NOTIFY", "/"), json!({"recipient": "abroad", "content": {}}), "457 zone-violation"),
        (("DELEGATE", "/"), order(&chain, abroad.clone()), "457 zone-violation"),
        (("SUBMIT", "/trip"), json!({}), "457 composition_failed"),
    ] {
        assert_eq!(within("zone:default", line, body.clone()).await.gist(), gist);
        let inside = within("retail", line, body).await;
        assert_eq!(
            (inside.gist(), inside.record().zone_id.as_deref()),
            ("200".to_owned(), Some("zone:retail"))
        );
    }
    let alarm = |recipient| json!({"task_id": "t", "reason": "scope_limit", "context": {}, "recipient": recipient});
    assert_eq!(
        within("zone:default", ("ESCALATE", "/"), alarm(Some("abroad"))).await.gist(),
        "457 zone-violation"
    );
    assert_eq!(within("retail", ("ESCALATE", "/"), alarm(None)).await.gist(), "202");
    for slip in ["", "finacial=1USD"] {
        assert_eq!(under(&stage, slip, ERRANDS, json!({})).await.gist(), "400 invalid-budget");
    }
    assert_eq!(
        within("zone:default", ("SUBMIT", ERRANDS), abroad).await.ok()["reason"],
        "zone-violation"
    );
}

#[tokio::test]
async fn a_budget_goes_with_a_task_to_another_host_and_the_rest_comes_back() {
    let (home, far) = pair("").await;
    far.site.write(
        "endpoints/costs.json",
        endpoint("SUBMIT", "/costs", "spend", json!({"agent": "tally"})),
    );
    far.reload().await;
    let chain = home
        .credentials("boss")
        .delegate(far.id("tally"), Default::default(), Duration::from_secs(60), None)
        .unwrap();
    let task = order(
        &chain,
        json!({"method": "SUBMIT", "path": "/costs", "parameters": {"value": "tokens=60"}}),
    );
    let send = async |budget| {
        home.call_with("boss", ("Budget-Limit", budget), ("DELEGATE", "/"), task.clone()).await
    };
    assert_eq!(costs(&send("tokens=100").await)[1], "tokens=60");
    assert_eq!(send("tokens=59").await.raw().status, 456);
}

#[tokio::test]
async fn an_agents_own_zone_binds_it_with_no_header_until_a_crossing_is_listed() {
    let site = probe_site("");
    site.agent("probe", &["--kind", "probe"]);
    site.agent("clerk", &["--kind", "probe", "--zone", "retail"]);
    let stage = Stage::on(site);
    let echo = json!({"method": "QUERY", "path": ECHOES, "input": {"text": "a"}});
    let to_echo = async |caller| {
        let notice = json!({"recipient": "echo", "content": 1});
        let alarm =
            json!({"task_id": "t", "reason": "scope_limit", "context": {}, "recipient": "reader"});
        [
            stage.call(caller, "QUERY", ECHOES, echo["input"].clone()).await.gist(),
            stage.call(caller, "NOTIFY", "/", notice).await.gist(),
            stage.call(caller, "ESCALATE", "/", alarm).await.gist().replace("202", "200"),
        ]
    };
    // The operator is in every zone, but the agent that it asks is not.
    let through_clerk = async |on_behalf: bool| {
        let errand = with(echo.clone(), json!({"on_behalf": on_behalf}));
        stage.call("operator", "SUBMIT", "/agents/clerk/errands", errand).await.ok()["reason"]
            .take()
    };
    assert_eq!(to_echo("clerk").await, ["457 zone-violation"; 3]);
    assert_eq!([through_clerk(false).await, through_clerk(true).await], ["zone-violation"; 2]);
    stage.call("clerk", "DESCRIBE", "/agents/echo", Value::Null).await.ok();
    let alarm =
        json!({"task_id": "u", "reason": "scope_limit", "context": {}, "recipient": "operator"});
    assert_eq!(stage.call("clerk", "ESCALATE", "/", alarm).await.gist(), "202");

    stage.configure("[zones]\ncrossings = { retail = ['zone:default'] }").await;
    assert_eq!(to_echo("clerk").await, ["200"; 3]);
    assert_eq!(through_clerk(true).await, Value::Null);
    let back = stage.call("reader", "QUERY", "/agents/clerk/tallies", Value::Null).await;
    assert!(
        back.gist() == "457 zone-violation"
            && back.body().to_string().contains("[zones] crossings")
    );
}

#[tokio::test]
async fn a_reminder_stays_in_its_agents_zone() {
    if !has("python3", "-V") {
        return;
    }
    let site = cast(Site::new(""));
    site.agent("clerk", &["--zone", "retail"]);
    let handlers = "from agtp_host import CallError\n\
        def later(cx):\n    cx.remind('r', 'SET', '/reach', after=0)\n\
        def reach(cx):\n    try:\n        cx.call('QUERY', '/agents/echo/echoes', {'text': 'a'})\n    \
        except CallError as error:\n        print('the reminder got', error.status)\n";
    site.write("handlers/clerk.py", handlers);
    for name in ["later", "reach"] {
        let declared = endpoint(
            "SET",
            &format!("/{name}"),
            &format!("clerk.{name}"),
            json!({"agent": "clerk"}),
        );
        site.write(&format!("endpoints/{name}.json"), declared);
    }
    let stage = Stage::on(site);
    stage.call("operator", "SET", "/agents/clerk/later", Value::Null).await.ok();
    until(async || stage.site.log().contains("the reminder got 457")).await;
}
