//! Each quota, and what `usage` and the metrics say of it.

use super::*;
use crate::support::children;

#[tokio::test]
async fn agents_state_and_runs_are_held_to_their_quotas_and_counted() {
    let Some(stage) =
        empty_stage("[admin]\nlisten = '127.0.0.1:0'").filter(|_| has("curl", "--version"))
    else {
        return;
    };
    let acme = team(&stage, "acme", &["--agents", "3", "--state-mib", "1", "--open-runs", "1"]);
    acme.run(&["agent", "new", "second", "--kind", "app"]).json();
    assert_refused(acme.run(&["agent", "new", "third"]), "may have 3 agents");

    let store =
        |agent: &str| gist(&acme, "SET", &format!("/agents/{agent}/ballast"), json!({"kib": 600}));
    assert_eq!([store("second"), store("acme-app")], ["200", "409 state-full"]);
    for command in ["retire", "erase"] {
        acme.run(&["agent", command, "second"]).json();
    }
    assert_eq!(store("acme-app"), "200");
    acme.run(&["agent", "new", "third"]).json();

    let run = start_run(&acme, "/agents/acme-app/orders");
    assert_eq!(gist(&acme, "SUBMIT", "/agents/acme-app/orders", json!({})), "429 too-many-runs");
    acme.run(&["run", "cancel", &run]).json();
    run_with_status(&acme, &run, "cancelled").await;
    start_run(&acme, "/agents/acme-app/orders");
    visit(&acme, "acme-app");

    let stage = stage.restart_in_place();
    let usage = acme.run(&["usage"]).json()["usage"].take();
    let state = acme.run(&["agent", "show", "acme-app"]).json()["state_bytes"].take();
    assert_eq!(
        [&usage["agents"], &usage["open_runs"], &usage["state_bytes"]],
        [&json!(3), &json!(1), &state]
    );
    let (_, page) = get(&format!("{}/metrics", stage.host.others[0]));
    for series in [
        r#"agtp_tenant_agents{tenant="acme"} 3"#,
        r#"agtp_tenant_quota{tenant="acme",quota="state_bytes"} 1048576"#,
        r#"agtp_tenant_cost_total{tenant="acme",unit="tokens",currency=""} 5"#,
    ] {
        assert!(page.lines().any(|line| line == series), "{series}: {page}");
    }
}

#[tokio::test]
async fn a_tenant_over_its_rate_is_refused_and_its_administrator_is_not() {
    let stage = Stage::on(Site::new(""));
    let acme = Team::of_new_tenant(&stage.site, "acme", &["--requests-per-second", "1"]);
    acme.run(&["agent", "new", "echo", "--kind", "echo"]).json();
    let caller = Team::made_by(&stage.site, acme.command(&["agent", "new", "caller"]));
    let burst = ["bench", "QUERY", ECHOES, "-d", r#"{"text": "a"}"#, "-c", "4", "-n", "8"];
    let refused =
        |ran: Ran| serde_json::from_str::<Value>(&ran.stdout).unwrap()["statuses"]["429"].as_u64();
    let own = refused(caller.run(&burst)).unwrap();
    let of_operator = refused(stage.site.run(&[&burst[..], &["--dir", "DIR"]].concat())).unwrap();
    assert_eq!(refused(acme.run(&burst)), None);
    assert!(
        acme.run(&["usage"]).json()["usage"]["throttled"].as_u64().unwrap() >= own + of_operator
    );
    stage
        .site
        .run(&["tenant", "set", "acme", "--dir", "DIR", "--requests-per-second", "1000"])
        .json();
    assert_eq!(refused(caller.run(&burst)), None);
}

#[tokio::test]
async fn an_idle_tenant_has_no_process() {
    let Some(stage) = empty_stage("[limits]\nidle_agent_seconds = 1") else { return };
    let acme = team(&stage, "acme", &[]);
    for visits in 1..=2 {
        until(async || children(stage.host.process.id()).is_empty()).await;
        assert_eq!(visit(&acme, "acme-app")["visits"], visits);
    }
}
