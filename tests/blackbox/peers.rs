//! Delegation across two hosts, and callers from the other one.

use std::time::Duration;

use agtp_client::{Call, Delegation, Reply};
use agtp_model::{SecretKey, Timestamp};
use serde_json::{Value, json};

use crate::{
    delegation::{BOSS, HOUR, key, order, with_boss},
    harness::*,
};

const LIMITS: &str = "[limits]\npeer_recheck_seconds = 1\n";

/// Two hosts that know each other. `more` goes into the second's section for the first.
pub(crate) async fn pair(more: &str) -> (Stage, Stage) {
    let (home, far) = (with_boss(LIMITS), with_boss(LIMITS));
    far.site.agent("ledger", &["--kind", "memory"]);
    let visitors = ["boss", "operator", "reader", "writer"].map(|name| home.id(name));
    far.site.write(
        "agents/ledger.host.toml",
        format!("kind = 'memory'\ncallers = {}", json!(visitors)),
    );
    far.site.agent("tally", &["--kind", "probe"]);
    introduce(&home, &far, "agents = ['ledger', 'tally']").await;
    introduce(&far, &home, more).await;
    (home, far)
}

pub(crate) async fn introduce(own: &Stage, other: &Stage, more: &str) {
    let (issuer, address) =
        (other.deployment().registrar_key().unwrap().public_key(), &other.host.address);
    own.site.write("other.crt", other.deployment().tls_certificate().unwrap());
    let config = format!(
        "{LIMITS}[trust]\nissuers = ['{issuer}']\n[peers.other]\naddress = '{address}'\ncertificate = 'other.crt'\n{more}"
    );
    own.site.write("agtp-server.toml", config);
    assert!(own.reload().await.contains("INFO reloaded"));
}

/// A call to `far` by an agent of `home`.
async fn visit(home: &Stage, caller: &str, far: &Stage, call: Call) -> Reply {
    client(&far.site, &far.host.address, home.credentials(caller)).send(&call).await.unwrap()
}

fn entry() -> Call {
    call("SET", "/agents/ledger/notes/a", json!({"value": "booked"}))
}

#[tokio::test]
async fn a_delegation_crosses_two_hosts_and_three_agents() {
    let (home, far) = pair("").await;
    let first = home
        .credentials("boss")
        .delegate(home.id("reader"), "agents:delegate,knowledge:write".parse().unwrap(), HOUR, None)
        .unwrap();
    let second = home
        .credentials("reader")
        .delegate(far.id("ledger"), "knowledge:write".parse().unwrap(), HOUR, Some(&first))
        .unwrap();
    let set = |key| json!({"method": "SET", "path": format!("/notes/{key}"), "parameters": {"value": "booked"}});
    let by_name = with(order(&second, set("a")), json!({"target_agent_id": "ledger"}));
    let by_itself = home.send("reader", &call("DELEGATE", "/", by_name).under(&first)).await;
    let as_a_task =
        order(&first, json!({"method": "DELEGATE", "parameters": order(&second, set("b"))}));
    let nested = home.call("boss", "DELEGATE", "/", as_a_task).await.ok();

    assert!(
        far.chain(far.host_id().await)
            .await
            .contains(&by_itself.record().prior_actions[0].audit_id)
    );
    for step in [&by_itself.ok()["steps"][0], &nested["result"]["steps"][0]] {
        let record = far
            .call(
                "operator",
                "INSPECT",
                "/",
                json!({"target": "audit", "audit_id": step["audit_id"]}),
            )
            .await
            .ok()["payload"]
            .take();
        assert_eq!(
            [&record["agent_id"], &record["caller_agent_id"]],
            [&json!(far.id("ledger")), &json!(home.id("reader"))]
        );
        assert_eq!(
            (&record["scope"], &record["caller_proof"]),
            (&json!(["knowledge:write"]), &json!("delegation"))
        );
    }
    assert_eq!(
        far.call("reader", "FETCH", "/agents/ledger/notes/b", Value::Null).await.ok()["value"],
        "booked"
    );
    let beyond = order(&second, json!({"method": "FETCH", "path": "/notes/a"}));
    assert_eq!(
        home.send("reader", &call("DELEGATE", "/", beyond).under(&first)).await.body()["cause"]["reason"],
        "scope-exceeded"
    );
    let undeclared = home
        .credentials("boss")
        .delegate(far.id("notes"), "knowledge:write".parse().unwrap(), HOUR, None)
        .unwrap();
    assert_eq!(
        home.call("boss", "DELEGATE", "/", order(&undeclared, set("a"))).await.gist(),
        "404 agent-not-found"
    );
}

#[tokio::test]
async fn no_chain_can_be_widened_forged_reordered_or_outlived() {
    let (home, far) = pair("").await;
    let (now, scope) = (Timestamp::now(), |text: &str| text.parse().unwrap());
    let (fresh, shifted) =
        ((now, HOUR), |seconds: i64| Timestamp::from_unix_seconds(now.unix_seconds() + seconds));
    let (boss, reader, echo) = (
        (home.id("boss"), key(&home, "boss")),
        (home.id("reader"), key(&home, "reader")),
        far.id("echo"),
    );
    let origin = |text, time| Delegation::originate(boss.0, &boss.1, scope(text), time);
    let middle =
        |origin: Delegation, text, time| origin.extend(&boss.1, (reader.0, scope(text)), time);
    let last = |middle: Delegation, text| middle.extend(&reader.1, (echo, scope(text)), fresh);
    let (both, write) = ("knowledge:query,knowledge:write", "knowledge:write");
    let good = last(middle(origin(BOSS, fresh), both, fresh), write);
    let text = good.to_string();
    let hops: Vec<_> = text.split(',').collect();
    let other_middle = middle(origin(BOSS, fresh), "knowledge:write,mail:send", fresh).to_string();
    let earlier = (shifted(-7200), 3 * HOUR);
    let forger = SecretKey::generate();
    let stranger = Delegation::originate(agtp_model::AgentId([7; 32]), &forger, scope(BOSS), fresh);
    let cases = [
        (
            last(middle(origin("*:*", fresh), both, fresh), write).to_string(),
            "scope-exceeds-parent",
            0,
        ),
        (
            last(middle(origin(BOSS, fresh), "knowledge:*", fresh), write).to_string(),
            "scope-exceeds-parent",
            1,
        ),
        (
            last(middle(origin(BOSS, fresh), write, fresh), write).to_string(),
            "scope-exceeds-parent",
            2,
        ),
        (
            last(
                middle(Delegation::originate(boss.0, &forger, scope(BOSS), fresh), both, fresh),
                write,
            )
            .to_string(),
            "link-unverifiable",
            0,
        ),
        (
            last(origin(BOSS, fresh).extend(&reader.1, (reader.0, scope(both)), fresh), write)
                .to_string(),
            "link-unverifiable",
            1,
        ),
        (stranger.extend(&forger, (echo, scope(write)), fresh).to_string(), "link-unverifiable", 0),
        ([hops[1], hops[0], hops[2]].join(","), "link-unverifiable", 0),
        ([hops[0], hops[2]].join(","), "link-unverifiable", 1),
        (hops[1..].join(","), "link-unverifiable", 0),
        (hops[..2].join(","), "link-unverifiable", 1),
        (format!("{other_middle},{}", hops[2]), "link-unverifiable", 2),
        (format!("{},nonsense", hops[0]), "link-unverifiable", 1),
        (
            last(middle(origin(BOSS, (shifted(-7200), HOUR)), both, fresh), write).to_string(),
            "chain-expired",
            0,
        ),
        (
            last(
                middle(origin(BOSS, earlier), both, (shifted(-3600), Duration::from_secs(60))),
                write,
            )
            .to_string(),
            "chain-expired",
            1,
        ),
        (
            last(middle(origin(BOSS, fresh), both, (now, 25 * HOUR)), write).to_string(),
            "chain-expired",
            1,
        ),
        (
            last(middle(origin(BOSS, fresh), both, (shifted(86_400), HOUR)), write).to_string(),
            "chain-expired",
            1,
        ),
    ];
    for (chain, reason, hop) in cases {
        let refused =
            far.send("echo", &entry().scope(scope(write)).header("Delegation-Chain", &chain)).await;
        assert_eq!(
            (refused.gist(), &refused.body()["failing_hop"]),
            (format!("551 {reason}"), &json!(hop))
        );
    }
    assert_eq!(
        far.call("reader", "FETCH", "/agents/ledger/notes/a", Value::Null).await.gist(),
        "422 note_not_found"
    );
    assert_eq!(
        far.send("echo", &entry().scope(scope(both)).under(&good)).await.gist(),
        "455 scope-claim-invalid"
    );
    assert_eq!(far.send("reader", &entry().under(&good)).await.gist(), "551 link-unverifiable");
    far.send("echo", &entry().under(&good)).await.ok();

    home.call("registrar", "REVOKE", "/agents/reader", json!({"reason": "test"})).await.ok();
    until(async || far.send("echo", &entry().under(&good)).await.gist() == "551 member-inactive")
        .await;
    drop(home);
    until(async || {
        far.send("echo", &entry().under(&good)).await.body()["evaluation"] == "incomplete"
    })
    .await;
}

#[tokio::test]
async fn a_visitor_needs_a_trusted_issuer_stays_within_its_limit_and_is_rechecked() {
    let (home, far) = pair("scope = ['knowledge:*']").await;
    assert_eq!(
        visit(&home, "writer+cert", &far, entry()).await.record().caller_owner_id.as_deref(),
        Some("Example Ltd")
    );
    assert_eq!(
        json!(visit(&home, "operator", &far, entry()).await.record().scope),
        json!(["knowledge:*"])
    );
    assert_eq!(visit(&home, "guest", &far, entry()).await.gist(), "401 agent-unauthenticated");
    home.call("registrar", "REVOKE", "/agents/writer", json!({"reason": "test"})).await.ok();
    until(async || visit(&home, "writer", &far, entry()).await.gist() == "401 agent-retired").await;

    introduce(&far, &home, "").await;
    assert_eq!(
        visit(&home, "operator", &far, call("QUERY", "/failed-deliveries", Value::Null))
            .await
            .gist(),
        "403 operator-only"
    );
    let config = std::fs::read_to_string(far.site.path("agtp-server.toml")).unwrap();
    let issuer = home.deployment().registrar_key().unwrap().public_key().to_string();
    far.site.write(
        "agtp-server.toml",
        config.replace(&issuer, &SecretKey::generate().public_key().to_string()),
    );
    far.reload().await;
    assert_eq!(visit(&home, "boss", &far, entry()).await.gist(), "401 agent-unauthenticated");
}

#[tokio::test]
async fn a_remote_task_with_a_callback_outlasts_a_kill_of_either_host() {
    let (home, far) = pair("").await;
    let (gate, count) = (far.site.path("gate"), json!({"method": "INSERT", "path": "/tallies"}));
    let chain =
        home.credentials("boss").delegate(far.id("tally"), Default::default(), HOUR, None).unwrap();
    let task = json!([count, with(count.clone(), json!({"parameters": {"gate": gate}}))]);
    assert_eq!(
        home.call("boss", "DELEGATE", "/", with(order(&chain, task), json!({"callback": "boss"})))
            .await
            .gist(),
        "202"
    );
    until(async || gate.exists()).await;
    let (far, home) = (far.restart_in_place(), home.restart_in_place());
    until(async || std::fs::remove_file(&gate).is_err() && !home.inbox("boss").await.is_empty())
        .await;
    assert_eq!(each(&home.inbox("boss").await[0]["content"]["steps"], "result"), json!([1, 2]));
    drop(far);
    assert_eq!(
        home.call("boss", "DELEGATE", "/", order(&chain, count)).await.gist(),
        "550 peer-unreachable"
    );
}

#[tokio::test]
async fn delegations_and_sessions_go_on_after_both_hosts_rotate_their_keys() {
    let (home, far) = pair("").await;
    let delegate = async || {
        let scope = "knowledge:write".parse().unwrap();
        let token = home.credentials("boss").delegate(far.id("ledger"), scope, HOUR, None).unwrap();
        let task = json!({"method": "SET", "path": "/notes/a", "parameters": {"value": 1}});
        home.call("boss", "DELEGATE", "/", order(&token, task)).await.gist()
    };
    assert_eq!(delegate().await, "200");
    let terms = json!({"model": "persistent", "initiator_nonce": "AAAAAAAAAAAAAAAAAAAAAA"});
    let session = home.call("writer", "ESTABLISH", "/session", terms).await.ok();
    for stage in [&home, &far] {
        stage.site.run(&["key", "rotate", "DIR"]).json();
    }
    // The far host learns of the new key when it next looks at the relaying agent.
    until(async || delegate().await == "200").await;
    let resume =
        json!({"session_id": session["session_id"], "session_token": session["session_token"]});
    home.call("writer", "RESUME", "/session", resume).await.ok();
    let report = home.site.run(&["audit", "verify", "/", "--dir", "DIR"]).stdout;
    assert!(report.contains("indeterminate") && report.contains("another host holds"), "{report}");
}

#[tokio::test]
async fn a_relay_waits_for_the_peers_deadline_and_not_for_its_own_handlers() {
    let home = with_boss("[limits]\nhandler_seconds = 1\nstall_seconds = 1");
    let far = with_boss("[limits]\nhandler_seconds = 3");
    introduce(&home, &far, "agents = ['probe']").await;
    introduce(&far, &home, "").await;
    let chain =
        home.credentials("boss").delegate(far.id("probe"), Default::default(), HOUR, None).unwrap();
    let orders = json!({"gate": far.site.path("gate")});
    let task = json!({"method": "INSERT", "path": "/tallies", "parameters": orders});
    assert_eq!(
        home.call("boss", "DELEGATE", "/", order(&chain, task)).await.gist(),
        "550 deadline-exceeded"
    );
}
