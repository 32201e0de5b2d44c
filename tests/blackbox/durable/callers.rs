//! What a caller does with a run: detach, look, follow and cancel, by the client and by commands.

use serde_json::{Value, json};

use super::*;
use crate::recipes::{compose, has_note, set};

#[tokio::test]
async fn a_slow_run_is_answered_with_202_and_goes_on() {
    let Some(desk) = Desk::open("[limits]\nhandler_seconds = 3") else { return };
    desk.model.hold("a");
    let id = desk.play(json!([["step", "a"]])).await.run_id().unwrap();
    desk.model.release("a");
    let run = desk.client("writer").wait_for_run(&uri("/"), &id).await.unwrap();
    assert_eq!(run.result, json!([1]));
    let other = desk.client("reader").run(&uri("/"), &id).await;
    assert!(other.is_err(), "{other:?}");
}

#[tokio::test]
async fn a_follower_goes_on_from_its_last_chunk_and_is_told_to_drop_a_repeated_steps() {
    let Some(Desk { stage, model }) = Desk::open("") else { return };
    model.hold("b");
    let saying = |text| json!(["step_of", text, [["stream", text], ["ask", text]]]);
    let request = script(json!([["stream", "hello"], saying("a"), saying("b")])).detach();
    let id = stage.send("writer", &request).await.run_id().unwrap();
    let (sender, mut chunks) = tokio::sync::mpsc::unbounded_channel();
    let client = stage.client("writer");
    let followed = id.clone();
    let follower = tokio::spawn(async move {
        let note = |number, chunk| sender.send((number, chunk)).unwrap();
        client.follow_run(&uri("/"), &followed, 1, note).await.unwrap()
    });
    assert_eq!(soon(chunks.recv()).await, Some((2, json!("a"))));
    assert_eq!(soon(chunks.recv()).await, Some((3, json!("b"))));
    let _stage = stage.restart_in_place();
    model.release("b");
    let discard = json!({"agtp/discard": {"step": 2, "chunks": [3]}});
    assert_eq!(soon(chunks.recv()).await, Some((4, discard)));
    assert_eq!(soon(chunks.recv()).await, Some((5, json!("b"))));
    assert_eq!(soon(follower).await.unwrap().status.to_string(), "completed");
}

#[tokio::test]
async fn a_cancel_reaches_the_step_in_hand_and_the_called_runs_and_both_clean_up() {
    let Some(desk) = Desk::open("") else { return };
    desk.model.hold("slow");
    let inner = json!({"value": [["try", [["step", "slow"]], [post(1)]]]});
    let calling = json!(["call", "SUBMIT", "/agents/desk2/scripts", inner]);
    let id = desk.start(json!([["try", [calling], [["step", "tidy"]]], post(100)])).await;
    let queued = desk.start(json!([["step", "never"]])).await;
    desk.reached("slow", 1).await;
    assert_eq!(desk.cancel("reader", &id).await.gist(), "403 not-your-run");
    desk.cancel("operator", &queued).await.ok();
    desk.run_when(&queued, "cancelled").await;
    desk.cancel("writer", &id).await.ok();
    assert_eq!(desk.run_when(&id, "cancelled").await["failure"]["reason"], "run-cancelled");
    until(async || desk.balance().await == 1).await;
    assert_eq!(desk.times_asked(["tidy", "never"]), [1, 0]);
    desk.cancel("writer", &id).await.ok();
}

#[tokio::test]
async fn cancelling_a_run_takes_back_its_approval() {
    let Some(desk) = Desk::open("") else { return };
    let id = desk.play(json!([["try", [["approval"]], [post(1)]]])).await.run_id().unwrap();
    let desk = desk.restart();
    desk.cancel("writer", &id).await.ok();
    desk.run_when(&id, "cancelled").await;
    let pending = desk.call("operator", "QUERY", "/escalations", Value::Null).await.ok();
    assert_eq!((&pending["escalations"], desk.balance().await), (&json!([]), json!(1)));
}

#[tokio::test]
async fn a_recipe_can_be_detached_signalled_and_cancelled() {
    let site = cast(Site::new(""));
    let wait = json!({"method": "AWAIT", "path": "/signals/go"});
    compose(&site, json!([{"name": "trip", "steps": [set("a", json!(1)), wait]}]));
    let mut stage = Stage::on(site);
    let trip = call("SUBMIT", "/trip", json!({}));

    let id = stage.send("writer", &trip.clone().detach()).await.run_id().unwrap();
    stage.run_when(&id, "waiting").await;
    assert!(has_note(&stage, "a").await);
    stage.cancel("writer", &id).await.ok();
    stage.run_when(&id, "cancelled").await;
    assert!(!has_note(&stage, "a").await);

    let id = stage.send("writer", &trip).await.run_id().unwrap();
    stage = stage.restart();
    stage.signal(&id, "go", json!("now")).await.ok();
    let run = stage.client("writer").wait_for_run(&uri("/"), &id).await.unwrap();
    assert_eq!(run.result, json!({"content": "now"}));
    assert_eq!(each(&stage.run(&id).await["steps"], "status"), json!(["completed", "completed"]));
}

#[tokio::test]
async fn the_commands_start_list_show_signal_follow_and_cancel() {
    let Some(desk) = Desk::open("") else { return };
    let command = |words: &[&str]| desk.site.command(&[words, &["--dir", "DIR"]].concat());
    let text = |words: &[&str]| Ran::of(&mut command(words));
    let json = |words: &[&str]| Ran::of(command(words).arg("--json")).json();
    let input =
        json!({"value": [["stream", "one"], ["step", "plan"], ["signal", "go"]]}).to_string();
    let submit = ["call", "SUBMIT", "/agents/desk/scripts", "-d", &input];
    let [first, second] = [(); 2].map(|()| {
        json(&[&submit[..], &["--detach"]].concat())["body"]["run_id"].as_str().unwrap().to_owned()
    });
    desk.run_when(&second, "waiting").await;
    let listed = |flags: &[&str]| each(&json(&[&["run", "list"], flags].concat()), "run_id");
    assert_eq!(listed(&["--status", "waiting", "--agent", "desk"]), json!([second, first]));
    assert_eq!(
        [listed(&["--status", "failed"]), listed(&["--agent", "desk2"])],
        [json!([]), json!([])]
    );
    assert_says(&json!(text(&["run", "show", &first]).stdout), &["waits for", "signal go", "plan"]);

    let unquoted = text(&["run", "signal", &first, "go", "-d", "yes"]);
    assert!(unquoted.code == Some(2) && unquoted.stderr.contains("quotes"), "{unquoted:?}");
    json(&["run", "signal", &first, "go", "-d", "\"yes\""]);
    let followed = text(&["run", "follow", &first]);
    assert!(followed.code == Some(0) && followed.stdout.starts_with("\"one\"\n"), "{followed:?}");
    assert!(followed.stdout.contains("\"yes\""));
    json(&["run", "cancel", &second]);
    assert_eq!(text(&["run", "follow", &second]).code, Some(1));

    let input = json!({"value": [["signal", "go"]]}).to_string();
    let mut waiting =
        command(&["call", "SUBMIT", "/agents/desk/scripts", "-d", &input, "--wait", "--json"]);
    let waiting = std::thread::spawn(move || Ran::of(&mut waiting).json());
    until(async || listed(&["--status", "waiting"]) != json!([])).await;
    json(&[
        "run",
        "signal",
        listed(&["--status", "waiting"])[0].as_str().unwrap(),
        "go",
        "-d",
        "7",
    ]);
    assert_eq!(waiting.join().unwrap()["body"], json!([7]));
}

#[tokio::test]
async fn a_cancel_waits_for_a_call_that_is_taking_effect() {
    let Some(desk) = Desk::open("") else { return };
    desk.model.hold("pay");
    let paying = json!(["call", "SUBMIT", "/agents/desk2/turns", {"value": [["ask", "pay"]]}]);
    let id = desk.start(json!([paying, ["step", "next"]])).await;
    desk.reached("pay", 1).await;
    desk.cancel("writer", &id).await.ok();
    desk.model.release("pay");
    let run = desk.run_when(&id, "cancelled").await;
    assert_eq!(each(&run["steps"], "status"), json!(["completed", "cancelled"]));
    assert_eq!(desk.times_asked(["next"]), [0]);
}

#[tokio::test]
async fn a_recipes_durable_step_keeps_its_timeout_and_its_durable_undo_cannot_be_stopped() {
    let playing = |acts: Value| json!({"method": "SUBMIT", "path": "/agents/desk/scripts", "input": {"value": acts}});
    let undo = playing(json!([["step", "undo"], ["put", "undone", true]]));
    let steps = [
        with(playing(json!([])), json!({"undo": undo})),
        with(playing(json!([["step", "slow"]])), json!({"timeout_seconds": 1})),
    ];
    let Some(desk) =
        Desk::with("", |site| compose(site, json!([{"name": "trip", "steps": steps}])))
    else {
        return;
    };
    ["slow", "undo"].iter().for_each(|name| desk.model.hold(name));
    let id =
        desk.send("writer", &call("SUBMIT", "/trip", json!({})).detach()).await.run_id().unwrap();
    desk.reached("undo", 1).await;
    desk.cancel("writer", &id).await.ok();
    desk.call("registrar", "DEACTIVATE", "/agents/writer", Value::Null).await.ok();
    desk.model.release("undo");
    assert_eq!(desk.run_when(&id, "cancelled").await["failure"]["undone"], json!([1]));
    assert_eq!(
        desk.send("reader", &script_at("looks", json!([["get", "undone"]]))).await.ok()[0],
        true
    );
}
