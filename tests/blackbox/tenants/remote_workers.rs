//! A tenant's handlers on other machines.

use agtp_client::{Client, Credentials};
use agtp_model::SecretKey;
use futures_util::future::join_all;
use rustix::process::{Pid, Signal, kill_process};
use serde_json::{Value, json};

use super::*;
use crate::support::{RemoteWorker, children};

/// The process that has started the worker of a plain handler, and that of an `async` one.
fn places(team: &Team) -> [Value; 2] {
    ["parent", "shared-parent"].map(|path| {
        let (status, body) = team.call("LOCATE", &format!("/agents/acme-app/{path}"), json!({}));
        assert_eq!(status, 200, "{body} {}", logs(team));
        body
    })
}

fn statuses(team: &Team) -> Value {
    each(&team.run(&["worker", "list"]).json()["machines"], "status")
}

/// Begins a turn at each path, and returns their statuses. They end only after `meanwhile` has.
async fn hold_turns(stage: &Stage, paths: &[&str], meanwhile: impl AsyncFnOnce()) -> Vec<String> {
    let gate = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
    let input = json!({"port": gate.local_addr().unwrap().port()});
    let turns = join_all(paths.iter().map(async |path| {
        stage
            .call("operator", "QUERY", &format!("/agents/acme-app/{path}"), input.clone())
            .await
            .gist()
    }));
    let hold = async {
        let _held = soon(join_all(paths.iter().map(async |_| gate.accept().await.unwrap()))).await;
        meanwhile().await;
    };
    tokio::join!(turns, hold).0
}

fn signal(worker: &RemoteWorker, signal: Signal) {
    kill_process(Pid::from_child(&worker.process), signal).unwrap();
}

#[tokio::test]
async fn handlers_move_to_a_remote_worker_and_back_and_no_request_fails() {
    let Some(stage) = empty_stage("[limits]\nconnections_per_agent = 2") else { return };
    let team = team(&stage, "acme", &[]);
    assert!(team.set_secret("TOKEN", "a-secret-value"));
    let host = stage.host.process.id();
    assert_eq!(places(&team), [host; 2]);

    let profile = RemoteWorker::add_key(&stage.site, "acme", "big");
    let mut worker = RemoteWorker::start(&stage.host.address, &profile, &[]);
    until(async || places(&team) == [worker.process.id(); 2]).await;
    until(async || children(host).is_empty()).await;
    let expected = json!({"version": "v1", "visits": 1, "token_length": 14});
    assert_eq!(visit(&team, "acme-app"), expected);
    let loot = json!({"paths": [profile, stage.site.path("keys/signing.key")], "processes": [worker.process.id()]});
    let found = team.call("SEARCH", "/agents/acme-app/loot", loot).1;
    assert_eq!(found.as_array().unwrap().len(), 1, "{found}");

    // A handler that overruns is shown and ended there.
    assert_eq!(team.call("CALCULATE", "/agents/acme-app/forever", json!({})).0, 408);
    until(async || logs(&team).contains("in spin")).await;
    assert!(!(logs(&team) + &worker.log()).contains("a-secret-value"));

    team.deploy(&app("v2")).json();
    until(async || places(&team) == [worker.process.id(); 2]).await;
    assert_eq!(visit(&team, "acme-app")["version"], "v2");

    let stage = stage.restart_in_place();
    until(async || places(&team) == [worker.process.id(); 2]).await;
    let leave = async || {
        signal(&worker, Signal::TERM);
        until(async || statuses(&team) == json!(["leaving"])).await;
    };
    assert_eq!(hold_turns(&stage, &["gates", "shared-gates"], leave).await, ["200"; 2]);
    assert_eq!(places(&team), [stage.host.process.id(); 2]);
    until(async || worker.process.try_wait().unwrap().is_some_and(|end| end.success())).await;
    assert!(logs(&team).contains("the remote worker big#1 at 127.0.0.1 has left"));
}

#[tokio::test]
async fn a_run_goes_on_elsewhere_when_its_worker_is_killed_or_frozen() {
    let Some(stage) = empty_stage("") else { return };
    let team = team(&stage, "acme", &[]);
    let profile = RemoteWorker::add_key(&stage.site, "acme", "fleet");
    let start = || RemoteWorker::start(&stage.host.address, &profile, &[]);
    let mut worker = start();
    for (round, loss) in [Signal::KILL, Signal::STOP].into_iter().enumerate() {
        until(async || places(&team) == [worker.process.id(); 2]).await;
        let begun = team.run(&["call", "SUBMIT", "/agents/acme-app/journeys", "--detach"]).json();
        let run = begun["body"]["run_id"].as_str().unwrap();
        until(async || logs(&team).matches("on the way").count() > 2 * round).await;
        let next = start();
        until(async || statuses(&team) == json!(["ready", "ready"])).await;
        signal(&worker, loss);
        let ended = run_with_status(&team, run, "completed").await;
        assert_eq!(ended["result"], json!([worker.process.id(), next.process.id()]));
        worker = next;
    }
    assert!(logs(&team).contains("was lost: it was silent"));

    // Turns that are lost together do not park their agent.
    let lose = async || {
        signal(&worker, Signal::KILL);
        until(async || statuses(&team) == json!([])).await;
    };
    assert_eq!(hold_turns(&stage, &["shared-gates"; 6], lose).await, ["500 internal-error"; 6]);
    assert_eq!(places(&team), [stage.host.process.id(); 2]);
}

#[tokio::test]
async fn a_worker_that_leaves_finishes_a_runs_steps_and_hands_it_on() {
    let Some(stage) = empty_stage("") else { return };
    let team = team(&stage, "acme", &[]);
    let profile = RemoteWorker::add_key(&stage.site, "acme", "big");
    let worker = RemoteWorker::start(&stage.host.address, &profile, &["--memory-mib", "128"]);
    until(async || places(&team) == [worker.process.id(); 2]).await;
    assert_eq!(team.call("RESERVE", "/agents/acme-app/memory", json!({"kib": 200 << 10})).0, 500);
    until(async || logs(&team).contains("may have 128 MiB")).await;

    let gate = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
    let input = json!({"port": gate.local_addr().unwrap().port()});
    let leave = async {
        let [first, _second] =
            [soon(gate.accept()).await.unwrap(), soon(gate.accept()).await.unwrap()];
        signal(&worker, Signal::TERM);
        until(async || statuses(&team) == json!(["leaving"])).await;
        // One branch goes on to its next step while the other still holds the worker.
        drop(first);
        let id = team.run(&["run", "list"]).json()[0]["run_id"].as_str().unwrap().to_owned();
        let steps = || team.run(&["run", "show", &id]).json()["steps"].as_array().unwrap().len();
        until(async || steps() >= 3).await;
    };
    let run = stage.call("operator", "SUBMIT", "/agents/acme-app/gates", input);
    let places = tokio::join!(run, leave).0.ok();
    assert_eq!(places, json!([worker.process.id(), worker.process.id(), stage.host.process.id()]));
}

#[tokio::test]
async fn a_workers_key_opens_one_tenant_and_nothing_else_until_it_is_withdrawn() {
    let Some(stage) = empty_stage("") else { return };
    let [acme, other] = ["acme", "other"].map(|name| team(&stage, name, &[]));
    assert_refused(acme.run(&["worker", "add", "mine"]), "only an administrator of the host");
    assert_refused(acme.run(&["worker"]), "is an agent's profile");
    let profile = RemoteWorker::add_key(&stage.site, "acme", "big");
    assert_refused(acme.run(&["logs", "--profile", profile.to_str().unwrap()]), "remote worker's");

    let file: Value = serde_json::from_slice(&std::fs::read(&profile).unwrap()).unwrap();
    let key = SecretKey::from_pem(file["private_key"].as_str().unwrap()).unwrap();
    let version = acme.run(&["versions"]).json()[0]["version"].as_str().unwrap().to_owned();
    let attachment = json!({"protocol": 1, "workers": 1});
    let ask = async |key: &SecretKey, method, path: &str, body: &Value| {
        let client = Client::builder().home(stage.host.address.parse().unwrap());
        let client = client.trust(file["ca"].as_str().unwrap());
        let client = client.credentials(Credentials::registrar(key.clone())).build().unwrap();
        client.send(&call(method, path, body.clone())).await.unwrap().gist()
    };
    let code = |tenant| format!("/hosting/tenants/{tenant}/versions/{version}");
    let workers = |tenant| format!("/hosting/tenants/{tenant}/workers");
    assert_eq!(ask(&key, "FETCH", &code("acme"), &json!({})).await, "200");
    for (key, tenant) in [(&key, "other"), (&key, "none"), (&SecretKey::generate(), "acme")] {
        assert_eq!(ask(key, "FETCH", &code(tenant), &json!({})).await, "403 worker-not-listed");
        assert_eq!(
            ask(key, "ATTACH", &workers(tenant), &attachment).await,
            "403 worker-not-listed"
        );
    }
    let guess = with(attachment.clone(), json!({"ticket": 1}));
    assert_eq!(ask(&key, "ATTACH", &workers("acme"), &guess).await, "410 ticket-not-found");
    for (method, path) in
        [("INSPECT", "/hosting/tenants/acme"), ("COUNT", "/agents/acme-app/visits")]
    {
        assert!(ask(&key, method, path, &json!({})).await.starts_with("401"), "{path}");
    }

    // One that cannot run the code is passed over.
    let mut broken =
        RemoteWorker::start(&stage.host.address, &profile, &["--python", "/no/python"]);
    until(async || !places(&acme).is_empty() && statuses(&acme) == json!(["failing"])).await;
    assert!(logs(&acme).contains("there is no program") && !logs(&other).contains("remote"));

    acme.run(&["worker", "remove", "big"]).json();
    until(async || broken.process.try_wait().unwrap().is_some_and(|end| !end.success())).await;
    assert!(broken.log().contains("this key is no worker's"), "{}", broken.log());
    assert_eq!(statuses(&acme), json!([]));
}
