//! NOTIFY: inboxes that are read, and those that are delivered to a handler.

use std::collections::HashSet;

use serde_json::{Value, json};

use crate::harness::*;

async fn notify(
    stage: &Stage,
    recipient: &str,
    content: Value,
    terms: Value,
) -> agtp_client::Reply {
    stage
        .call(
            "writer",
            "NOTIFY",
            "/",
            with(json!({"recipient": recipient, "content": content}), terms),
        )
        .await
}

async fn letters(stage: &Stage) -> Value {
    stage.call("operator", "QUERY", "/agents/probe/letters", Value::Null).await.ok()
}

async fn failed(stage: &Stage) -> Value {
    stage.call("operator", "QUERY", "/failed-deliveries", Value::Null).await.ok()["failed_deliveries"].take()
}

#[tokio::test]
async fn an_agent_alone_reads_its_inbox_by_urgency_and_confirms() {
    let stage = Stage::new("");
    for urgency in ["background", "informational", "critical"] {
        notify(&stage, "reader", json!(urgency), json!({"urgency": urgency})).await.ok();
    }
    stage
        .call(
            "guest",
            "NOTIFY",
            "/agents/reader",
            json!({"content": "once", "delivery_guarantee": "at_most_once"}),
        )
        .await
        .ok();

    let stage = stage.restart();
    for (caller, expected) in
        [("operator", "403 not-your-inbox"), ("anonymous", "401 agent-unauthenticated")]
    {
        assert_eq!(
            stage.call(caller, "QUERY", "/agents/reader/notifications", Value::Null).await.gist(),
            expected
        );
    }
    let inbox = Value::from(stage.inbox("reader").await);
    assert_eq!(each(&inbox, "content"), json!(["critical", "informational", "once", "background"]));
    assert_eq!(each(&inbox, "sender_is_proven"), json!([true, true, false, true]));
    assert_eq!(inbox[0]["sender"], json!(stage.id("writer")));
    let confirm = async |caller, place: usize, status| {
        stage
            .call(
                caller,
                "CONFIRM",
                "/",
                json!({"target_id": inbox[place]["notification_id"], "status": status}),
            )
            .await
    };
    assert_eq!(confirm("writer", 0, "accepted").await.gist(), "404 target-not-found");
    assert_eq!(
        confirm("reader", 0, "accepted").await.ok(),
        confirm("reader", 0, "accepted").await.ok()
    );
    confirm("reader", 1, "deferred").await.ok();
    confirm("reader", 3, "rejected").await.ok();
    assert_eq!(each(&stage.inbox("reader").await.into(), "content"), json!(["informational"]));
    assert_eq!(each(&failed(&stage).await, "cause"), json!(["rejected"]));
    assert_eq!(
        stage.call("reader", "QUERY", "/failed-deliveries", Value::Null).await.gist(),
        "403 operator-only"
    );
}

#[tokio::test]
async fn each_refusal_says_why_and_a_group_goes_on_without_a_full_member() {
    let stage = Stage::new(
        "[groups]\ndesk = ['reader', 'guest']\n[limits]\nnotifications_per_agent = 2\nfailed_deliveries = 1",
    );
    assert_eq!(
        notify(&stage, "nobody", json!(1), json!({})).await.gist(),
        "404 recipient-not-found"
    );
    for (name, value) in [
        ("recipient", Value::Null),
        ("content", Value::Null),
        ("urgency", json!("now")),
        ("delivery_guarantee", json!(1)),
        ("expiry", json!("2020-01-01T00:00:00Z")),
        ("expiry", json!("never")),
    ] {
        notify(&stage, "reader", json!(1), json!({name: value})).await.assert_names(name);
    }
    notify(&stage, &format!("agtp://{}", stage.id("reader")), json!(1), json!({})).await.ok();
    assert_eq!(
        stage.call("guest", "NOTIFY", "/agents/reader", json!({"content": 0})).await.gist(),
        "503 inbox-full"
    );
    assert_eq!(
        notify(&stage, "desk", json!(2), json!({})).await.ok()["recipients"]
            .as_array()
            .unwrap()
            .len(),
        2
    );
    assert_eq!(notify(&stage, "reader", json!(3), json!({})).await.gist(), "503 inbox-full");
    assert_eq!(
        notify(&stage, "group:desk", json!(4), json!({})).await.ok()["inbox_full"],
        json!([stage.id("reader")])
    );
    assert_eq!(each(&failed(&stage).await, "cause"), json!(["inbox-full"]));
    let mut pages = Vec::new();
    let read = |page: Value| {
        pages.push(each(&page["notifications"], "content"));
        Ok(true)
    };
    stage
        .client("guest")
        .pages(&call("QUERY", "/notifications?limit=1", Value::Null), read)
        .await
        .unwrap();
    assert_eq!(pages, [json!([2]), json!([4])]);

    notify(&stage, "writer", json!(5), json!({"expiry": 0.05})).await.ok();
    until(async || each(&failed(&stage).await, "cause") == json!(["expired"])).await;
    assert!(stage.inbox("writer").await.is_empty());
    stage.call("registrar", "REVOKE", "/agents/guest", json!({"reason": "test"})).await.ok();
    assert_eq!(notify(&stage, "guest", json!(6), json!({})).await.gist(), "410 agent-retired");

    stage.site.write("agtp-server.toml", "[groups]\ndesk = ['raeder']");
    assert!(stage.reload().await.contains("raeder, which is no agent"));
}

#[tokio::test]
async fn a_handler_gets_the_urgent_first_and_a_kill_loses_only_what_may_be_lost() {
    let stage = Stage::with_probe("");
    let gate = stage.site.path("gate");
    notify(&stage, "probe", json!({"gate": gate}), json!({"delivery_guarantee": "at_most_once"}))
        .await
        .ok();
    until(async || gate.exists()).await;
    for urgency in ["background", "informational", "critical"] {
        notify(&stage, "probe", json!(urgency), json!({"urgency": urgency})).await.ok();
    }
    let stage = stage.restart();
    until(async || stage.tally().await == 3).await;
    assert_eq!(
        each(&letters(&stage).await, "content"),
        json!(["critical", "informational", "background"])
    );

    std::fs::remove_file(&gate).unwrap();
    let id =
        notify(&stage, "probe", json!({"gate": gate}), json!({})).await.ok()["notification_id"]
            .take();
    until(async || gate.exists()).await;
    stage.call("registrar", "DEACTIVATE", "/agents/probe", Value::Null).await.ok();
    let stage = stage.restart();
    std::fs::remove_file(&gate).unwrap();
    stage.call("registrar", "REINSTATE", "/agents/probe", Value::Null).await.ok();
    until(async || std::fs::remove_file(&gate).is_ok()).await;
    until(async || stage.tally().await == 4).await;
    assert_eq!(letters(&stage).await[3]["notification_id"], id);
}

#[tokio::test]
async fn retries_back_off_and_end_where_the_operator_can_see_them() {
    let site = probe_site("[limits]\ndelivery_attempts = 2");
    ["probe", "desk"].iter().for_each(|name| drop(site.agent(name, &["--kind", "probe"])));
    let stage = Stage::on(site);
    let errand = json!({"method": "INSERT", "path": TALLIES, "then": "fail"});
    for (number, guarantee, attempts, calls) in
        [(0, "at_most_once", 1, 1), (1, "at_least_once", 2, 3), (2, "exactly_once", 2, 4)]
    {
        notify(&stage, "desk", errand.clone(), json!({"delivery_guarantee": guarantee})).await.ok();
        until(async || !failed(&stage).await[number].is_null()).await;
        let entry = &failed(&stage).await[number];
        assert_eq!(
            (&entry["cause"], &entry["attempts"], stage.tally().await),
            (&json!("internal-error"), &json!(attempts), json!(calls))
        );
        let time = |time: &Value| time.as_str().unwrap().parse::<agtp_host::Timestamp>().unwrap();
        assert!(
            time(&entry["failed_at"]).since(time(&entry["notification"]["sent_at"])).as_secs()
                >= attempts - 1
        );
    }
}

#[tokio::test]
async fn a_thousand_exactly_once_notifications_are_each_applied_once_through_kills() {
    let mut stage = Stage::with_probe("");
    let (mut unacknowledged, mut kills): (HashSet<u32>, _) = ((0..1000).collect(), 0);
    while !unacknowledged.is_empty() {
        let (mut connection, credentials, mut bytes) =
            (stage.connect("writer+cert").await, stage.credentials("writer+cert"), Vec::new());
        let numbers: Vec<_> = unacknowledged.iter().copied().take(200).collect();
        for number in &numbers {
            let notice = json!({"content": number, "delivery_guarantee": "exactly_once", "idempotency_key": number.to_string()});
            call("NOTIFY", "/agents/probe", notice)
                .to_request(&credentials)
                .unwrap()
                .encode(&mut bytes);
        }
        connection.write(&bytes).await.unwrap();
        // The rest are in flight when the host dies, and their sender does not know how they ended.
        for number in numbers.iter().take(130) {
            soon(connection.read()).await.unwrap().ok();
            unacknowledged.remove(number);
        }
        (stage, kills) = (stage.restart(), kills + 1);
    }
    until(async || stage.inbox("probe").await.is_empty()).await;
    let mut applied: Vec<u32> =
        serde_json::from_value(each(&letters(&stage).await, "content")).unwrap();
    applied.sort_unstable();
    assert_eq!((applied, kills, failed(&stage).await), ((0..1000).collect(), 8, json!([])));
}

#[tokio::test]
async fn a_handler_that_hangs_on_large_notifications_keeps_no_other_from_its_own() {
    let stage = Stage::with_probe("[limits]\nhandler_seconds = 600");
    let heavy = vec![json!([0]); 60_000];
    for number in 0..4 {
        let (name, gate) = (format!("hung{number}"), stage.site.path(&format!("gate{number}")));
        stage.site.agent(&name, &["--kind", "probe"]);
        assert!(stage.reload().await.contains("INFO reloaded"));
        let content = json!({"content": {"gate": gate, "heavy": heavy}});
        stage.call("writer", "NOTIFY", &format!("/agents/{name}"), content).await.ok();
        until(async || gate.exists()).await;
    }
}
