//! `agtp-host bench`: load in a closed loop or at a fixed rate, bounded by count or time.

use std::{
    cell::{Cell, RefCell},
    collections::BTreeMap,
    rc::Rc,
    sync::Arc,
    time::{Duration, Instant},
};

use agtp_client::{Call, Client, Connection, Error, Reply};
use agtp_wire::{is_success, signed::KeySet};
use clap::{Args, value_parser};
use futures_util::future::try_join_all;
use hdrhistogram::Histogram;
use serde_json::json;
use tokio::sync::Semaphore;

use crate::{
    connect::{HostFlags, ProofBy, RequestFlags},
    output::{Output, table},
    stop::Stop,
};

const SECONDS_DEFAULT: u64 = 10;
const SECONDS_MAX: u64 = 3600;
/// How long after the end a reply may still come.
const GRACE: Duration = Duration::from_secs(10);

#[derive(Args)]
pub(crate) struct Bench {
    #[command(flatten)]
    request: RequestFlags,
    #[command(flatten)]
    host: HostFlags,
    /// How the caller proves its key
    #[arg(long, value_enum, default_value = "certificate")]
    proof: ProofBy,
    /// How many connections, each with one request in flight
    #[arg(short, long, default_value_t = 64, value_parser = value_parser!(u32).range(1..=50_000))]
    connections: u32,
    /// Stop after this many requests
    #[arg(short = 'n', long, value_parser = value_parser!(u64).range(1..))]
    requests: Option<u64>,
    /// Stop after this long [default: 10, or 3600 with --requests]
    #[arg(short, long, value_parser = value_parser!(u64).range(1..=SECONDS_MAX))]
    seconds: Option<u64>,
    /// Offer this many requests a second. One that finds no connection free waits, and that counts
    #[arg(long, value_name = "N", value_parser = value_parser!(u32).range(1..))]
    rate: Option<u32>,
    /// Open a new connection for each request
    #[arg(long)]
    reconnect: bool,
    /// Put a number below this, in turn, wherever the URI or a header has an n in braces
    #[arg(long, value_name = "N", default_value_t = 1, value_parser = value_parser!(u64).range(1..))]
    spread: u64,
    /// Verify one receipt in this many
    #[arg(long, value_name = "N", default_value_t = 100, value_parser = value_parser!(u64).range(1..))]
    verify_every: u64,
}

struct Run {
    client: Client,
    call: Call,
    keys: KeySet,
    requests_max: u64,
    began: Instant,
    deadline: Instant,
    /// With a permit for each request that has fallen due.
    rate: Option<(u32, Arc<Semaphore>)>,
    reconnect: bool,
    verify_every: u64,
    spread: u64,
    /// Those that differ from one request to the next.
    spread_headers: Vec<String>,
    started: Cell<u64>,
    tally: RefCell<Tally>,
}

struct Tally {
    /// Of successes only, in microseconds.
    latency: Histogram<u64>,
    statuses: BTreeMap<u16, u64>,
    verified: u64,
    first_refusal: Option<String>,
}

impl Bench {
    pub(super) async fn run(mut self, output: Output) -> Result<(), Stop> {
        let spread =
            self.request.headers.extract_if(.., |it| it.contains("{n}") && it.contains(':'));
        let spread_headers = spread.collect();
        let call = self.request.into_call()?;
        let client = self.host.client(call.uri(), self.proof)?;
        let keys = client.keys(call.uri()).await?;
        let mut connections = Vec::new();
        for _ in 0..self.connections {
            connections.push(client.connect(call.uri()).await?);
        }

        let seconds = self.seconds.unwrap_or(if self.requests.is_some() {
            SECONDS_MAX
        } else {
            SECONDS_DEFAULT
        });
        let latency = Histogram::new(3).expect("three digits are allowed");
        let began = Instant::now();
        let run = Rc::new(Run {
            client,
            call,
            keys,
            requests_max: self.requests.unwrap_or(u64::MAX),
            began,
            rate: self.rate.map(|rate| (rate, pace(began, rate))),
            reconnect: self.reconnect,
            deadline: began + Duration::from_secs(seconds),
            verify_every: self.verify_every,
            spread: self.spread,
            spread_headers,
            started: Cell::new(0),
            tally: RefCell::new(Tally {
                latency,
                statuses: BTreeMap::new(),
                verified: 0,
                first_refusal: None,
            }),
        });
        let loops = connections
            .into_iter()
            .map(|connection| tokio::task::spawn_local(Rc::clone(&run).drive(connection)));
        let ended =
            tokio::time::timeout_at((run.deadline + GRACE).into(), try_join_all(loops)).await;
        let fault = match ended {
            Ok(Ok(loops)) => loops.into_iter().find_map(Result::err).map(|error| error.to_string()),
            Ok(Err(crash)) => Some(crash.to_string()),
            Err(_) => Some(Error::TimedOut(GRACE).to_string()),
        };
        run.tally.borrow().report(began.elapsed(), self.connections, fault, output)
    }
}

/// On a thread of its own, since tokio's timer would let requests go in bursts, once a millisecond.
fn pace(began: Instant, rate: u32) -> Arc<Semaphore> {
    let due = Arc::new(Semaphore::new(0));
    let wanted = Arc::downgrade(&due);
    std::thread::spawn(move || {
        (0..).try_for_each(|number| {
            std::thread::sleep(
                (began + Duration::from_secs(number) / rate)
                    .saturating_duration_since(Instant::now()),
            );
            wanted.upgrade().map(|due| due.add_permits(1))
        })
    });
    due
}

impl Run {
    fn request(&self, number: u64) -> Result<agtp_wire::Request, Error> {
        let uri = self.call.uri();
        let credentials = self.client.credentials();
        if !uri.target().contains("{n}") && self.spread_headers.is_empty() {
            return Ok(self.call.to_request(credentials)?);
        }
        let number = (number % self.spread).to_string();
        let mut call = self.call.clone();
        if uri.target().contains("{n}") {
            call = call.to(uri.with_target(&uri.target().replace("{n}", &number))?);
        }
        let headers = self.spread_headers.iter().filter_map(|header| header.split_once(':'));
        let call = headers.fold(call, |call, (name, value)| {
            call.header(name.trim(), &value.replace("{n}", &number))
        });
        Ok(call.to_request(credentials)?)
    }

    async fn drive(self: Rc<Self>, mut connection: Connection) -> Result<(), Error> {
        loop {
            let number = self.started.get();
            let now = Instant::now();
            let began = self
                .rate
                .as_ref()
                .map_or(now, |&(rate, _)| self.began + Duration::from_secs(number) / rate);
            if number == self.requests_max || began.max(now) >= self.deadline {
                return Ok(());
            }
            self.started.set(number + 1);
            if let Some((_, due)) = &self.rate {
                due.acquire().await.map_err(agtp_model::Invalid::new)?.forget();
            }
            if self.reconnect {
                connection = self.client.connect(self.call.uri()).await?;
            }
            let request = self.request(number)?;
            let response = connection.exchange(&request).await.map_err(Error::Interrupted)?;
            let mut tally = self.tally.borrow_mut();
            *tally.statuses.entry(response.status).or_default() += 1;
            let has_succeeded = is_success(response.status);
            if has_succeeded {
                let micros = u64::try_from(began.elapsed().as_micros()).unwrap_or(u64::MAX);
                tally.latency.record(micros).map_err(agtp_model::Invalid::new)?;
            }
            if number.is_multiple_of(self.verify_every)
                || (!has_succeeded && tally.first_refusal.is_none())
            {
                let refusal = Reply::verify(&request, response, &self.keys)?.failure();
                tally.verified += 1;
                tally.first_refusal =
                    tally.first_refusal.take().or(refusal.map(|refusal| refusal.to_string()));
            }
        }
    }
}

impl Tally {
    fn report(
        &self,
        elapsed: Duration,
        connections: u32,
        fault: Option<String>,
        output: Output,
    ) -> Result<(), Stop> {
        let succeeded = self.latency.len();
        let answered = self.statuses.values().sum::<u64>();
        let rate = succeeded as f64 / elapsed.as_secs_f64();
        let [p50, p90, p99, max] = [0.5, 0.9, 0.99, 1.0]
            .map(|quantile| self.latency.value_at_quantile(quantile) as f64 / 1000.0);
        let fault = fault.or(self.first_refusal.clone());
        let all = json!({
            "connections": connections,
            "seconds": elapsed.as_secs_f64(),
            "requests": answered,
            "succeeded": succeeded,
            "statuses": self.statuses,
            "requests_per_second": rate,
            "latency_ms": {"p50": p50, "p90": p90, "p99": p99, "max": max},
            "receipts_verified": self.verified,
            "fault": fault,
        });
        output.result(&all, || {
            let rows = [
                ("requests", format!("{succeeded} of {answered} succeeded, in {elapsed:.2?} on {connections} connections")),
                ("throughput", format!("{rate:.0} successes a second")),
                ("latency", format!("p50 {p50:.2} ms, p90 {p90:.2} ms, p99 {p99:.2} ms, max {max:.2} ms")),
                ("receipts", format!("{} verified", self.verified)),
            ];
            table(rows.into_iter().chain(fault.clone().map(|fault| ("first fault", fault))).map(|(label, value)| [label.to_owned(), value]))
        });
        if fault.is_none() { Ok(()) } else { Err(Stop::Reported) }
    }
}
