//! What a run does after its host or its worker has been killed, and after its code has changed.

use serde_json::{Value, json};

use super::*;

#[tokio::test]
async fn after_a_kill_only_the_step_that_was_cut_off_runs_again() {
    let Some(mut desk) = Desk::open("") else { return };
    desk.model.hold("b");
    let acts = json!([
        ["append", "log", 1],
        ["notify", "reader"],
        ["draw"],
        ["plain_step", "a"],
        post(5),
        ["append", "log", 2],
        ["step", "b"],
        ["append", "log", 3],
        post(7),
    ]);
    let request = script(acts).header("Idempotency-Key", "k");
    let client = desk.client("writer");
    let first = request.clone();
    tokio::spawn(async move { client.send(&first).await.ok() });
    desk.reached("b", 1).await;
    desk = desk.restart();
    desk.reached("b", 2).await;
    desk.kill_workers();
    desk.reached("b", 3).await;
    desk.model.release("b");

    let result = desk.send("writer", &request).await.ok();
    assert_eq!(desk.times_asked(["a", "b"]), [1, 3]);
    assert_eq!([&result[3], &result[4], &result[6]], [desk.answer_to("a"), 5, desk.answer_to("b")]);
    assert_eq!(result[2][0], result[2][1], "a replay draws what the first pass drew");
    let keys = Vec::from_iter(desk.model.asked("b").into_iter().map(|asked| asked.key));
    assert!(keys.iter().all(|key| *key == keys[0]) && keys[0] != desk.model.asked("a")[0].key);
    assert_eq!((desk.balance().await, desk.state("log").await), (json!(12), json!([1, 2, 3])));
    assert_eq!(desk.inbox("reader").await.len(), 1);
    assert_eq!(desk.verify(&["--whole"])["verdict"], "intact");
}

#[tokio::test]
async fn a_step_that_may_run_at_most_once_is_not_run_again() {
    let Some(desk) = Desk::open("") else { return };
    desk.model.hold("pay");
    let id = desk.start(json!([["try", [["step", "pay", {"at_most_once": true}]]]])).await;
    desk.reached("pay", 1).await;
    let desk = desk.restart();
    assert_says(&desk.result(&id).await[0], &["OutcomeUnknown", "pay"]);
    assert_eq!(desk.times_asked(["pay"]), [1]);
}

#[tokio::test]
async fn a_steps_exception_is_stored_and_raised_again_with_its_class() {
    let Some(desk) = Desk::open("") else { return };
    let failing = json!(["try", [["step_of", "print", [["ask", "print"], ["raise"]]]]]);
    let id = desk.start(json!([failing, ["signal", "go"]])).await;
    desk.run_when(&id, "waiting").await;
    let desk = desk.restart();
    desk.signal(&id, "go", json!(1)).await.ok();
    assert_eq!(desk.result(&id).await, json!(["OutOfInk: no ink", 1]));
    assert_eq!(desk.times_asked(["print"]), [1]);
}

#[tokio::test]
async fn steps_side_by_side_replay_in_the_order_in_which_they_ended() {
    let Some(desk) = Desk::open("") else { return };
    let order = ["c", "a", "d", "b"];
    order.iter().for_each(|name| desk.model.hold(name));
    let id = desk.start(json!([["race", "a", "b", "c", "d"], ["signal", "go"]])).await;
    desk.reached("d", 1).await;
    for name in order {
        desk.model.release(name);
        desk.reached(&format!("after-{name}"), 1).await;
    }
    desk.run_when(&id, "waiting").await;
    let desk = desk.restart();
    desk.signal(&id, "go", Value::Null).await.ok();
    assert_eq!(desk.result(&id).await[0], json!(order));
    assert_eq!(desk.model.count(), 8);
}

#[tokio::test]
async fn code_that_no_longer_matches_the_journal_blocks_the_run_until_it_is_mended() {
    let Some(mut desk) = Desk::open("") else { return };
    let acts = json!([["get", "x"], ["step", "plan"], post(5), ["signal", "go"]]);
    let step = "return await cx.step(name, ask, cx, name, **options or {})";
    let mut ids = Vec::new();
    for _ in 0..5 {
        ids.push(desk.start(acts.clone()).await);
        desk.run_when(ids.last().unwrap(), "waiting").await;
    }
    for (id, (old, new, words)) in ids.iter().zip([
        (step, "return await cx.step('draft', ask, cx, name)", &["plan", "draft"][..]),
        (step, "return await cx.sleep(1)", &["plan", "sleep"]),
        (
            "cx.acall(method, path, input)",
            "cx.acall(method, path, {'amount': 6})",
            &["other input"],
        ),
        ("return cx.state.get(key)", "return cx.state.get('y')", &["reads", "y"]),
        ("return await perform(cx, cx.input[\"value\"])", "return []", &["plan", "returned"]),
    ]) {
        assert!(SCRIPTS.contains(old));
        desk.site.write("handlers/scripts.py", SCRIPTS.replace(old, new));
        desk = desk.restart();
        desk.signal(id, "go", json!(1)).await.ok();
        assert_says(&desk.run_when(id, "blocked").await["blocked_reason"], words);
    }
    desk.site.write("handlers/scripts.py", SCRIPTS);
    desk.reload().await;
    assert_eq!(desk.resume("writer", &ids[0]).await.raw().status, 403);
    desk.cancel("writer", &ids[0]).await.ok();
    desk.run_when(&ids[0], "cancelled").await;
    for id in &ids[1..] {
        desk.resume("operator", id).await.ok();
        assert_eq!(desk.result(id).await[3], 1);
    }
    assert_eq!(desk.resume("operator", &ids[1]).await.gist(), "409 run-ended");
    assert_eq!((desk.model.count(), desk.balance().await), (5, json!(25)));
}

#[tokio::test]
async fn a_run_that_keeps_killing_its_worker_is_blocked_and_its_neighbour_is_not() {
    let Some(desk) = Desk::open("") else { return };
    desk.model.hold("calm");
    let calm = desk.start_at("reading", json!([["step", "calm"]])).await;
    desk.reached("calm", 1).await;
    let poison = desk.site.path(".scratch/python/home/poison");
    std::fs::write(&poison, "").unwrap();
    let id = desk.start(json!([["step", "a"], ["exit_if", "poison"]])).await;
    assert_says(
        &desk.run_when(&id, "blocked").await["blocked_reason"],
        &["three crashes", "worker"],
    );
    desk.model.release("calm");
    desk.result(&calm).await;
    std::fs::remove_file(poison).unwrap();
    desk.resume("operator", &id).await.ok();
    assert_eq!(desk.result(&id).await[0], desk.answer_to("a"));
    assert_eq!(desk.times_asked(["a"]), [1]);
}

#[tokio::test]
async fn a_run_that_is_under_way_in_three_crashes_of_the_host_is_blocked() {
    let Some(mut desk) = Desk::open("") else { return };
    desk.model.hold("a");
    let id = desk.start(json!([["step", "a"]])).await;
    for times in 1..=3 {
        desk.reached("a", times).await;
        desk = desk.restart();
    }
    assert_says(&desk.run_when(&id, "blocked").await["blocked_reason"], &["three crashes", "host"]);
    desk.model.release("a");
    desk.resume("operator", &id).await.ok();
    desk.result(&id).await;
}

#[tokio::test]
async fn a_stop_waits_for_the_step_in_hand_so_that_it_is_not_paid_for_twice() {
    let Some(mut desk) = Desk::open("") else { return };
    desk.model.hold("a");
    let id = desk.start(json!([["step", "a"], ["step", "b"]])).await;
    desk.reached("a", 1).await;
    desk.terminate();
    until(async || std::net::TcpStream::connect(&desk.host.address).is_err()).await;
    desk.model.release("a");
    assert!(desk.stage.host.process.wait().unwrap().success());
    assert_eq!(desk.times_asked(["a", "b"]), [1, 0]);
    let desk = desk.restart();
    desk.result(&id).await;
    assert_eq!(desk.times_asked(["a", "b"]), [1, 1]);
}
