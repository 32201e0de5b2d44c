//! Durable Rust handlers, and what a `TestHost` can do to their runs.

use std::{
    sync::{Arc, Mutex},
    time::Duration,
};

use agtp_host::{
    Context, Endpoint, Escalation, EscalationReason, Invalid, KillMoment, Kind, Outcome, RunError,
    RunStatus, Step, TestHost,
};
use futures_util::future::{join, try_join_all};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::{Gate, Nothing};

const DAY: Duration = Duration::from_secs(24 * 3600);
const REFUND: Endpoint<Amount, u32> = Endpoint::new("REFUND", "/orders", "Pays money back.");
const PAID: Endpoint<Nothing, u32> = Endpoint::new("QUERY", "/orders", "Returns what was paid.");
const ASK: Endpoint<Nothing, Value> = Endpoint::new("SUBMIT", "/questions", "Answers.").durable();

#[derive(Serialize, Deserialize, JsonSchema)]
struct Amount {
    amount: u32,
}

/// The key of each step that has run.
#[derive(Clone, Default)]
struct Model(Arc<Mutex<Vec<String>>>);

impl Model {
    async fn ask(&self, cx: &Context, step: impl Into<Step>) -> Result<u32, RunError> {
        let work = async || {
            self.0.lock().unwrap().push(cx.step_key().unwrap());
            Ok(40)
        };
        cx.step(step, work).await
    }

    fn keys(&self) -> Vec<String> {
        self.0.lock().unwrap().clone()
    }
}

fn host_with(support: Result<Kind, Invalid>) -> TestHost {
    let refund = async |paid: &mut u32, Amount { amount }, _: &Context| {
        *paid += amount;
        Ok(*paid)
    };
    let bank = Kind::named("bank")
        .on(REFUND, refund)
        .reading(PAID, async |paid: &u32, _, _: &Context| Ok(*paid));
    TestHost::builder().with(bank.build()).with(support).grant("customer", "").start()
}

fn support(model: &Model, first_step: &'static str) -> Result<Kind, Invalid> {
    let model = model.clone();
    let answer = async move |answered: &mut u32, _, cx: &Context| -> Outcome<Value> {
        let drawn = json!([cx.now(), cx.random(), cx.uuid()]);
        cx.state().put("drawn", &drawn)?;
        let amount = model.ask(cx, first_step).await?;
        match cx.approval(Escalation::new(EscalationReason::ScopeLimit, json!(amount))).await {
            Err(RunError::Rejected(decision)) => return Ok(json!(decision.reason)),
            other => other?,
        };
        cx.call("bank", REFUND, Amount { amount }).await??;
        cx.sleep(DAY).await?;
        let rating: u32 = cx.signal("rating", None).await?;
        assert_eq!(cx.state().get("drawn")?, Some(drawn));
        *answered += 1;
        Ok(json!([rating, answered]))
    };
    Kind::named("support").on(ASK, answer).build()
}

async fn paid(host: &TestHost) -> u32 {
    host.caller("customer").call("bank", PAID, Nothing {}).await.unwrap().unwrap()
}

#[tokio::test]
async fn a_run_that_is_killed_at_any_moment_of_any_operation_pays_once() {
    let model = Model::default();
    let host = host_with(support(&model, "plan"));
    let customer = host.caller("customer");
    let mut runs = 0;
    for operation in ["plan", "approval", "REFUND /agents/bank/orders", "sleep", "rating"] {
        for moment in [KillMoment::Before, KillMoment::During, KillMoment::After] {
            let earlier = model.keys().len();
            host.kill_at(moment, operation);
            let id = customer.start("support", ASK, Nothing {}).await.unwrap();
            assert_eq!(host.approve(&id).await.status, RunStatus::Waiting);
            host.advance(DAY).await;
            customer.signal(&id, "rating", json!(5)).await.unwrap();
            runs += 1;
            assert_eq!(host.run(&id).await.result, json!([5, runs]), "{operation} {moment:?}");
            assert_eq!((paid(&host).await, host.kills_pending()), (40 * runs, 0));

            let keys = model.keys().split_off(earlier);
            let was_cut_off = (operation, moment) == ("plan", KillMoment::During);
            assert_eq!(keys, vec![keys[0].clone(); 1 + usize::from(was_cut_off)]);
        }
    }
}

#[tokio::test]
async fn a_rejection_reaches_the_handler_and_a_sleep_waits_for_the_clock() {
    let host = host_with(support(&Model::default(), "plan"));
    let customer = host.caller("customer");
    let id = customer.start("support", ASK, Nothing {}).await.unwrap();
    assert_eq!(host.reject(&id, "too much").await.result, "too much");
    assert_eq!(paid(&host).await, 0);

    let id = customer.start("support", ASK, Nothing {}).await.unwrap();
    customer.signal(&id, "rating", json!(4)).await.unwrap();
    host.approve(&id).await;
    host.advance(DAY / 2).await;
    assert_eq!(host.run(&id).await.details["waiting_for"][0]["kind"], "sleep");
    host.restart_after(DAY / 2).await;
    host.advance(Duration::ZERO).await;
    assert_eq!(host.run(&id).await.result, json!([4, 1]));
}

#[tokio::test]
async fn an_upgrade_that_changes_a_stored_step_blocks_the_run() {
    let model = Model::default();
    let host = host_with(support(&model, "plan"));
    let id = host.caller("customer").start("support", ASK, Nothing {}).await.unwrap();
    host.run(&id).await;
    host.upgrade(support(&model, "draft")).await;
    let run = host.approve(&id).await;
    assert_eq!(run.status, RunStatus::Blocked);
    assert!(run.details["blocked_reason"].as_str().unwrap().contains("draft"), "{run:?}");
    assert_eq!((model.keys().len(), paid(&host).await), (1, 0));
}

#[tokio::test]
async fn steps_side_by_side_replay_in_the_order_in_which_they_ended() {
    let gates = [Gate::new(), Gate::new()];
    let [slow, quick] = gates.clone();
    let race = async move |_: &mut (), _, cx: &Context| -> Outcome<Value> {
        let order = Mutex::new(Vec::new());
        let one = async |(number, gate): (usize, &Gate)| {
            let work = async || {
                gate.pass().await;
                Ok(())
            };
            cx.step("work", work).await?;
            order.lock().unwrap().push(number);
            // Only once the quick one has been stored may the slow one end.
            gates[0].open(1);
            Ok::<_, RunError>(())
        };
        try_join_all(gates.iter().enumerate().map(one)).await?;
        cx.sleep(DAY).await?;
        Ok(json!(order))
    };
    let host = host_with(Kind::named("support").on(ASK, race).build());
    let id = host.caller("customer").start("support", ASK, Nothing {}).await.unwrap();
    join(slow.reached(1), quick.reached(1)).await;
    quick.open(1);
    host.run(&id).await;
    host.restart().await;
    host.advance(DAY).await;
    assert_eq!(host.run(&id).await.result, json!([1, 0]));
}

#[tokio::test]
async fn each_way_that_a_step_can_fail_has_its_own_error() {
    let model = Model::default();
    let counted = model.clone();
    let failures = async move |_: &mut (), _, cx: &Context| -> Outcome<Value> {
        let errors = [
            model.ask(cx, Step::named("pay").at_most_once()).await.unwrap_err(),
            cx.step::<()>("print", async || Err("no ink".into())).await.unwrap_err(),
            cx.step("write", async || Ok(cx.state().put("a", &1)?)).await.unwrap_err(),
            cx.signal::<()>("never", Some(DAY)).await.unwrap_err(),
            cx.signal::<u32>("text", None).await.unwrap_err(),
        ];
        Ok(errors.iter().map(|error| format!("{error:?}")).collect())
    };
    let host = host_with(Kind::named("support").on(ASK, failures).build());
    let customer = host.caller("customer");
    host.kill_at(KillMoment::During, "pay");
    let id = customer.start("support", ASK, Nothing {}).await.unwrap();
    customer.signal(&id, "text", json!("five")).await.unwrap();
    host.run(&id).await;
    host.advance(DAY).await;
    let errors = host.run(&id).await.result;
    let expected = [
        "OutcomeUnknown",
        "StepFailed(\"no ink",
        "StepFailed(\"a step cannot",
        "TimedOut",
        "Refused",
    ];
    for (place, start) in expected.iter().enumerate() {
        assert!(errors[place].as_str().unwrap().starts_with(start), "{errors:#}");
    }
    assert_eq!(counted.keys().len(), 1);
}

#[tokio::test]
async fn a_cancelled_handler_may_clean_up_and_a_panic_fails_only_its_run() {
    let answer = async |_: &mut (), _, cx: &Context| -> Outcome<Value> {
        let waited = cx.signal::<()>("go", None).await;
        assert_eq!(waited, Err(RunError::Cancelled), "an inner detail");
        cx.call("bank", REFUND, Amount { amount: 1 }).await??;
        Err(RunError::Cancelled.into())
    };
    let host = host_with(Kind::named("support").on(ASK, answer).build());
    let customer = host.caller("customer");
    let mut ids = Vec::new();
    for _ in 0..2 {
        ids.push(customer.start("support", ASK, Nothing {}).await.unwrap());
        host.run(ids.last().unwrap()).await;
    }
    customer.signal(&ids[0], "go", Value::Null).await.unwrap();
    assert_eq!(host.run(&ids[0]).await.failure.unwrap().reason, "internal-error");
    customer.cancel(&ids[1]).await.unwrap();
    assert_eq!((host.run(&ids[1]).await.status, paid(&host).await), (RunStatus::Cancelled, 1));
}

#[tokio::test]
async fn a_suspended_agents_run_is_blocked_until_it_is_resumed() {
    let host = host_with(support(&Model::default(), "plan"));
    let id = host.caller("customer").start("support", ASK, Nothing {}).await.unwrap();
    host.approve(&id).await;
    let registrar = host.caller("registrar");
    registrar.send("DEACTIVATE", "/agents/support", Value::Null).await.unwrap();
    host.advance(DAY).await;
    assert_eq!(host.run(&id).await.status, RunStatus::Blocked);
    registrar.send("REINSTATE", "/agents/support", Value::Null).await.unwrap();
    let resume = json!({"target": "run", "run_id": id});
    host.caller("operator").send("REINSTATE", "/", resume).await.unwrap();
    assert_eq!(host.run(&id).await.details["waiting_for"][0]["name"], "rating");
}

#[tokio::test]
async fn a_reminder_outlasts_a_run_that_holds_its_agent() {
    const TICK: Endpoint<Nothing, ()> = Endpoint::new("SET", "/ticks", "Counts.");
    const TICKS: Endpoint<Nothing, bool> = Endpoint::new("QUERY", "/ticks", "Says if it has.");
    let gate = Gate::new();
    let held = gate.clone();
    let answer = async move |_: &mut (), _, cx: &Context| -> Outcome<Value> {
        cx.remind("tick", agtp_host::Schedule::after(Duration::from_secs(1)), TICK, Nothing {})?;
        let work = async || {
            held.pass().await;
            Ok(Value::Null)
        };
        Ok(cx.step(Step::named("slow").timeout(DAY), work).await?)
    };
    let tick = async |_: &mut (), _, cx: &Context| Ok(cx.state().put("ticked", &true)?);
    let ticks = async |_: &(), _, cx: &Context| Ok(cx.state().get("ticked")?.unwrap_or(false));
    let kind = Kind::named("support")
        .on(ASK, answer)
        .on(TICK.timeout_seconds(1), tick)
        .reading(TICKS, ticks);
    let host = host_with(kind.build());
    let customer = host.caller("customer");
    let id = customer.start("support", ASK, Nothing {}).await.unwrap();
    gate.reached(1).await;
    for _ in 0..9 {
        host.advance(Duration::from_secs(300)).await;
    }
    gate.open(1);
    host.run(&id).await;
    host.advance(Duration::from_secs(300)).await;
    assert_eq!(customer.call("support", TICKS, Nothing {}).await, Ok(Ok(true)));
}
