//! ESCALATE and CONFIRM.

use agtp_client::Reply;
use agtp_wire::signed::Jws;
use serde_json::{Value, json};

use crate::harness::*;

fn doubt(changes: Value) -> Value {
    with(json!({"task_id": "t", "reason": "ethical_flag", "context": {"amount": 900}}), changes)
}

async fn work(stage: &Stage, caller: &str) -> Reply {
    stage.call_with(caller, ("Task-ID", "t"), ("QUERY", ECHOES), json!({"text": ""})).await
}

async fn confirm(stage: &Stage, caller: &str, target: &Value, status: &str) -> Reply {
    stage
        .call(
            caller,
            "CONFIRM",
            "/",
            json!({"target_id": target, "status": status, "reason": "because"}),
        )
        .await
}

#[tokio::test]
async fn a_task_is_paused_until_its_recipient_and_nobody_else_decides() {
    let stage = Stage::with_probe("");
    let receipt = stage.call("writer", "ESCALATE", "/", doubt(json!({}))).await;
    let id = &receipt.body()["escalation_id"];
    assert_eq!(
        (receipt.gist().as_str(), &receipt.body()["routed_to"], &receipt.body()["task_paused"]),
        ("202", &json!("operator"), &json!(true))
    );

    let stage = stage.restart();
    assert_eq!(
        stage
            .call_with("writer", ("Task-ID", "t"), ("ESCALATE", "/"), doubt(json!({})))
            .await
            .body(),
        receipt.body()
    );
    assert_eq!(
        (work(&stage, "writer").await.gist(), work(&stage, "reader").await.gist()),
        ("409 task-paused".into(), "200".into())
    );
    let enveloped = stage
        .call("writer", "SET", NOTE, json!({"task_id": "t", "parameters": {"value": 1}}))
        .await;
    assert_eq!(&enveloped.body()["escalation_id"], id);
    let pending = async |caller| {
        stage.call(caller, "QUERY", "/escalations", Value::Null).await.ok()["escalations"].take()
    };
    assert_eq!(
        (each(&pending("operator").await, "context"), pending("writer").await),
        (json!([{"amount": 900}]), json!([]))
    );
    assert_eq!(
        stage
            .call("reader", "QUERY", &format!("/escalations/{}", id.as_str().unwrap()), Value::Null)
            .await
            .gist(),
        "404 escalation-not-found"
    );

    assert_eq!(confirm(&stage, "writer", id, "accepted").await.gist(), "403 not-the-recipient");
    assert_eq!(confirm(&stage, "guest", id, "accepted").await.gist(), "401 possession-unproven");
    let own = [
        ("CONFIRM", json!({"target_id": id, "status": "accepted"})),
        ("ESCALATE", doubt(json!({}))),
        ("NOTIFY", json!({"recipient": "reader", "content": 1})),
    ];
    for (method, input) in own {
        let stand_in = json!({"method": method, "path": "/", "input": input, "on_behalf": true});
        assert_eq!(
            stage.call("operator", "SUBMIT", "/agents/probe/errands", stand_in).await.ok()["reason"],
            "not-on-behalf"
        );
    }
    confirm(&stage, "operator", id, "deferred").await.ok();
    assert_eq!(work(&stage, "writer").await.gist(), "409 task-paused");
    let decided = confirm(&stage, "operator", id, "accepted").await.ok();
    let signed = Jws::parse(decided["attestation"].as_str().unwrap())
        .unwrap()
        .verify::<Value>(&stage.deployment().signing_public_key().unwrap());
    assert_eq!(
        with(signed.unwrap().into_payload(), json!({})),
        with(decided.clone(), json!({"attestation": null}))
    );

    let stage = stage.restart();
    assert_eq!(confirm(&stage, "operator", id, "accepted").await.ok(), decided);
    assert_eq!(confirm(&stage, "operator", id, "rejected").await.gist(), "409 already-resolved");
    assert_eq!(
        stage.call("writer", "ESCALATE", "/", doubt(json!({}))).await.body()["status"],
        "accepted"
    );
    work(&stage, "writer").await.ok();
    let [told] = &stage.inbox("writer").await[..] else { panic!() };
    assert_eq!(
        (&told["topic"], &told["content"]["status"], &told["content"]["attestation"]),
        (&json!("escalation_outcome"), &json!("accepted"), &decided["attestation"])
    );
    assert!(stage.inbox("operator").await.is_empty());
}

#[tokio::test]
async fn a_deadline_blocks_the_task_and_the_agent_is_told() {
    let stage = Stage::new("");
    let id = stage
        .call("writer", "ESCALATE", "/", doubt(json!({"deadline": 0.2, "recipient": "reader"})))
        .await
        .body()["escalation_id"]
        .take();
    let stage = stage.restart();
    until(async || {
        stage
            .inbox("writer")
            .await
            .first()
            .is_some_and(|told| told["content"]["status"] == "expired")
    })
    .await;
    assert_eq!(work(&stage, "writer").await.gist(), "409 task-rejected");
    assert_eq!(confirm(&stage, "reader", &id, "accepted").await.gist(), "409 already-resolved");
    assert_ne!(
        stage.call("writer", "ESCALATE", "/", doubt(json!({"recipient": "reader"}))).await.body()["escalation_id"],
        id
    );
}

#[tokio::test]
async fn bad_input_is_named_and_a_bare_id_cannot_pause_the_proven() {
    let stage =
        Stage::new("[policies]\ncaller_proof = 'optional'\n[limits]\nescalations_per_agent = 1");
    for (name, value) in [
        ("task_id", Value::Null),
        ("context", Value::Null),
        ("reason", json!("whim")),
        ("priority", json!(1)),
        ("deadline", json!("soon")),
        ("deadline", json!("2020-01-01T00:00:00Z")),
        ("recipient", json!("guest")),
    ] {
        stage.call("writer", "ESCALATE", "/", doubt(json!({name: value}))).await.assert_names(name);
    }
    assert_eq!(
        stage.call("writer", "ESCALATE", "/", doubt(json!({"recipient": "nobody"}))).await.gist(),
        "404 recipient-not-found"
    );
    assert_eq!(
        confirm(&stage, "writer", &json!("nothing"), "accepted").await.gist(),
        "404 target-not-found"
    );
    confirm(&stage, "writer", &json!("nothing"), "maybe").await.assert_names("status");
    let record = json!(work(&stage, "writer").await.record().audit_id());
    assert_eq!(confirm(&stage, "reader", &record, "accepted").await.ok()["target_type"], "record");

    let bare = client(
        &stage.site,
        &stage.host.address,
        agtp_client::Credentials::keyless(stage.id("writer"), Default::default()),
    );
    assert_eq!(bare.send(&call("ESCALATE", "/", doubt(json!({})))).await.unwrap().gist(), "202");
    work(&stage, "writer").await.ok();
    assert_eq!(
        bare.send(&call("QUERY", "/escalations", Value::Null)).await.unwrap().gist(),
        "401 possession-unproven"
    );
    assert_eq!(
        bare.send(&call("ESCALATE", "/", doubt(json!({"task_id": "u"})))).await.unwrap().gist(),
        "429 too-many-escalations"
    );
    assert_eq!(stage.call("writer", "ESCALATE", "/", doubt(json!({}))).await.gist(), "202");
}

#[tokio::test]
async fn an_escalation_passes_a_full_queue_and_is_handled_first() {
    if !has("curl", "--version") {
        return;
    }
    let stage = Stage::with_probe(
        "[limits]\nwaiting_requests_per_agent = 3\n[admin]\nlisten = '127.0.0.1:0'",
    );
    let gate = stage.site.path("gate");
    let held = stage.hold("writer", call("INSERT", TALLIES, json!({"gate": gate})), &gate).await;
    let (mut waiting, mut bytes) = (Vec::new(), Vec::new());
    call("INSERT", TALLIES, Value::Null)
        .to_request(&stage.credentials("writer+cert"))
        .unwrap()
        .encode(&mut bytes);
    let has_in_hand = |count: usize| {
        get(&format!("{}/metrics", stage.host.others[0]))
            .1
            .contains(&format!("\nagtp_waiting_requests_max {count}\n"))
    };
    for _ in 0..2 {
        waiting.push(stage.connect("writer+cert").await);
        waiting.last_mut().unwrap().write(&bytes).await.unwrap();
    }
    until(async || has_in_hand(3)).await;
    let one_more =
        call("QUERY", TALLIES, Value::Null).to_request(&stage.credentials("writer")).unwrap();
    assert_eq!(stage.connect("writer").await.exchange(&one_more).await.unwrap().status, 503);
    assert_eq!(
        stage.call("writer", "ESCALATE", "/", doubt(json!({"recipient": "probe"}))).await.gist(),
        "202"
    );
    until(async || has_in_hand(4)).await;
    std::fs::remove_file(gate).unwrap();
    assert_eq!(held.await.unwrap().unwrap().ok(), 1);
    for mut connection in waiting {
        assert!(soon(connection.read()).await.unwrap().ok().as_u64() > Some(2));
    }
    assert_eq!(
        each(
            &stage.call("operator", "QUERY", "/agents/probe/letters", Value::Null).await.ok(),
            "topic"
        ),
        json!(["escalation"])
    );
}

#[tokio::test]
async fn a_person_lists_approves_and_rejects_from_the_command_line() {
    let stage = Stage::new("");
    for (task, priority) in [("slow", "low"), ("hot", "urgent")] {
        stage
            .call(
                "writer",
                "ESCALATE",
                "/",
                doubt(json!({"task_id": task, "priority": priority, "context": "\u{1b}[2J"})),
            )
            .await;
    }
    let listed = stage.site.run(&["escalation", "list", "--dir", "DIR"]).json();
    assert_eq!(each(&listed, "task_id"), json!(["hot", "slow"]));
    let text = Ran::of(&mut stage.site.command(&["escalation", "list", "--dir", "DIR"])).stdout;
    assert!(text.contains("ethical_flag") && !text.contains('\u{1b}'), "{text}");
    let [hot, slow] = [0, 1].map(|place| listed[place]["escalation_id"].as_str().unwrap());
    assert_eq!(
        stage.site.run(&["escalation", "approve", hot, "--dir", "DIR", "--as", "writer"]).code,
        Some(1)
    );
    stage.site.run(&["escalation", "approve", hot, "--dir", "DIR"]).json();
    stage.site.run(&["escalation", "reject", slow, "--reason", "too dear", "--dir", "DIR"]).json();
    let shown = stage.site.run(&["escalation", "show", slow, "--dir", "DIR"]).json();
    assert_eq!(
        (&shown["status"], &shown["decision_reason"]),
        (&json!("rejected"), &json!("too dear"))
    );
    assert_eq!(stage.site.run(&["escalation", "list", "--dir", "DIR"]).json(), json!([]));
}

#[tokio::test]
async fn a_python_handler_has_a_session_escalates_and_is_called_back() {
    if !has("python3", "--version") {
        return;
    }
    let site = cast(Site::new(""));
    site.agent("office", &[]);
    site.write("handlers/office.py", include_str!("handlers/office.py"));
    site.write(
        "endpoints/claim.json",
        endpoint("SUBMIT", "/expenses", "office.claim", json!({"agent": "office"})),
    );
    let wanted = json!({"type": "object", "properties": {"topic": true, "content": true}});
    site.write(
        "endpoints/hear.json",
        endpoint("NOTIFY", "/", "office.hear", json!({"agent": "office", "input_schema": wanted})),
    );
    let stage = Stage::on(site);
    let claimed = stage
        .call_with(
            "writer",
            ("Session-ID", "s"),
            ("SUBMIT", "/agents/office/expenses"),
            json!({"value": 900}),
        )
        .await;
    assert_eq!(claimed.ok(), json!({"session": {"claims": 1}, "agent": {}}));
    assert_eq!(stage.inbox("reader").await[0]["content"], 900);
    let alert = &stage.inbox("operator").await[0];
    assert_eq!(
        confirm(&stage, "operator", &alert["notification_id"], "rejected").await.ok()["target_type"],
        "notification"
    );
    confirm(&stage, "operator", &alert["content"]["escalation_id"], "accepted").await.ok();
    until(async || {
        each(&stage.inbox("writer").await.into(), "content")
            == json!([["escalation_outcome", "accepted"]])
    })
    .await;
}

#[tokio::test]
async fn a_handler_that_confirms_its_own_mail_keeps_its_writes() {
    let stage = Stage::with_probe("");
    let gate = stage.site.path("gate");
    let id = stage
        .call("writer", "NOTIFY", "/agents/probe", json!({"content": {"gate": gate}}))
        .await
        .ok()["notification_id"]
        .take();
    until(async || gate.exists()).await;
    confirm(&stage, "probe", &id, "accepted").await.ok();
    std::fs::remove_file(gate).unwrap();
    until(async || stage.tally().await == 1).await;
}

#[tokio::test]
async fn a_rejected_task_stays_blocked_until_a_later_escalation_of_it_is_accepted() {
    let stage = Stage::new("");
    let raise = async |stage: &Stage, context: &str| {
        stage.call("writer", "ESCALATE", "/", doubt(json!({"context": context}))).await.body()["escalation_id"].take()
    };
    let (earlier, refused) =
        (raise(&stage, "something small").await, raise(&stage, "everything").await);
    confirm(&stage, "operator", &refused, "rejected").await.ok();
    confirm(&stage, "operator", &earlier, "accepted").await.ok();
    let stage = stage.restart();
    let blocked = work(&stage, "writer").await;
    assert_eq!(
        (blocked.gist().as_str(), &blocked.body()["escalation_id"]),
        ("409 task-rejected", &refused)
    );
    work(&stage, "reader").await.ok();
    let friendly =
        stage.call("writer", "ESCALATE", "/", doubt(json!({"recipient": "reader"}))).await;
    confirm(&stage, "reader", &friendly.body()["escalation_id"], "accepted").await.ok();
    assert_eq!(work(&stage, "writer").await.gist(), "409 task-rejected");

    for (context, status, then) in
        [("half", "rejected", "409 task-rejected"), ("a tenth", "accepted", "200")]
    {
        let later = raise(&stage, context).await;
        assert_eq!(work(&stage, "writer").await.gist(), "409 task-paused");
        confirm(&stage, "operator", &later, status).await.ok();
        assert_eq!(work(&stage, "writer").await.gist(), then);
    }
}

#[tokio::test]
async fn nobody_but_an_operator_approves_its_own_work() {
    let Some(stage) = crate::python::trials("") else { return };
    for (caller, gist) in [("writer", "403 self-approval"), ("operator", "202")] {
        for recipient in [caller.to_owned(), stage.id(caller).to_string()] {
            assert_eq!(
                stage
                    .call(caller, "ESCALATE", "/", doubt(json!({"recipient": recipient})))
                    .await
                    .gist(),
                gist
            );
        }
    }
    for (recipient, is_refused) in [("py", true), ("reader", true), ("writer", false)] {
        let said = stage
            .call("reader", "SET", "/agents/py/attempt", json!({"value": {"ask": recipient}}))
            .await
            .ok();
        assert_eq!(
            said.to_string().contains("approves its own work"),
            is_refused,
            "{recipient}: {said}"
        );
    }
}

#[tokio::test]
async fn a_recipes_approver_is_neither_its_callers_choice_nor_its_caller() {
    let site = cast(Site::new(""));
    let asking = |input: Value| {
        crate::recipes::compose(
            &site,
            json!([{"name": "ask", "steps": [{"method": "ESCALATE", "input": input}]}]),
        )
    };
    let to = |recipient| json!({"reason": "scope_limit", "context": {}, "recipient": recipient});
    for input in [to("$input.value"), json!("$input.value")] {
        asking(input);
        assert_will_not_serve(&site, &["their own approver"]);
    }
    asking(to("writer"));
    let stage = Stage::on(site);
    assert_eq!(
        stage.call("writer", "SUBMIT", "/ask", json!({})).await.body()["cause"]["reason"],
        "self-approval"
    );
    assert_eq!(stage.call("reader", "SUBMIT", "/ask", json!({})).await.gist(), "202");
}
