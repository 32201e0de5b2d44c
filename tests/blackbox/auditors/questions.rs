//! `audit find`, `audit explain`, and the index behind them.

use agtp_model::{Digest, SecretKey};
use agtp_wire::signed::SignedEntry;
use serde_json::{Value, json};

use super::{Shop, assert_has, audit, audit_text, find};
use crate::{
    export::{export, text},
    harness::*,
    tenants::Team,
};

#[tokio::test]
async fn explain_says_who_asked_for_whom_who_approved_and_what_it_cost() {
    let shop = Shop::open("");
    let stage = &shop.stage;
    let run = shop.refund("pat", 500).await.run_id().unwrap();
    let decision = stage.decide("reader", &run, "accepted").await;
    stage.result(&run).await;

    let decided = json!(**decision.record());
    assert_eq!([&decided["decision"], &decided["run_id"]], ["accepted", &run]);
    let id = decided["target_id"].as_str().unwrap();
    let escalation =
        stage.call("reader", "QUERY", &format!("/escalations/{id}"), Value::Null).await;
    let hash = json!(Digest::of(escalation.ok()["context"].to_string()));
    let hashes = each(&find(stage, &["--escalation", id]), "context_hash");
    assert_eq!(hashes, json!([hash, hash]));

    let made = find(stage, &["--run", &run, "--method", "SUBMIT", "--status", "200"]);
    assert!(made.as_array().unwrap().len() > 1);
    let inner = audit(stage, &["find", "--run", &run]).json();
    let is_the_call = |found: &&Value| found["payload"]["cost"] != Value::Null;
    let inner = inner.as_array().unwrap().iter().find(is_the_call).unwrap();
    let short = &inner["audit_id"].as_str().unwrap()[..12];
    let short_run = format!("…{}", &run[run.len() - 12..]);
    for named in [&run, &short_run, short, id, &decision.record().audit_id().to_string()] {
        assert_has(&audit_text(stage, &["explain", named]), &["accepted by reader", id]);
    }
    let story = audit_text(stage, &["explain", &run]);
    let asked = "writer, who signed it with the key";
    assert_has(&story, &["Result      200", r#""input":{"value":"usd=500"}"#, "reason: policy"]);
    assert_has(&story, &["SUBMIT /refunds", asked, "For         pat", "Cost        usd=500"]);
    assert_has(&story, &["host-started", "  endpoints/"]);

    assert_has(&audit_text(stage, &["explain", id]), &["Cost        usd=500"]);
    assert_has(&audit_text(stage, &["find", "--principal", "pat"]), &["these cost usd=500"]);
    assert!(!audit_text(stage, &["explain", &run, "--as", "writer"]).contains("  context {"));
    assert!(!stage.site.log().contains("ERROR"), "{}", stage.site.log());
    assert_has(&audit(stage, &["explain", &run, "--as", "guest"]).stderr, &["no record"]);
    assert_has(&audit(stage, &["explain", "0123456"]).stderr, &["8 digits"]);
}

/// With epochs of 32 entries, some of the log is in merged runs of the index and some in none.
#[tokio::test]
async fn every_filter_finds_what_a_whole_export_has_with_an_index_that_is_built_later() {
    let config = "[admin]\nlisten = '127.0.0.1:0'\n[storage]\nepoch_entries = 32\n";
    let shop = Shop::open(&format!("{config}search_index = false"));
    let team = Team::of_new_tenant(&shop.stage.site, "red", &[]);
    for number in 0..330 {
        let (caller, method) =
            [("writer", "SET"), ("reader", "SET"), ("reader", "FETCH")][number % 3];
        let call =
            call(method, NOTE, if method == "SET" { json!({"value": 1}) } else { Value::Null })
                .header("Task-ID", &format!("task-{}", number % 7));
        shop.stage.send(caller, &shop.on_behalf(&format!("person {}", number % 5), call)).await;
    }
    team.run(&["agent", "new", "red-app"]).json();
    shop.stage.host_id().await;
    let mut stage = shop.stage;
    let entries = Vec::from_iter(export(&stage, "whole", &[]).into_iter().skip(1).map(|line| {
        let row: Value = serde_json::from_str(&line).unwrap();
        SignedEntry::parse(row["entry"].as_str().unwrap()).unwrap().payload::<Value>().unwrap()
    }));
    let time = |place: usize| entries[place]["issued_at"].as_str().unwrap();
    let [since, until_then, end] = [time(100), time(200), time(entries.len() - 1)];
    let reader = json!(stage.id("reader"));
    let red = entries.iter().find_map(|it| it.get("tenant_id")).unwrap().clone();
    type Passes<'a> = &'a dyn Fn(&Value) -> bool;
    let cases: [(&[&str], Passes<'_>); 7] = [
        (&["--principal", "person 3"], &|it| it["principal_id"] == "person 3"),
        (&["--caller", "reader", "--status", "455"], &|it| {
            it["caller_agent_id"] == reader && it["status"] == 455
        }),
        (&["--task", "task-2", "--method", "fetch"], &|it| {
            it["task_id"] == "task-2" && it["method"] == "FETCH"
        }),
        (&["--tenant", "red"], &|it| {
            it["status"].is_u64() && (it["tenant_id"] == red || it["caller_tenant_id"] == red)
        }),
        (&["--events"], &|it| it["event_type"].is_string()),
        (&["--since", "1d", "--principal", "person 0"], &|it| it["principal_id"] == "person 0"),
        (&["--since", since, "--until", until_then], &|it| {
            it["status"].is_u64()
                && (since..until_then).contains(&it["issued_at"].as_str().unwrap())
        }),
    ];
    for is_indexed in [false, true] {
        if is_indexed {
            let text = std::fs::read_to_string(stage.site.path("agtp-server.toml")).unwrap();
            stage.site.write("agtp-server.toml", text.replace("search_index = false", ""));
            stage = stage.restart();
            until(async || !files_below(&stage.site.path("data/labels")).is_empty()).await;
        }
        for (flags, passes) in cases {
            let earlier = |it: &&Value| it["issued_at"].as_str().unwrap() < end;
            let expected = Vec::from_iter(entries.iter().filter(earlier).filter(|it| passes(it)));
            let found = find(&stage, flags);
            let found = Vec::from_iter(found.as_array().unwrap().iter().filter(earlier));
            assert!(!expected.is_empty() && found == expected, "{flags:?} {is_indexed}");
        }
    }
    let in_file = find(&stage, &[text(&stage.site.path("whole")), "--principal", "person 3"]);
    assert_eq!(in_file, find(&stage, &["--principal", "person 3"]));
    stage.site.write("empty", "");
    assert_has(&audit(&stage, &["find", text(&stage.site.path("empty"))]).stderr, &["it is empty"]);
    assert_eq!(find(&stage, &["--principal", "person"]), json!([]));
    assert_eq!(find(&stage, &["--until", "2020-01-31"]), json!([]));
    let newest = audit(&stage, &["find", "--principal", "person 4", "-n", "2"]);
    assert_eq!(each(&each(&newest.json(), "payload"), "task_id"), json!(["task-2", "task-0"]));
    let table = export(&stage, "one.csv", &["--principal", "person 1"]);
    assert!(table[0].contains("principal_id") && table.len() == 1 + 66, "{table:?}");
    assert!(table[1..].iter().all(|row| row.contains("person 1")));
}

#[tokio::test]
async fn a_run_that_outlasts_a_reload_names_both_setups() {
    let shop = Shop::open("");
    let stage = &shop.stage;
    let first = shop.refund("pat", 500).await;
    mirror(&stage.site, "QUERY", "/mirrors", json!({}));
    stage.reload().await;
    let run = first.run_id().unwrap();
    let later = stage.decide("reader", &run, "accepted").await;
    stage.result(&run).await;
    let [old, new] = [first, later].map(|it| it.record().setup_digest.unwrap().to_string());
    assert_has(&audit_text(stage, &["explain", &run]), &[&old, &new, "host-reloaded"]);
}

#[tokio::test]
async fn a_decision_on_a_task_is_found_after_many_repeats_and_is_not_called_an_approval() {
    let stage = Stage::new("");
    let asked = json!({"task_id": "t", "reason": "scope_limit", "context": {"usd": 1}});
    let mut id = Value::Null;
    for _ in 0..10 {
        id = stage.call("writer", "ESCALATE", "/", asked.clone()).await.body()["escalation_id"]
            .take();
    }
    stage
        .call("operator", "CONFIRM", "/", json!({"target_id": id, "status": "accepted"}))
        .await
        .ok();
    let explain = async |caller| {
        let reply =
            stage.call_with(caller, ("Task-ID", "t"), ("SET", NOTE), json!({"value": 1})).await;
        audit_text(&stage, &["explain", &reply.record().audit_id().to_string()])
    };
    let story = explain("writer").await;
    assert_has(&story, &["In its task", "accepted by operator", r#"context {"usd":1}"#]);
    assert!(!story.contains("Approval"), "{story}");
    assert!(!explain("reader").await.contains("accepted"));
    assert_eq!(
        find(&stage, &["--task", "t", "--method", "ESCALATE"]).as_array().unwrap().len(),
        10
    );
}

#[tokio::test]
async fn a_listed_auditors_reads_have_its_key() {
    let key = SecretKey::generate();
    let fingerprint = key.public_key().fingerprint();
    let stage = Stage::new(&format!("[audit]\nread_acl_operator_keys = ['{fingerprint}']"));
    stage.site.write("auditor.key", key.to_pem());
    let file = stage.site.path("auditor.key");
    let ask = || find(&stage, &["--method", "INSPECT", "--auditor-key", text(&file)]);
    ask();
    assert_eq!(ask()[0]["caller_key"], json!(fingerprint));
}

#[tokio::test]
async fn a_restore_that_catches_up_revives_no_decided_escalation() {
    let shop = Shop::open("");
    let stage = &shop.stage;
    let mut runs = Vec::new();
    for amount in [500, 600, 700] {
        runs.push(shop.refund("pat", amount).await.run_id().unwrap());
    }
    let [backup, later] = ["backup", "later"].map(|name| stage.site.path(name));
    stage.site.run(&["backup", "DIR", "--out", text(&backup)]).json();
    for (run, decision) in runs.iter().zip(["accepted", "rejected", "deferred"]) {
        stage.decide("reader", run, decision).await.ok();
    }
    export(stage, "later", &[]);
    let copy = crate::backup::empty_site(&stage.site);
    let done = copy.run(&["restore", text(&backup), "DIR", "--catch-up", text(&later)]).json();
    assert_eq!(done["caught_up"]["escalations_ended"].as_array().unwrap().len(), 2);
    let copy = Stage::on(copy);
    for run in &runs[..2] {
        assert_eq!(copy.run_when(run, "failed").await["failure"]["reason"], "approval-expired");
    }
    copy.decide("reader", &runs[2], "accepted").await.ok();
    copy.result(&runs[2]).await;
}

#[tokio::test]
async fn a_search_shows_nobody_what_it_could_not_read_before() {
    let shop = Shop::open("");
    shop.refund("pat", 5).await.ok();
    let stage = &shop.stage;
    for caller in ["reader", "anonymous"] {
        let refused = audit(stage, &["find", "--principal", "pat", "--as", caller]);
        assert_has(&refused.stderr, &["inspect-"]);
    }
    let own = find(stage, &["--principal", "pat", "--caller", "writer", "--as", "writer"]);
    assert_eq!(each(&own, "path"), json!(["/refunds"]));
    assert_has(&audit(stage, &["find", "--since", "yesterday"]).stderr, &["7d"]);
}

#[cfg(feature = "http")]
#[test]
fn the_manual_answers_its_three_questions_as_shown() {
    use crate::pages::{copy_of, fenced, follow};

    if !has("python3", "--version") || !has("curl", "--version") {
        return;
    }
    let (folder, readme) = copy_of("refunds");
    let [setup, ask, approve] = fenced(&readme, "sh")[..] else { panic!("it has three blocks") };
    folder.write("example/agtp-server.toml", "[http]\nlisten = '127.0.0.1:0'");
    let host = follow(&folder, setup.lines()).1.unwrap();
    let run = |lines: &str| follow(&folder, lines.lines()).0;
    let asked = run(&ask.replace("http://127.0.0.1:8080", &host.others[0]));
    let run_id = asked.split('"').nth(3).unwrap();
    let escalation = asked.lines().last().unwrap().split(' ').next().unwrap();
    run(&approve.replace("RUN_ID", run_id).replace("ESCALATION_ID", escalation));

    let page = include_str!("../../../docs/auditing.md");
    let [commands, shown] = ["sh", "text"].map(|language| fenced(page, language));
    let found = run(commands[0]);
    let id = found.lines().nth(2).unwrap().split_whitespace().nth(1).unwrap();
    let story = |place: usize| run(&commands[place].replace("AUDIT_ID", id));
    let varying = regex::Regex::new(r"[0-9a-f-]{12,}|\d{4}-[\d-]+T[\d:]+Z").unwrap();
    for (printed, shown) in [found.clone(), story(1), story(2)].iter().zip(shown) {
        let [printed, shown] = [printed, shown].map(|text| varying.replace_all(text, "_"));
        let words = |line: &str| Vec::from_iter(line.split_whitespace()).join(" ");
        let shown =
            shown.lines().map(|line| words(line.trim_start_matches("Work").trim_matches('…')));
        shown.for_each(|line| assert_has(&words(&printed), &[&line]));
    }
    assert_has(&story(3), &[r#"{"order": "A1", "amount": 700}"#, "erased the bodies of 3"]);
    assert_has(&story(4), &["intact"]);
    assert_has(&story(5), &["intact"]);
}
