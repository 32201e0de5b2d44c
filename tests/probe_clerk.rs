//! The kind `clerk`: the durable conversation of the kill campaign. `blackbox/handlers/clerk.py` is the
//! same in Python.

use std::time::Duration;

use agtp_host::{
    Context, Endpoint, Escalation, EscalationReason, Invalid, Kind, Notice, Outcome, RunError,
};
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::json;
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::TcpStream,
};

const CONVERSE: Endpoint<Input, Vec<u64>> =
    Endpoint::new("SUBMIT", "/conversations", "Converses.").durable();
const TOTAL: Endpoint<super::Orders, u64> =
    Endpoint::new("QUERY", "/conversations", "Sums up its answers.");

#[derive(Deserialize, JsonSchema)]
struct Input {
    value: Conversation,
}

#[derive(Deserialize, JsonSchema)]
struct Conversation {
    name: String,
    model: u16,
    waits: Vec<String>,
    /// Whether the second edition gives its first step another name.
    is_fragile: bool,
}

pub(crate) fn kind() -> Result<Kind, Invalid> {
    let total = async |_: &(), _, cx: &Context| Ok(cx.state().get("total")?.unwrap_or(0));
    Kind::named("clerk").on(CONVERSE, converse).reading(TOTAL, total).build()
}

async fn converse(_: &mut (), Input { value: talk }: Input, cx: &Context) -> Outcome<Vec<u64>> {
    let is_second_edition = std::env::var_os("CLERK_SECOND_EDITION").is_some();
    let first = if is_second_edition && talk.is_fragile { "renamed" } else { "first" };
    let mut answers = vec![talk.ask(cx, first, 0, 0).await?];
    for wait in &talk.waits {
        let (place, last) = (answers.len(), answers[answers.len() - 1]);
        let (left, right) = tokio::try_join!(
            talk.ask(cx, "left", place, last),
            talk.ask(cx, "right", place + 1, last)
        )?;
        answers.extend([left, right]);
        cx.state().put("total", &(cx.state().get("total")?.unwrap_or(0_u64) + left))?;
        cx.notify(Notice::new("bank", json!({})))?;
        cx.on_behalf().send("INSERT", "/agents/bank/postings", json!({"amount": right})).await?;
        match wait.as_str() {
            "sleep" => cx.sleep(Duration::from_millis(20)).await?,
            "signal" => assert_eq!(cx.signal::<usize>("go", None).await?, place / 2),
            "approval" => drop(
                cx.approval(Escalation::new(EscalationReason::ScopeLimit, json!(place))).await?,
            ),
            _ => {}
        }
    }
    if is_second_edition {
        cx.step("added", async || Ok(())).await?;
    }
    Ok(answers)
}

impl Conversation {
    async fn ask(
        &self,
        cx: &Context,
        step: &str,
        place: usize,
        last: u64,
    ) -> Result<u64, RunError> {
        let work = async || {
            let mut model = TcpStream::connect(("127.0.0.1", self.model)).await?;
            let key = cx.step_key().unwrap_or_default();
            model.write_all(format!("{}/{place} {key}/{last}\n", self.name).as_bytes()).await?;
            let mut answer = String::new();
            model.read_to_string(&mut answer).await?;
            Ok(answer.trim().parse()?)
        };
        cx.step(step, work).await
    }
}
