//! `agtp-host` with a bank, and a kind whose handlers wait, fail and panic when a test tells them to.

#[path = "probe_clerk.rs"]
mod clerk;

use std::{path::PathBuf, process::ExitCode, time::Duration};

use agtp_host::{
    Cli, Context, Endpoint, HandlerError, Invalid, Kind, NOTIFICATIONS, Notification, Outcome,
    Schedule, declare_errors,
};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

/// As in `agtp-host`, so that the campaigns measure the memory that it would take.
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

declare_errors! {
    enum Refusal { NotToday = "it was told to refuse" }
}

const COUNT: Endpoint<Orders, u64, Refusal> = Endpoint::new("INSERT", "/tallies", "Adds one.");
const COUNT_IN_HASTE: Endpoint<Orders, u64, Refusal> =
    Endpoint::new("INSERT", "/hasty", "Adds one within a second.").timeout_seconds(1);
const READ: Endpoint<Orders, u64, Refusal> =
    Endpoint::new("QUERY", "/tallies", "Returns the count.");

const MAIL: Endpoint<Orders, Vec<Value>, Refusal> =
    Endpoint::new("QUERY", "/letters", "Returns the notifications that it has taken.");
const VISIT: Endpoint<Orders, Option<u64>, Refusal> =
    Endpoint::new("INSERT", "/visits", "Adds one in the session.");
const PASS_ON: Endpoint<Errand, Value, Refusal> =
    Endpoint::new("SUBMIT", "/errands", "Makes a call, and then follows orders.");
const REMIND: Endpoint<Alarm, ()> = Endpoint::new("SCHEDULE", "/alarms", "Sets itself a reminder.");
const UNPACK: Endpoint<Parcel, Value, Refusal> =
    Endpoint::new("PARSE", "/parcels", "Returns a payload, and who sent it.")
        .payload_type("text/x-parcel");

#[derive(Deserialize, JsonSchema)]
struct Errand {
    method: String,
    path: String,
    #[serde(default)]
    input: Value,
    #[serde(default)]
    on_behalf: bool,
    /// Followed before the call.
    #[serde(default)]
    first: Orders,
    /// A file that makes the turn fail before its call, for as long as it is there.
    fail_early_while: Option<PathBuf>,
    /// A file that makes the turn fail after its call, for as long as it is there.
    fail_while: Option<PathBuf>,
    #[serde(flatten)]
    orders: Orders,
}

#[derive(Deserialize, JsonSchema)]
struct Alarm {
    name: Option<String>,
    method: String,
    path: String,
    #[serde(default)]
    input: Value,
    #[serde(default)]
    after_millis: u64,
    every_millis: Option<u64>,
}

#[derive(Deserialize, JsonSchema)]
struct Parcel {
    payload: Value,
}

#[derive(Default, Deserialize, JsonSchema)]
struct Orders {
    /// A file to create, and then to wait on until it is removed.
    gate: Option<PathBuf>,
    then: Option<Ending>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
enum Ending {
    Refuse,
    Fail,
    Panic,
}

impl Orders {
    async fn follow(self) -> Outcome<(), Refusal> {
        tokio::task::yield_now().await;
        if let Some(gate) = self.gate {
            std::fs::write(&gate, "").map_err(HandlerError::internal)?;
            while gate.exists() {
                tokio::time::sleep(Duration::from_millis(5)).await;
            }
        }
        match self.then {
            None => Ok(()),
            Some(Ending::Refuse) => Err(Refusal::NotToday.into()),
            Some(Ending::Fail) => Err(HandlerError::internal("an inner detail")),
            Some(Ending::Panic) => panic!("an inner detail"),
        }
    }
}

#[derive(Default, Serialize, Deserialize)]
struct Probe {
    count: u64,
}

impl Probe {
    /// Counts twice, in typed state and under a key, so that `read` can see both roll back.
    async fn count(&mut self, orders: Orders, cx: &Context) -> Outcome<u64, Refusal> {
        self.count += 1;
        cx.state().put("count", &self.count)?;
        orders.follow().await?;
        Ok(self.count)
    }

    /// Its content may be an errand or orders.
    async fn take(&mut self, notification: Notification, cx: &Context) -> Outcome<()> {
        self.count += 1;
        cx.state().put("count", &self.count)?;
        cx.state().put(&format!("letter/{:06}", self.count), &notification)?;
        let followed = match Errand::deserialize(&notification.content) {
            Ok(errand) => self.pass_on(errand, cx).await.map(drop),
            Err(_) => Orders::deserialize(&notification.content).unwrap_or_default().follow().await,
        };
        followed.map_err(|cause| HandlerError::internal(format!("{cause:?}")))
    }

    async fn mail(&self, _: Orders, cx: &Context) -> Outcome<Vec<Value>, Refusal> {
        Ok(cx
            .state()
            .scan("letter/")
            .map(|pair| pair.map(|(_, letter)| letter))
            .collect::<Result<_, _>>()?)
    }

    async fn visit(&mut self, orders: Orders, cx: &Context) -> Outcome<Option<u64>, Refusal> {
        let Some(session) = cx.session() else { return Ok(None) };
        let visits = session.get("visits")?.unwrap_or(0) + 1;
        session.put("visits", &visits)?;
        orders.follow().await.map(|()| Some(visits))
    }

    async fn pass_on(&mut self, errand: Errand, cx: &Context) -> Outcome<Value, Refusal> {
        errand.first.follow().await?;
        if errand.fail_early_while.is_some_and(|file| file.exists()) {
            return Err(HandlerError::internal("it was told to fail"));
        }
        let caller = if errand.on_behalf { cx.on_behalf() } else { cx.as_itself() };
        let answer = caller.send(&errand.method, &errand.path, errand.input).await;
        if errand.fail_while.is_some_and(|file| file.exists()) {
            return Err(HandlerError::internal("it was told to fail"));
        }
        errand.orders.follow().await.map(|()| answer.unwrap_or_else(|error| json!(error.failure())))
    }

    async fn remind(&mut self, alarm: Alarm, cx: &Context) -> Outcome<()> {
        let first = Schedule::after(Duration::from_millis(alarm.after_millis));
        let period = alarm.every_millis.map(Duration::from_millis);
        let when = period.map_or(first, |period| first.then_every(period));
        let name = alarm.name.as_deref().unwrap_or("alarm");
        Ok(cx.remind_at_path(name, when, (&alarm.method, &alarm.path), alarm.input)?)
    }

    async fn unpack(&self, parcel: Parcel, cx: &Context) -> Outcome<Value, Refusal> {
        Ok(json!({"payload": parcel.payload, "caller": cx.caller().id(), "task_id": cx.task_id()}))
    }

    async fn read(&self, orders: Orders, cx: &Context) -> Outcome<u64, Refusal> {
        assert_eq!(cx.state().get("count")?.unwrap_or(0), self.count);
        orders.follow().await?;
        Ok(self.count)
    }
}

const POST: Endpoint<Posting, i64> = Endpoint::new("INSERT", "/postings", "Adds to the balance.");
const POST_LATER: Endpoint<Posting, ()> =
    Endpoint::new("SCHEDULE", "/postings", "Adds to it in a century.");
const BALANCE: Endpoint<Orders, i64> = Endpoint::new("QUERY", "/postings", "Returns the balance.");
const LETTERS: Endpoint<Orders, u64> =
    Endpoint::new("QUERY", "/letters", "Counts its notifications.");

#[derive(Serialize, Deserialize, JsonSchema)]
struct Posting {
    amount: i64,
}

#[derive(Default, Serialize, Deserialize)]
struct Bank {
    balance: i64,
    letters: u64,
}

impl Bank {
    async fn post(&mut self, posting: Posting, _: &Context) -> Outcome<i64> {
        self.balance += posting.amount;
        Ok(self.balance)
    }

    async fn post_later(&mut self, posting: Posting, cx: &Context) -> Outcome<()> {
        Ok(cx.remind(
            "later",
            Schedule::after(Duration::from_secs(100 * 365 * 24 * 3600)),
            POST,
            posting,
        )?)
    }

    async fn take(&mut self, _: Notification, _: &Context) -> Outcome<()> {
        self.letters += 1;
        Ok(())
    }

    async fn balance(&self, _: Orders, _: &Context) -> Outcome<i64> {
        Ok(self.balance)
    }

    async fn letters(&self, _: Orders, _: &Context) -> Outcome<u64> {
        Ok(self.letters)
    }
}

fn main() -> Result<ExitCode, Invalid> {
    let probe = Kind::named("probe")
        .on(COUNT, Probe::count)
        .on(COUNT_IN_HASTE, Probe::count)
        .on(NOTIFICATIONS, Probe::take)
        .on(VISIT, Probe::visit)
        .on(PASS_ON, Probe::pass_on)
        .on(REMIND, Probe::remind)
        .reading(MAIL, Probe::mail)
        .reading(UNPACK, Probe::unpack)
        .reading(READ, Probe::read);
    let bank = Kind::named("bank")
        .on(POST, Bank::post)
        .on(POST_LATER, Bank::post_later)
        .on(NOTIFICATIONS, Bank::take)
        .reading(BALANCE, Bank::balance)
        .reading(LETTERS, Bank::letters);
    let mirror = async |input: serde_json::Value, _: &Context| -> Outcome<_> { Ok(input) };
    // It writes, and then takes no notice of a refusal.
    let spend = async |input: Value, cx: &Context| -> Outcome<_> {
        cx.state().put("spent", &input)?;
        let _ = cx.spend(input["value"].as_str().unwrap_or_default());
        Ok(json!({"left": cx.budget_left(), "principal": cx.caller().principal()}))
    };
    let library = agtp_host::Library::default()
        .kind(probe.build()?)
        .kind(bank.build()?)
        .kind(clerk::kind()?)
        .function("mirror", mirror)
        .function("spend", spend);
    Ok(Cli::with(library).run())
}
