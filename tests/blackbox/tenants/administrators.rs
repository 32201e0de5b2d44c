//! What administrators see and change: a tenant's only their own, and the host's everything.

use std::process::Command;

use super::*;

#[tokio::test]
async fn a_tenants_administrator_sees_and_changes_only_its_own() {
    let Some(stage) = empty_stage("[audit]\nlifecycle_auth = 'open'") else { return };
    let [acme, other] = ["acme", "other"].map(|name| team(&stage, name, &[]));
    let receipt = stage.call("operator", "COUNT", "/agents/acme-app/visits", json!({})).await;
    let record = format!("/?target=audit&audit_id={}", receipt.record().audit_id());
    let run = start_run(&acme, "/agents/acme-app/refunds");
    let waiting = acme.run(&["escalation", "list"]).json();
    let escalation = waiting[0]["escalation_id"].as_str().unwrap();
    let export = acme.path("log.jsonl").display().to_string();
    for command in [
        &["agent", "show", "acme-app"][..],
        &["agent", "restart", "acme-app"],
        &["agent", "set", "acme-app", "--callers", "operator"],
        &["agent", "new", "extra", "--tenant", "acme"],
        &["agent", "rotate-key", "extra"],
        &["agent", "replace", "extra", "--scope", "acme:read"],
        &["agent", "suspend", "extra"],
        &["agent", "retire", "extra"],
        &["agent", "erase", "extra"],
        &["admin", "list", "--tenant", "acme"],
        &["admin", "add", "lee", "--tenant", "acme"],
        &["admin", "remove", "lee"],
        &["state", "list", "acme-app"],
        &["call", "INSPECT", &record],
        &["call", "INSPECT", "/agents/acme-app?target=chain"],
        &["audit", "export", "/", "--agent", "acme-app", "--out", &export],
        &["tenant", "show", "acme"],
        &["usage", "--tenant", "acme"],
        &["logs", "--tenant", "acme"],
        &["secret", "list", "--tenant", "acme"],
        &["deploy", "--tenant", "acme"],
        &["versions", "--tenant", "acme"],
        &["rollback", "--tenant", "acme", "--to", "1"],
        &["run", "show", &run],
        &["run", "signal", &run, "a"],
        &["escalation", "list", "--tenant", "acme"],
        &["escalation", "show", escalation],
        &["escalation", "approve", escalation],
    ] {
        assert_eq!(other.run(command).code, Some(1), "{command:?}");
        let own = acme.run(command);
        assert_eq!(own.code, Some(0), "{command:?} {own:?}");
    }
    assert_eq!(run_with_status(&acme, &run, "completed").await["result"], "acme-admin");
    assert_eq!(each(&acme.run(&["run", "list"]).json(), "run_id"), json!([run]));
    assert_eq!(other.run(&["run", "list"]).json(), json!([]));
    assert_eq!(
        each(&other.run(&["agent", "list"]).json(), "name"),
        json!(["other", "other-admin", "other-app"])
    );
    assert_eq!(each(&other.run(&["tenant", "list"]).json(), "name"), json!(["other"]));
    for command in [
        &["tenant", "new", "third"][..],
        &["tenant", "set", "acme", "--agents", "5000"],
        &["tenant", "suspend", "acme"],
        &["tenant", "remove", "acme"],
        &["agent", "retire", "acme"],
        &["agent", "suspend-domain", "example.com"],
    ] {
        assert_refused(acme.run(command), "administrator of the host");
    }
    let unproven = stage.call("anonymous", "DEACTIVATE", "/agents/acme-app", json!({})).await;
    assert_eq!(unproven.gist(), "401 genesis-issuer-cert-required");
}

#[tokio::test]
async fn a_hosts_administrator_needs_no_registrar_key_is_named_in_events_and_can_be_withdrawn() {
    let stage = Stage::new("");
    let dana =
        Team::made_by(&stage.site, stage.site.command(&["admin", "add", "dana", "--dir", "DIR"]));
    let acme = Team::made_by(&stage.site, dana.command(&["tenant", "new", "acme"]));
    dana.run(&["agent", "new", "mirror", "--kind", "echo"]).json();
    dana.run(&["agent", "suspend", "notes"]).json();
    let id = dana.run(&["admin", "list"]).json()[0]["agent_id"].take();
    for agent in ["acme", "acme-admin", "mirror", "notes"] {
        assert_eq!(
            events(&stage, agent).await[0]["authorized_by"],
            format!("admin:dana/{}", id.as_str().unwrap())
        );
    }
    assert_eq!(
        stage.call("operator", "PROVISION", "/hosting/tenants", json!({"name": "b"})).await.gist(),
        "403 admin-only"
    );

    let lee = Team::made_by(&stage.site, acme.command(&["admin", "add", "lee"]));
    lee.run(&["admin", "remove", "acme-admin"]).json();
    stage.site.run(&["admin", "remove", "dana", "--dir", "DIR"]).json();
    let stage = stage.restart_in_place();
    for withdrawn in [&acme, &dana] {
        assert_refused(withdrawn.run(&["tenant", "list"]), "retired");
    }
    assert_eq!(each(&lee.run(&["admin", "list"]).json(), "name"), json!(["lee"]));
    assert_eq!(stage.verify(&[])["verdict"], "intact");
}

#[tokio::test]
async fn a_tenants_console_link_shows_only_that_tenant_and_ends_with_its_key() {
    let Some(stage) =
        empty_stage("[admin]\nlisten = '127.0.0.1:0'").filter(|_| has("curl", "--version"))
    else {
        return;
    };
    let [acme, other] = ["acme", "other"].map(|name| team(&stage, name, &[]));
    let record = acme.run(&["call", "COUNT", "/agents/acme-app/visits"]).json()["audit_id"].take();
    let run = start_run(&acme, "/agents/acme-app/refunds");
    let id = acme.run(&["agent", "show", "acme-app"]).json()["agent_id"].take();
    let [id, record] = [&id, &record].map(|id| id.as_str().unwrap());
    let [own, others] = [&acme, &other]
        .map(|team| team.run(&["console"]).json()["url"].as_str().unwrap().to_owned());
    let fetch = |link: &str, page: &str| {
        let (url, token) = link.split_once("#token=").unwrap();
        let header = format!("Authorization: Bearer {token}");
        Ran::of(Command::new("curl").args([
            "-sS",
            "--noproxy",
            "*",
            "-H",
            &header,
            &format!("{url}api/{page}"),
        ]))
        .stdout
    };
    for (page, sign) in [
        ("host".to_owned(), "acme"),
        ("agents".to_owned(), "acme-app"),
        (format!("agents?q={id}"), "acme-app"),
        (format!("agent?id={id}"), "acme-app"),
        (format!("chain?id={id}"), "/visits"),
        (format!("record?id={record}"), "/visits"),
        ("log".to_owned(), "/visits"),
        (format!("state?id={id}"), "visits"),
        ("runs".to_owned(), "/refunds"),
        ("runs?agent=acme-app".to_owned(), "/refunds"),
        (format!("run?id={run}"), "/refunds"),
        ("escalations".to_owned(), "amount"),
    ] {
        assert!(
            fetch(&own, &page).contains(sign) && !fetch(&others, &page).contains(sign),
            "{page}"
        );
    }
    acme.run(&["agent", "rotate-key", "acme-admin"]).json();
    assert!(fetch(&own, "host").contains("token-required"));
    visit(&acme, "acme-app");
}

#[tokio::test]
async fn a_suspended_tenant_waits_and_a_removed_one_leaves_only_its_records() {
    let Some(stage) = empty_stage("") else { return };
    let acme = team(&stage, "acme", &[]);
    visit(&acme, "acme-app");
    let run = start_run(&acme, "/agents/acme-app/orders");
    let tenant = |command| stage.site.run(&["tenant", command, "acme", "--dir", "DIR"]);
    assert_refused(tenant("remove"), "tenant suspend acme");

    tenant("suspend").json();
    until(async || crate::support::children(stage.host.process.id()).is_empty()).await;
    assert_refused(acme.run(&["deploy"]), "suspended");
    assert_eq!(
        stage.call("operator", "COUNT", "/agents/acme-app/visits", json!({})).await.gist(),
        "503 agent-suspended"
    );
    stage.site.run(&["run", "signal", &run, "go", "--dir", "DIR"]).json();
    until(async || {
        stage.site.run(&["run", "show", &run, "--dir", "DIR"]).json()["status"] == "blocked"
    })
    .await;
    tenant("resume").json();
    run_with_status(&acme, &run, "completed").await;
    assert_eq!(visit(&acme, "acme-app")["visits"], 2);

    tenant("suspend").json();
    assert_eq!(tenant("remove").json()["agents_erased"], 2);
    assert_eq!(events(&stage, "acme-app").await[0]["event_type"], "agent-state-erased");
    assert!(files_below(&stage.site.path(".tenants")).is_empty());
    assert_refused(acme.run(&["usage"]), "retired");
    let stage = stage.restart_in_place();
    assert_eq!(visit(&team(&stage, "acme", &[]), "acme-app")["visits"], 1);
    assert_eq!(stage.verify(&[])["verdict"], "intact");
}

#[tokio::test]
async fn an_administrator_of_the_host_decides_a_tenants_escalation() {
    let Some(stage) = empty_stage("") else { return };
    let acme = team(&stage, "acme", &[]);
    let dana =
        Team::made_by(&stage.site, stage.site.command(&["admin", "add", "dana", "--dir", "DIR"]));
    let run = start_run(&acme, "/agents/acme-app/refunds");
    let waiting = dana.run(&["escalation", "list", "--tenant", "acme"]).json();
    dana.run(&["escalation", "approve", waiting[0]["escalation_id"].as_str().unwrap()]).json();
    assert_eq!(run_with_status(&acme, &run, "completed").await["result"], "dana");
}
