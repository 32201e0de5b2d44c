//! Keys, views, versions and settings.

use agtp_host::{Context, Endpoint, Invalid, Kind, Outcome, StateError, TestHost};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::json;

use super::{Gate, Nothing, gist};

#[derive(Serialize, Deserialize, JsonSchema)]
struct Changes {
    changes: Vec<(String, Option<u32>)>,
}

type Pairs = Vec<(String, u32)>;
const CHANGE: Endpoint<Changes, Pairs> =
    Endpoint::new("CHANGE", "/keys", "Changes keys, and lists those under a/.");
const LIST: Endpoint<Nothing, Pairs> =
    Endpoint::new("LIST", "/keys", "Lists the keys under a/, after a wait.");

fn listed(cx: &Context) -> Outcome<Pairs> {
    Ok(cx.state().scan("a/").collect::<Result<_, _>>()?)
}

fn keys(gate: Gate) -> Result<Kind, Invalid> {
    let change = async |(): &mut (), Changes { changes }, cx: &Context| {
        for (key, value) in changes {
            value.map_or_else(|| cx.state().delete(&key), |value| cx.state().put(&key, &value))?;
        }
        listed(cx)
    };
    let list = async move |(): &(), _, cx: &Context| {
        assert_eq!(cx.state().put("a/0", &0), Err(StateError::ReadOnly));
        gate.pass().await;
        listed(cx)
    };
    Kind::named("keys").on(CHANGE, change).reading(LIST, list).build()
}

fn changes(changes: &[(&str, Option<u32>)]) -> Changes {
    Changes { changes: changes.iter().map(|(key, value)| (key.to_string(), *value)).collect() }
}

#[tokio::test]
async fn a_writer_sees_its_own_changes_and_a_reader_the_state_that_it_began_with() {
    let gate = Gate::new();
    let host = TestHost::builder().with(keys(gate.clone())).start();
    let caller = host.caller("operator");
    let before = changes(&[("a/2", Some(2)), ("a/4", Some(4)), ("a", Some(0)), ("b/1", Some(0))]);
    let before = caller.call("keys", CHANGE, before).await.unwrap().unwrap();
    assert_eq!(json!(before), json!([["a/2", 2], ["a/4", 4]]));

    let (first, second, ()) = tokio::join!(
        caller.call("keys", LIST, Nothing {}),
        caller.call("keys", LIST, Nothing {}),
        async {
            gate.reached(2).await;
            let after = caller
                .call("keys", CHANGE, changes(&[("a/1", Some(1)), ("a/2", None), ("a/4", Some(5))]))
                .await;
            assert_eq!(json!(after.unwrap().unwrap()), json!([["a/1", 1], ["a/4", 5]]));
            gate.open(2);
        }
    );
    assert_eq!([first, second], [Ok(Ok(before.clone())), Ok(Ok(before))]);
    assert_eq!(
        gist(caller.call("keys", CHANGE, changes(&[(&"k".repeat(1025), Some(1))])).await),
        "500 internal-error"
    );
}

const ADD: Endpoint<Nothing, String> = Endpoint::new("APPEND", "/marks", "Adds a mark.");
const READ: Endpoint<Nothing, String> = Endpoint::new("QUERY", "/marks", "Returns the marks.");

fn counting() -> Result<Kind, Invalid> {
    let add = async |count: &mut u32, _, _: &Context| {
        *count += 1;
        Ok(count.to_string())
    };
    Kind::named("marks").on(ADD, add).build()
}

fn scratching() -> Result<Kind, Invalid> {
    let add = async |marks: &mut String, _, _: &Context| {
        marks.push('|');
        Ok(marks.clone())
    };
    let read = async |marks: &String, _, cx: &Context| {
        Ok(format!("{marks} from {:?}", cx.state().get::<u32>("from")?))
    };
    let migrate = |old: agtp_host::OldState<'_>| {
        old.keys().put("from", &old.version())?;
        Ok("|".repeat(old.typed::<usize>()?))
    };
    Kind::named("marks").on(ADD, add).reading(READ, read).version(2, migrate).build()
}

#[tokio::test]
async fn old_state_is_migrated_and_newer_state_is_left_alone() {
    let host = TestHost::builder().with(counting()).agent("fresh", "marks").start();
    let call = async |agent, endpoint| {
        host.caller("operator").call(agent, endpoint, Nothing {}).await.map(Result::unwrap)
    };
    call("marks", ADD).await.unwrap();
    call("marks", ADD).await.unwrap();

    host.upgrade(scratching()).await;
    assert_eq!(call("marks", READ).await.unwrap(), "|| from Some(1)");
    assert_eq!(call("marks", ADD).await.unwrap(), "|||");
    assert_eq!(
        [call("fresh", ADD).await.unwrap(), call("fresh", READ).await.unwrap()],
        ["|", "| from None"]
    );

    host.upgrade(counting()).await;
    assert_eq!(gist(call("marks", ADD).await), "500 internal-error");
    host.upgrade(scratching()).await;
    assert_eq!(call("marks", READ).await.unwrap(), "||| from Some(1)");
}

#[tokio::test]
async fn a_kinds_migration_runs_before_a_function_that_a_file_mounts_on_it() {
    let folder = tempfile::tempdir().unwrap();
    let declared = crate::harness::endpoint("QUERY", "/origin", "origin", json!({"kind": "marks"}));
    std::fs::create_dir(folder.path().join("endpoints")).unwrap();
    std::fs::write(folder.path().join("endpoints/origin.json"), declared.to_string()).unwrap();
    let origin = async |_: Nothing, cx: &Context| -> agtp_host::Outcome<_> {
        Ok(cx.state().get::<u32>("from")?)
    };
    let library = agtp_host::Library::default().function("origin", origin);
    let host = TestHost::builder().library(library).with(counting()).files(folder.path()).start();
    let origin =
        async || host.caller("operator").send("QUERY", "/agents/marks/origin", json!({})).await;
    host.caller("operator").call("marks", ADD, Nothing {}).await.unwrap().unwrap();

    host.upgrade(scratching()).await;
    assert_eq!(origin().await, Ok(json!(1)));
    host.caller("operator").call("marks", ADD, Nothing {}).await.unwrap().unwrap();
    host.upgrade(counting()).await;
    assert_eq!(gist(origin().await), "500 internal-error");
}

#[derive(Deserialize)]
struct Settings {
    greeting: String,
}

fn greeter() -> Result<Kind, Invalid> {
    let greet = async |(): &(), _, cx: &Context| Ok(cx.settings::<Settings>()?.greeting);
    Kind::named("greeter").settings::<Settings>().reading(READ, greet).build()
}

#[tokio::test]
async fn each_agent_has_its_own_settings() {
    let agents = TestHost::builder().with(greeter()).agent("other", "greeter");
    let host = agents
        .settings("greeter", json!({"greeting": "hello"}))
        .settings("other", json!({"greeting": "salut"}))
        .start();
    for (agent, greeting) in [("greeter", "hello"), ("other", "salut")] {
        assert_eq!(
            host.caller("operator").call(agent, READ, Nothing {}).await,
            Ok(Ok(greeting.to_owned()))
        );
    }
}

#[test]
#[should_panic(
    expected = "greeter.host.toml:1: [settings] does not fit the kind greeter: missing field `greeting`"
)]
fn unfit_settings_stop_the_start() {
    TestHost::builder().with(greeter()).start();
}

#[test]
fn a_faulty_declaration_names_itself() {
    let bind = |method, path| {
        Kind::named::<()>("k")
            .on(Endpoint::<Nothing, ()>::new(method, path, ""), async |_, _, _| Ok(()))
            .build()
    };
    for (method, path, words) in [
        ("POST", "/a", "use CREATE"),
        ("SET", "/book", "spells a method"),
        ("SET", "/{id}", "no field for {id}"),
        ("QUERY", "/a", "must only read"),
    ] {
        let fault = bind(method, path).unwrap_err().to_string();
        assert!(
            fault.starts_with(&format!("kind k, {method} {path}: ")) && fault.contains(words),
            "{fault}"
        );
    }
}
