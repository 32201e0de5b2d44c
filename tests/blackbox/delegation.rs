//! DELEGATE and `Delegation-Chain` on one host.

use std::time::Duration;

use agtp_client::{Delegation, Reply};
use agtp_model::{SecretKey, Timestamp};
use serde_json::{Value, json};

use crate::harness::*;

pub(crate) const HOUR: Duration = Duration::from_secs(3600);
pub(crate) const BOSS: &str = "agents:delegate,knowledge:query,knowledge:write,mail:send";

pub(crate) fn with_boss(config: &str) -> Stage {
    let site = probe_site(config);
    site.agent("probe", &["--kind", "probe"]);
    site.agent("boss", &["--scope", BOSS]);
    Stage::on(site)
}

pub(crate) fn key(stage: &Stage, agent: &str) -> SecretKey {
    stage.deployment().agent_key(&agent.parse().unwrap()).unwrap()
}

pub(crate) fn order(chain: &Delegation, task: Value) -> Value {
    json!({"target_agent_id": chain.delegate(), "task": task, "authority_scope": chain.unverified_scope(), "delegation_token": chain})
}

fn hand(stage: &Stage, to: &str, scope: &str) -> Delegation {
    stage.credentials("boss").delegate(stage.id(to), scope.parse().unwrap(), HOUR, None).unwrap()
}

async fn delegate(stage: &Stage, order: Value) -> Reply {
    stage.call("boss", "DELEGATE", "/", order).await
}

fn set_and_fetch() -> Value {
    json!([{"method": "SET", "path": "/notes/{key}", "parameters": {"key": "a", "value": 7}}, {"method": "FETCH", "path": NOTE}])
}

#[tokio::test]
async fn a_task_runs_on_the_target_with_only_the_narrowed_scope() {
    let stage = with_boss("");
    let done = delegate(
        &stage,
        order(&hand(&stage, "notes", "knowledge:query,knowledge:write"), set_and_fetch()),
    )
    .await;
    assert_eq!(
        (&done.ok()["result"], done.record().prior_actions.len()),
        (&json!({"value": 7}), 2)
    );
    let step = stage
        .call(
            "operator",
            "INSPECT",
            "/",
            json!({"target": "audit", "audit_id": done.ok()["steps"][0]["audit_id"]}),
        )
        .await
        .ok()["payload"]
        .take();
    assert_eq!(
        (&step["caller_agent_id"], &step["scope"]),
        (&json!(stage.id("boss")), &json!(["knowledge:query", "knowledge:write"]))
    );
    assert!(
        step["delegation_sequence_digest"].is_string()
            && step["parent_response_id"] == done.header("Response-ID")
    );

    let failed =
        delegate(&stage, order(&hand(&stage, "notes", "knowledge:write"), set_and_fetch())).await;
    let body = failed.body();
    assert_eq!(
        (failed.gist().as_str(), &body["cause"]["reason"], &body["failed_step"]["step"]),
        ("550 task-failed", &json!("scope-exceeded"), &json!(2))
    );
    assert_eq!((&body["partial"], &body["side_effects"]), (&json!(true), &json!("committed")));

    // What the target does on the caller's behalf is as narrow.
    let errand = json!({"method": "SUBMIT", "path": "/errands", "parameters": {"method": "REMOVE", "path": NOTE, "on_behalf": true}});
    assert_eq!(
        delegate(&stage, order(&hand(&stage, "probe", "knowledge:query"), errand)).await.ok()["result"]
            ["reason"],
        "scope-exceeded"
    );
}

#[tokio::test]
async fn a_request_that_hands_over_too_much_or_too_little_is_refused() {
    let stage = with_boss("");
    let chain = hand(&stage, "notes", "knowledge:query");
    let good = order(&chain, json!({"method": "QUERY", "parameters": {"intent": "anything"}}));
    for name in ["target_agent_id", "task", "authority_scope", "delegation_token"] {
        delegate(&stage, with(good.clone(), json!({name: null}))).await.assert_names(name);
        delegate(&stage, with(good.clone(), json!({name: 7}))).await.assert_names(name);
    }
    delegate(&stage, with(good.clone(), json!({"task": {"method": "QUERY", "path": ECHOES}})))
        .await
        .assert_names("task");
    for (changes, expected) in [
        (json!({"authority_scope": BOSS}), "455 scope-exceeds-parent"),
        (json!({"authority_scope": "bank:charge"}), "455 scope-exceeds-parent"),
        (json!({"authority_scope": "knowledge:write"}), "455 scope-exceeds-parent"),
        (json!({"target_agent_id": "echo"}), "551 link-unverifiable"),
        (json!({"target_agent_id": "agtp://127.0.0.1:1/agents/nobody"}), "404 agent-not-found"),
        (json!({"callback": "agtp://127.0.0.1:1/hook"}), "404 recipient-not-found"),
        (json!({"delegation_token": chain.token()}), "551 link-unverifiable"),
        (json!({"deadline": "2020-01-01T00:00:00Z"}), "550 deadline-exceeded"),
        (json!({"target_agent_id": "agtp://example.org/agents/notes"}), "404 agent-not-found"),
    ] {
        assert_eq!(
            delegate(&stage, with(good.clone(), changes.clone())).await.gist(),
            expected,
            "{changes}"
        );
    }
    let lone =
        call("DELEGATE", "/", with(good.clone(), json!({"delegation_token": chain.token()})));
    stage.send("boss", &lone.under(&chain.parent().unwrap())).await.ok();
    let unclaimed =
        call("DELEGATE", "/", good.clone()).scope("knowledge:query,mail:send".parse().unwrap());
    assert_eq!(stage.send("boss", &unclaimed).await.gist(), "262 scope-required");
    assert_eq!(
        stage.call("writer", "DELEGATE", "/", good.clone()).await.gist(),
        "455 scope-exceeded"
    );
    assert_eq!(stage.call("operator", "DELEGATE", "/", good).await.gist(), "551 link-unverifiable");
}

#[tokio::test]
async fn a_chain_that_is_too_long_loops_or_reaches_for_a_lifecycle_is_refused() {
    let stage = with_boss("");
    let (now, scope) = ((Timestamp::now(), HOUR), |count: usize| {
        (0..count).map(|n| format!("s:{n}").parse().unwrap()).collect()
    });
    let mut chain =
        Delegation::originate(stage.id("operator"), &key(&stage, "operator"), scope(9), now);
    let members =
        ["operator", "boss", "probe", "notes", "echo", "writer", "reader", "eighth", "ninth"];
    members[7..].iter().for_each(|name| drop(stage.site.agent(name, &[])));
    for (depth, pair) in members.windows(2).enumerate() {
        let looped = chain.extend(&key(&stage, pair[0]), (stage.id("operator"), scope(0)), now);
        chain = chain.extend(&key(&stage, pair[0]), (stage.id(pair[1]), scope(8 - depth)), now);
        let echo = |chain| call("QUERY", ECHOES, json!({"text": ""})).under(chain);
        let expected =
            if depth < 7 { ["200", "551 cycle-detected"] } else { ["551 depth-exceeded"; 2] };
        assert_eq!(
            [
                stage.send(pair[1], &echo(&chain)).await.gist(),
                stage.send("operator", &echo(&looped)).await.gist()
            ],
            expected
        );
    }
    let under = hand(&stage, "reader", "knowledge:write");
    assert_eq!(
        stage
            .send("reader", &call("DEACTIVATE", "/agents/echo", Value::Null).under(&under))
            .await
            .gist(),
        "551 scope-exceeds-parent"
    );
    let keyless =
        call("SET", NOTE, json!({"value": 1})).under(&hand(&stage, "guest", "knowledge:write"));
    assert_eq!(stage.send("guest", &keyless).await.gist(), "401 possession-unproven");
}

#[tokio::test]
async fn no_turn_commits_after_its_deadline_or_its_delegators_suspension() {
    let stage = with_boss("");
    let gate = stage.site.path("gate");
    let task = json!({"method": "INSERT", "path": "/tallies", "parameters": {"gate": gate}});
    let late = delegate(
        &stage,
        with(order(&hand(&stage, "probe", ""), task), json!({"deadline": "300ms"})),
    )
    .await;
    assert_eq!(late.gist(), "550 deadline-exceeded");
    let _ = std::fs::remove_file(&gate);

    let held = stage
        .hold(
            "reader",
            call("INSERT", TALLIES, json!({"gate": gate})).under(&hand(&stage, "reader", "")),
            &gate,
        )
        .await;
    stage.call("registrar", "DEACTIVATE", "/agents/boss", Value::Null).await.ok();
    std::fs::remove_file(gate).unwrap();
    assert_eq!(
        (held.await.unwrap().unwrap().gist(), stage.tally().await),
        ("551 member-inactive".into(), json!(0))
    );
}

#[tokio::test]
async fn a_task_with_a_callback_goes_on_after_a_kill_and_does_nothing_twice() {
    let stage = with_boss("[limits]\ndelegations_per_agent = 1");
    let (gate, count) = (stage.site.path("gate"), json!({"method": "INSERT", "path": "/tallies"}));
    let task = json!([count, with(count.clone(), json!({"parameters": {"gate": gate}})), count]);
    let order = with(order(&hand(&stage, "probe", ""), task), json!({"callback": "boss"}));
    let accepted = delegate(&stage, order.clone()).await;
    assert_eq!(accepted.gist(), "202");
    until(async || gate.exists()).await;
    assert_eq!(stage.tally().await, 1);
    let request = call("DELEGATE", "/", order).to_request(&stage.credentials("boss")).unwrap();
    assert_eq!(
        stage.connect("boss").await.exchange(&request).await.unwrap().gist(),
        "429 too-many-delegations"
    );

    let stage = stage.restart();
    until(async || std::fs::remove_file(&gate).is_err() && !stage.inbox("boss").await.is_empty())
        .await;
    let [told] = &stage.inbox("boss").await[..] else { panic!() };
    assert_eq!(
        (&told["topic"], &told["content"]["delegation_id"]),
        (&json!("delegation_outcome"), &accepted.body()["delegation_id"])
    );
    assert_eq!(
        (each(&told["content"]["steps"], "result"), stage.tally().await),
        (json!([1, 2, 3]), json!(3))
    );
}

#[tokio::test]
async fn the_command_line_mints_a_chain_and_calls_under_it() {
    let stage = with_boss("");
    let mint = |signer, to, scope, more: &[&str]| {
        stage.site.run(
            &[
                &["token", "mint", "--dir", "DIR", "--as", signer, "--to", to, "--scope", scope],
                more,
            ]
            .concat(),
        )
    };
    let first = mint("boss", "echo", "knowledge:write,mail:send", &[]).json();
    stage.site.write("chain", format!("\u{feff}{}\r\n", first["chain"].as_str().unwrap()));
    let under = ["--under", &format!("@{}", stage.site.path("chain").display())];
    assert_eq!(mint("echo", "reader", "knowledge:query", &under).code, Some(2));
    assert_eq!(mint("boss", "reader", "mail:send", &["--ttl", "25h"]).code, Some(2));
    let second = mint("echo", "reader", "knowledge:write", &under).json();
    let set = [
        "call",
        "SET",
        NOTE,
        "-d",
        r#"{"value": 1}"#,
        "--dir",
        "DIR",
        "--as",
        "reader",
        "--under",
        second["chain"].as_str().unwrap(),
    ];
    assert_eq!(stage.site.run(&set).json()["record"]["scope"], json!(["knowledge:write"]));
    assert!(!stage.site.log().contains(second["token"].as_str().unwrap()));
}

#[tokio::test]
async fn a_task_that_outlives_its_chain_while_the_host_is_down_owns_up_to_what_it_did() {
    let stage = with_boss("");
    let (gate, count) = (stage.site.path("gate"), json!({"method": "INSERT", "path": "/tallies"}));
    let chain = stage
        .credentials("boss")
        .delegate(stage.id("probe"), Default::default(), Duration::from_secs(3), None)
        .unwrap();
    let task = json!([count, with(count.clone(), json!({"parameters": {"gate": gate}}))]);
    let accepted =
        delegate(&stage, with(order(&chain, task), json!({"callback": "boss"}))).await.body();
    until(async || gate.exists()).await;
    assert_eq!(stage.tally().await, 1);
    drop(stage.host);
    until(async || Timestamp::now() > accepted["deadline"].as_str().unwrap().parse().unwrap())
        .await;
    let stage = Stage::on(stage.site);
    until(async || !stage.inbox("boss").await.is_empty()).await;
    let failure = &stage.inbox("boss").await[0]["content"]["failure"];
    assert_eq!(
        (&failure["failed_step"]["step"], &failure["side_effects"]),
        (&json!(2), &json!("committed"))
    );
}
