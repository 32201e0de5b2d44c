//! Python handlers, in real workers.

use std::{path::Path, time::Duration};

use agtp_client::Reply;
use serde_json::{Value, json};

use crate::harness::*;

const MEETING: &str = ".scratch/python/home/meeting";

/// A host whose agents `py` and `py2` have the functions of `handlers/trials.py`.
pub(crate) fn trials(config: &str) -> Option<Stage> {
    has("python3", "-V").then(|| {
        let site = cast(Site::new(config));
        site.write("handlers/trials.py", include_str!("handlers/trials.py"));
        for function in [
            "keep",
            "recall",
            "misbehave",
            "meet",
            "chorus",
            "descend",
            "plunge",
            "attempt",
            "shelve",
            "schedule",
            "tick",
            "pour",
        ] {
            let method = if ["recall", "meet", "chorus", "descend"].contains(&function) {
                "QUERY"
            } else {
                "SET"
            };
            let path =
                if function == "schedule" { "/alarms".to_owned() } else { format!("/{function}") };
            let seconds = if function == "misbehave" { 4 } else { 60 };
            let changes =
                json!({"kind": "trials", "errors": ["not_today"], "timeout_seconds": seconds});
            site.write(
                &format!("endpoints/{function}.json"),
                endpoint(method, &path, &format!("trials.{function}"), changes),
            );
        }
        site.agent("py", &["--kind", "trials", "--scope", "knowledge:write"]);
        site.agent("py2", &["--kind", "trials"]);
        site.write("agents/py.host.toml", "kind = 'trials'\n[settings]\ncolour = 'vert'");
        Stage::on(site)
    })
}

async fn ask(stage: &Stage, method: &str, function: &str, value: Value) -> Reply {
    stage.call("reader", method, &format!("/agents/py/{function}"), json!({"value": value})).await
}

pub(crate) async fn recall(stage: &Stage) -> Value {
    ask(stage, "QUERY", "recall", Value::Null).await.ok()
}

#[tokio::test]
async fn values_come_back_unchanged_through_python_rust_the_store_and_a_restart() {
    let Some(stage) = trials("") else { return };
    let value =
        json!([9_007_199_254_740_993_u64, 117.633_311_394_000_17, "Zoë 株式会社 🌲", 1.0, null]);
    ask(&stage, "SET", "keep", value.clone()).await.ok();
    let stage = stage.restart();
    assert_eq!(recall(&stage).await["own"], value);
    let note = stage.call("reader", "FETCH", NOTE, Value::Null).await;
    assert_eq!(
        note.response().body,
        r#"{"value":[9007199254740993,117.63331139400017,"Zoë 株式会社 🌲",1.0,null]}"#
    );
    assert_eq!(
        ask(&stage, "SET", "shelve", Value::Null).await.ok(),
        (0..600).filter(|&number| number != 7).collect::<Value>()
    );
}

#[tokio::test]
async fn whatever_a_handler_does_costs_one_request_and_shows_in_the_log() {
    let Some(stage) = trials("") else { return };
    // Under way all along, in another worker.
    let (client, meet) =
        (stage.client("reader"), call("QUERY", "/agents/py/meet", json!({"value": 2})));
    let bystander = tokio::spawn(async move { client.send(&meet).await.unwrap().ok() });
    until(async || stage.site.path(MEETING).exists()).await;
    for (deed, expected, logged) in [
        ("print", "200", "raw bytes"),
        ("raise", "500 internal-error", "raise ValueError(\"an inner detail\")"),
        ("refuse", "422 not_today", ""),
        ("undeclared", "500 internal-error", "not among its endpoint's errors"),
        ("sys.exit", "500 internal-error", "SystemExit"),
        ("os._exit", "500 internal-error", "exit status: 3"),
        ("fork", "500 internal-error", "exit status: 4"),
        ("abandon", "500 internal-error", "the task was cancelled"),
        ("hang", "408 deadline-exceeded", "in misbehave\n"),
        ("nan", "500 internal-error", "not JSON compliant"),
        ("huge", "500 internal-error", "does not fit"),
        ("cycle", "409 call-cycle", ""),
    ] {
        let earlier = stage.site.log().len();
        let reply = ask(&stage, "SET", "misbehave", deed.into()).await;
        assert_eq!(
            (reply.gist().as_str(), reply.body().to_string().contains("inner detail")),
            (expected, false),
            "{deed}"
        );
        until(async || stage.site.log()[earlier..].contains(logged)).await;
        assert_eq!(recall(&stage).await["count"], 1, "{deed}");
    }
    assert!(!stage.site.log().contains('\u{1b}'));
    stage.site.write(&format!("{MEETING}/last"), "");
    assert_eq!(soon(bystander).await.unwrap(), "met");
}

#[tokio::test]
async fn requests_run_side_by_side_and_so_do_one_handlers_calls() {
    let Some(stage) = trials("") else { return };
    let meetings =
        futures_util::future::join_all((0..8).map(|_| ask(&stage, "QUERY", "meet", 8.into())));
    assert!(soon(meetings).await.iter().all(|reply| reply.ok() == "met"));
    let gathered = ask(&stage, "QUERY", "chorus", Value::Null).await;
    let texts: Vec<_> = (0..20).map(|number| number.to_string()).collect();
    assert_eq!(
        gathered.ok(),
        json!([texts, 455, "scope-exceeded", stage.id("reader"), {"colour": "vert"}])
    );
    assert_eq!(gathered.record().prior_actions.len(), 21);
}

#[tokio::test]
async fn one_agent_cannot_take_every_worker_nor_a_call_wait_for_its_callers() {
    let Some(stage) = trials("[limits]\npython_workers = 2") else { return };
    let stalled =
        futures_util::future::join_all((0..3).map(|_| ask(&stage, "QUERY", "meet", 99.into())));
    tokio::select! {
        _ = stalled => panic!("nobody else came to the meeting"),
        () = async {
            until(async || stage.site.path(MEETING).exists()).await;
            stage.call("reader", "QUERY", "/agents/py2/recall", Value::Null).await.ok();
            stage.site.agent("py3", &["--kind", "trials"]);
            // This takes the last seat, and then needs one more.
            assert_eq!(stage.call("reader", "QUERY", "/agents/py3/descend", Value::Null).await.ok(), 0);
        } => {}
    }
}

#[tokio::test]
async fn more_chains_of_calls_than_there_are_workers_all_end() {
    let Some(stage) = trials("[limits]\npython_workers = 2") else { return };
    let names: Vec<_> = (0..8).map(|number| format!("diver-{number}")).collect();
    names.iter().for_each(|name| drop(stage.site.agent(name, &["--kind", "trials"])));
    let dive = async |name| {
        stage
            .call(
                "reader",
                "SET",
                &format!("/agents/{name}/plunge"),
                json!({"value": ["py", "py2"]}),
            )
            .await
            .ok()
    };
    assert_eq!(soon(futures_util::future::join_all(names.iter().map(dive))).await, [2; 8]);
}

#[tokio::test]
async fn with_every_worker_stalled_a_request_is_turned_away_to_try_again() {
    let Some(stage) = trials("[limits]\npython_workers = 1") else { return };
    tokio::select! {
        _ = ask(&stage, "QUERY", "meet", 99.into()) => panic!("nobody else came to the meeting"),
        () = async {
            until(async || stage.site.path(MEETING).exists()).await;
            let request = call("SET", "/agents/py2/misbehave", json!({"value": 0})).to_request(&stage.credentials("reader")).unwrap();
            let refused = stage.connect("reader").await.exchange(&request).await.unwrap();
            assert_eq!((refused.gist().as_str(), &refused.body()["retryable"]), ("503 worker-unavailable", &json!(true)));
        } => {}
    }
}

#[tokio::test]
async fn what_cannot_work_is_refused_at_once_and_the_handler_can_catch_it() {
    let Some(stage) = trials("") else { return };
    let guarded = json!({"kind": "trials", "required_scopes": ["vault:open"]});
    stage.site.write("endpoints/vault.json", endpoint("SET", "/vault", "trials.tick", guarded));
    let stage = stage.restart();
    let worker = recall(&stage).await["pid"].take();
    for (deed, words) in [
        ("huge", "does not fit"),
        ("twice", "appears twice"),
        ("full", "MiB"),
        ("bad reminder", "colour"),
        ("forbidden reminder", "needs vault:open"),
        ("register", "403 not-on-behalf"),
    ] {
        let said = ask(&stage, "SET", "attempt", deed.into()).await.ok();
        assert!(said["error"].as_str().unwrap().contains(words), "{said}");
        assert_eq!(said["worker"], worker, "{deed}");
    }
}

#[tokio::test]
async fn a_value_is_encoded_once() {
    let Some(stage) = trials("") else { return };
    assert_eq!(ask(&stage, "SET", "attempt", "once".into()).await.ok(), json!([1, 2, 3]));
}

#[tokio::test]
async fn a_reminder_outlives_a_kill_and_workers_do_not() {
    let Some(stage) = trials("") else { return };
    ask(&stage, "SET", "alarms", 0.1.into()).await.ok();
    until(async || recall(&stage).await["own"].is_array()).await;
    let worker = Path::new("/proc").join(recall(&stage).await["pid"].to_string()).join("cwd");
    assert!(worker.exists());

    let Stage { host, site } = stage;
    drop(host);
    until(async || !worker.exists()).await;
    let reminders = site.run(&["agent", "show", "py", "--dir", "DIR"]).json()["reminders"].take();
    assert_eq!(
        [&reminders[0]["name"], &reminders[1]["every_seconds"]],
        [&json!("never"), &json!(0.1)]
    );
    let due: agtp_model::Timestamp = reminders[1]["due"].as_str().unwrap().parse().unwrap();
    until(async || agtp_model::Timestamp::now() > due.plus(Duration::from_secs(1))).await;

    let stage = Stage::on(site);
    let missed_many = |ticks: &Value| {
        ticks
            .as_array()
            .unwrap()
            .iter()
            .any(|tick| tick[0] == "tick" && tick[1].as_u64() >= Some(10))
    };
    until(async || missed_many(&recall(&stage).await["own"])).await;
}

#[tokio::test]
async fn one_modules_version_holds_for_all_that_serve_the_agent() {
    let Some(stage) = trials("") else { return };
    ask(&stage, "SET", "keep", 2.into()).await.ok();
    let newer = "import trials\nfrom . import trials as same\nassert trials is same\nSTATE_VERSION = 2\n\
        def migrate(cx, old):\n    cx.state.put('kept', [old, cx.state.get('kept')])\nborrowed = trials.recall\n";
    stage.site.write("handlers/newer.py", newer);
    let declared = endpoint("QUERY", "/borrowed", "newer.borrowed", json!({"kind": "trials"}));
    stage.site.write("endpoints/newer.json", declared);
    let stage = stage.restart();
    assert_eq!(ask(&stage, "QUERY", "borrowed", Value::Null).await.ok()["own"], json!([1, 2]));
    for _ in 0..2 {
        assert_eq!(recall(&stage).await["own"], json!([1, 2]));
        ask(&stage, "SET", "misbehave", Value::Null).await.ok();
    }

    std::fs::remove_file(stage.site.path("endpoints/newer.json")).unwrap();
    let stage = stage.restart();
    assert_eq!(ask(&stage, "SET", "keep", 3.into()).await.gist(), "500 internal-error");
    until(async || stage.site.log().contains("newer")).await;
}

#[test]
fn a_virtualenv_serves_and_a_fault_at_the_start_is_named() {
    if !has("python3", "-V") {
        return;
    }
    let site = Site::new("[python]\ninterpreter = 'venv/bin/python'");
    let bind =
        |function| site.write("endpoints/e.json", endpoint("QUERY", "/place", function, json!({})));
    // Named like a standard module, and saved by Windows.
    site.write(
        "handlers/json.py",
        "\u{feff}import sys\r\ndef place(cx):\r\n    return sys.prefix\r\n",
    );
    bind("place");
    assert_will_not_serve(&site, &["cannot run", "venv/bin/python", "[python] interpreter"]);
    let venv = std::process::Command::new("python3")
        .args(["-m", "venv", "--without-pip"])
        .arg(site.path("venv"))
        .status();
    assert!(venv.unwrap().success());
    let host = site.serve();
    assert_eq!(
        site.run(&["call", "QUERY", "/place", "--dir", "DIR"]).json()["body"],
        json!(site.path("venv"))
    );
    drop(host);

    for (function, words) in
        [("json.plaice", "no function plaice"), ("os.getcwd", "no handlers/os.py")]
    {
        bind(function);
        assert_will_not_serve(&site, &["e.json", words]);
    }
    bind("json.place");
    site.write("handlers/json.py", "def place(cx:\n");
    assert_will_not_serve(&site, &["handlers/json.py", "SyntaxError"]);
}

#[tokio::test]
async fn toml_dates_in_settings_reach_a_handler_as_rfc_3339_text() {
    if !has("python3", "-V") {
        return;
    }
    let settings = "
        offset = 1979-05-27 07:32:00.5-07:00
        utc = 1979-05-27t07:32z
        local = 1979-05-27T07:32:00
        deep = { list = [1979-05-27, { time = 07:32:00 }, 07:32] }";
    let expected = json!({
        "offset": "1979-05-27T07:32:00.5-07:00",
        "utc": "1979-05-27T07:32:00Z",
        "local": "1979-05-27T07:32:00",
        "deep": {"list": ["1979-05-27", {"time": "07:32:00"}, "07:32:00"]},
    });
    let template = "[templates.dated]\nkind = 'dated'\nquota = 1\n[templates.dated.settings]";
    let site = Site::new(&format!("{template}{settings}"));
    site.write("handlers/dated.py", "def show(cx):\n    return dict(cx.settings)\n");
    let show = endpoint("QUERY", "/settings", "dated.show", json!({"kind": "dated"}));
    site.write("endpoints/show.json", show);
    site.agent("filed", &["--kind", "dated"]);
    site.write("agents/filed.host.toml", format!("kind = 'dated'\n[settings]{settings}"));
    let stage = Stage::on(site);
    let key = agtp_model::SecretKey::generate().public_key();
    let applicant = json!({"template": "dated", "name": "made", "public_key": key});
    stage.call("operator", "REGISTER", "/agents", applicant).await.ok();
    for name in ["made", "filed"] {
        let path = format!("/agents/{name}/settings");
        assert_eq!(
            stage.call("operator", "QUERY", &path, Value::Null).await.ok(),
            expected,
            "{name}"
        );
    }
}

#[tokio::test]
async fn reloads_add_no_workers_while_old_turns_run() {
    let Some(stage) = trials("[limits]\npython_workers = 4") else { return };
    let pid = stage.host.process.id();
    let workers = || {
        let threads = std::fs::read_dir(format!("/proc/{pid}/task")).unwrap();
        let children = threads.map(|thread| thread.unwrap().path().join("children"));
        let lists = children.map(|file| std::fs::read_to_string(file).unwrap_or_default());
        lists.collect::<String>().split_whitespace().count()
    };
    // None of these ends until 8 workers have met, which the limit never allows.
    let mut held = Vec::new();
    for _ in 0..5 {
        for agent in ["py", "py", "py2"] {
            let client = stage.client("operator");
            let meet = call("QUERY", &format!("/agents/{agent}/meet"), json!({"value": 8}));
            held.push(tokio::spawn(async move { client.send(&meet).await }));
        }
        let met = || std::fs::read_dir(stage.site.path(MEETING)).map_or(0, Iterator::count);
        until(async || met() >= 3).await;
        assert!(stage.reload().await.contains("INFO reloaded"));
        // One function gets three of the four, and the newest setup keeps one idle.
        until(async || workers() <= 4).await;
        stage.call("operator", "QUERY", "/agents/py2/recall", Value::Null).await.ok();
    }
    assert!(held.iter().all(|turn| !turn.is_finished()));
}
