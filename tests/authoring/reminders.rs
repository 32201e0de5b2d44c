//! Reminders, on a clock that the test moves.

use std::time::Duration;

use agtp_host::{Context, Endpoint, HandlerError, Invalid, Kind, Outcome, Schedule, TestHost};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::{Gate, Nothing, gist};

const HOUR: Duration = Duration::from_secs(3600);

#[derive(Default, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
struct Wish {
    name: String,
    /// None cancels it.
    hours: Option<u32>,
    repeats: bool,
    says: String,
    waits: bool,
    fails: bool,
}

#[derive(Serialize, Deserialize, JsonSchema)]
struct Ring {
    says: String,
}

const SCHEDULE: Endpoint<Wish, ()> =
    Endpoint::new("SCHEDULE", "/alarms", "Sets or cancels an alarm.");
const RING: Endpoint<Ring, ()> =
    Endpoint::new("ALERT", "/bells", "Notes that an alarm rang.").private();
const RUNG: Endpoint<Nothing, Vec<String>> =
    Endpoint::new("QUERY", "/rings", "Lists what has rung.");

async fn ring(rung: &mut Vec<String>, Ring { says }: Ring, cx: &Context) -> Outcome<()> {
    let fired = cx.reminder().unwrap();
    assert_eq!(cx.caller().id(), cx.agent_id());
    rung.push(format!("{} {says} {}", fired.name, fired.missed));
    if says == "fail" { Err(HandlerError::internal("as wished")) } else { Ok(()) }
}

fn clock(gate: Gate) -> Result<Kind, Invalid> {
    let schedule = async move |_: &mut Vec<String>, wish: Wish, cx: &Context| {
        if wish.waits {
            gate.pass().await;
        }
        match wish.hours.map(|hours| {
            if wish.repeats { Schedule::every(HOUR * hours) } else { Schedule::after(HOUR * hours) }
        }) {
            Some(when) => cx.remind(&wish.name, when, RING, Ring { says: wish.says })?,
            None => cx.cancel_reminder(&wish.name)?,
        }
        if wish.fails { Err(HandlerError::internal("as wished")) } else { Ok(()) }
    };
    Kind::named("clock")
        .on(SCHEDULE, schedule)
        .on(RING, ring)
        .reading(RUNG, async |rung, _, _| Ok(rung.clone()))
        .build()
}

fn start() -> TestHost {
    TestHost::builder().with(clock(Gate::new())).config("[limits]\nreminders_per_agent = 3").start()
}

async fn wish(host: &TestHost, wish: Value) -> Result<Value, agtp_host::CallError> {
    host.caller("operator").send("SCHEDULE", "/agents/clock/alarms", wish).await
}

async fn rung(host: &TestHost) -> Vec<String> {
    host.caller("operator").call("clock", RUNG, Nothing {}).await.unwrap().unwrap()
}

#[tokio::test]
async fn a_reminder_fires_once_as_it_was_last_set_and_wakes_its_agent() {
    let host = start();
    for each in [
        json!({"name": "tea", "hours": 1, "says": "early"}),
        json!({"name": "tea", "hours": 2, "says": "late"}),
        json!({"name": "cancelled", "hours": 1}),
        json!({"name": "cancelled"}),
    ] {
        wish(&host, each).await.unwrap();
    }
    wish(&host, json!({"name": "rolled back", "hours": 1, "fails": true})).await.unwrap_err();
    host.restart_after(HOUR).await;
    let seen = async |path| {
        host.caller("operator").send("DISCOVER", path, Value::Null).await.unwrap()[0].take()
    };
    let (clock, reminder) = (seen("/agents").await, seen("/agents/clock/reminders").await);
    assert_eq!(
        [&clock["awake"], &clock["reminders"], &reminder["name"]],
        [&json!(false), &json!(1), &json!("tea")]
    );

    host.advance(HOUR).await;
    assert_eq!(host.audit("clock").last().unwrap().reminder.as_ref().unwrap().name, "tea");
    host.restart_after(HOUR * 100).await;
    assert_eq!(
        (rung(&host).await, &seen("/agents").await["reminders"]),
        (vec!["tea late 0".to_owned()], &json!(0))
    );
}

#[tokio::test]
async fn after_downtime_or_suspension_it_fires_once_with_the_number_missed() {
    let host = start();
    let lifecycle = async |method| {
        host.caller("registrar")
            .send(method, "/agents/clock", json!({"reason": "test"}))
            .await
            .unwrap()
    };
    wish(&host, json!({"name": "tick", "hours": 2, "repeats": true})).await.unwrap();
    host.advance(HOUR * 2).await;
    host.restart_after(HOUR * 9).await;
    host.advance(HOUR).await;
    assert_eq!(rung(&host).await, ["tick  0", "tick  3", "tick  0"]);

    lifecycle("DEACTIVATE").await;
    host.advance(HOUR * 4).await;
    host.restart_after(HOUR * 2).await;
    lifecycle("REINSTATE").await;
    host.advance(Duration::ZERO).await;
    assert_eq!(rung(&host).await[3..], ["tick  2"]);

    lifecycle("REVOKE").await;
    assert_eq!(
        host.caller("operator").send("DISCOVER", "/agents/clock/reminders", Value::Null).await,
        Ok(json!([]))
    );
}

#[tokio::test]
async fn one_that_is_cancelled_while_it_waits_for_its_turn_never_runs() {
    let gate = Gate::new();
    let config = "[limits]\nhandler_seconds = 86400\nwaiting_requests_per_agent = 2";
    let host = TestHost::builder().with(clock(gate.clone())).config(config).start();
    wish(&host, json!({"name": "tea", "hours": 1})).await.unwrap();
    let (cancelled, ()) = tokio::join!(wish(&host, json!({"name": "tea", "waits": true})), async {
        gate.reached(1).await;
        tokio::join!(host.advance(HOUR), async {
            // The queue is full once the reminder is in it.
            crate::harness::until(async || {
                host.caller("operator").call("clock", RUNG, Nothing {}).await.is_err()
            })
            .await;
            gate.open(1);
        });
    });
    cancelled.unwrap();
    host.advance(HOUR).await;
    assert!(rung(&host).await.is_empty());
}

#[tokio::test]
async fn a_failing_one_is_tried_eight_times_with_growing_gaps() {
    let host = start();
    wish(&host, json!({"name": "doomed", "hours": 1, "says": "fail"})).await.unwrap();
    for _ in 0..12 {
        host.advance(HOUR).await;
    }
    assert_eq!(host.audit("clock").iter().filter(|record| record.status == 500).count(), 8);
    assert!(rung(&host).await.is_empty());
}

#[tokio::test]
async fn they_are_private_and_bounded() {
    let host = TestHost::builder()
        .with(clock(Gate::new()))
        .grant("stranger", "")
        .config("[limits]\nreminders_per_agent = 1")
        .start();
    assert_eq!(
        gist(host.caller("clock").call("clock", RING, Ring { says: String::new() }).await),
        "404 endpoint-not-found"
    );
    let listed = host
        .caller("operator")
        .send("DISCOVER", "/?format=manifest", Value::Null)
        .await
        .unwrap()
        .to_string();
    assert!(listed.contains("/alarms") && !listed.contains("/bells"));
    assert_eq!(
        gist(
            host.caller("stranger").send("DISCOVER", "/agents/clock/reminders", Value::Null).await
        ),
        "403 operator-only"
    );
    wish(&host, json!({"name": "first", "hours": 1})).await.unwrap();
    assert_eq!(
        gist(wish(&host, json!({"name": "second", "hours": 1})).await),
        "409 too-many-reminders"
    );
    assert_eq!(
        gist(wish(&host, json!({"name": "first", "hours": 0, "repeats": true})).await),
        "500 internal-error"
    );
}
