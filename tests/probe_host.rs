//! `agtp-host` with one more kind, whose handlers wait, fail and panic when a test tells them to.

use std::{path::PathBuf, process::ExitCode, time::Duration};

use agtp_host::{Cli, Context, Endpoint, HandlerError, Invalid, Kind, Outcome, declare_errors};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

declare_errors! {
    enum Refusal { NotToday = "it was told to refuse" }
}

const COUNT: Endpoint<Orders, u64, Refusal> = Endpoint::new("INSERT", "/tallies", "Adds one.");
const COUNT_IN_HASTE: Endpoint<Orders, u64, Refusal> =
    Endpoint::new("INSERT", "/hasty", "Adds one within a second.").timeout_seconds(1);
const READ: Endpoint<Orders, u64, Refusal> =
    Endpoint::new("QUERY", "/tallies", "Returns the count.");

#[derive(Deserialize, JsonSchema)]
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

    async fn read(&self, orders: Orders, cx: &Context) -> Outcome<u64, Refusal> {
        assert_eq!(cx.state().get("count")?.unwrap_or(0), self.count);
        orders.follow().await?;
        Ok(self.count)
    }
}

fn main() -> Result<ExitCode, Invalid> {
    let probe = Kind::named("probe")
        .on(COUNT, Probe::count)
        .on(COUNT_IN_HASTE, Probe::count)
        .reading(READ, Probe::read);
    let mirror = async |input: serde_json::Value, _: &Context| -> Outcome<_> { Ok(input) };
    let library = agtp_host::Library::default().kind(probe.build()?).function("mirror", mirror);
    Ok(Cli::with(library).run())
}
