//! Another runtime, which is called over HTTP on loopback.

use std::{
    cell::Cell,
    io::{self, BufRead, BufReader},
    process::{Command, Stdio},
    thread,
    time::{Duration, Instant},
};

use bytes::Bytes;
use futures_util::future::join_all;
use http_body_util::{BodyExt, Full};
use hyper::client::conn::http1::{SendRequest, handshake};
use serde_json::{Value, json};
use tempfile::TempDir;

use crate::{measure::SECONDS, support::Running};

const CONNECTIONS: usize = 64;
const START_TIME_MAX: Duration = Duration::from_secs(120);

pub(crate) struct Peer {
    /// The first takes the requests.
    pub(crate) processes: Vec<Running>,
    pub(crate) _data: TempDir,
}

impl Peer {
    /// As `agtp-host bench` does for a round: one thread, and on each connection one request at a time.
    /// `{n}` in the path is each number below `spread` in turn.
    pub(crate) fn load(&self, path: &str, body: &str, spread: usize) -> Value {
        let began = Instant::now();
        let goes_on = |_| began.elapsed().as_secs() < SECONDS;
        let (mut times, failed) =
            self.send(CONNECTIONS, path, body, spread, goes_on, Duration::MAX);
        assert_eq!(failed, 0);
        times.sort_by(f64::total_cmp);
        json!({
            "requests_per_second": times.len() as f64 / began.elapsed().as_secs_f64(),
            "latency_ms": {"p50": times[times.len() / 2], "p99": times[times.len() * 99 / 100]},
        })
    }

    /// Sends while `goes_on` holds for the count so far, but no longer than `time_max`. Returns the
    /// milliseconds that each success took, and how many requests failed.
    pub(crate) fn send(
        &self,
        connections: usize,
        path: &str,
        body: &str,
        spread: usize,
        goes_on: impl Fn(usize) -> bool,
        time_max: Duration,
    ) -> (Vec<f64>, usize) {
        let sent = Cell::new(0);
        let failed = Cell::new(0);
        let drive = async |_| {
            let mut connection = connect(&self.processes[0].address).await.unwrap();
            let mut times = Vec::new();
            while goes_on(sent.get()) {
                let path =
                    path.replace("{n}", &(sent.replace(sent.get() + 1) % spread).to_string());
                let asked = Instant::now();
                match post(&mut connection, &path, body).await {
                    Ok(()) => times.push(asked.elapsed().as_secs_f64() * 1e3),
                    Err(_) => failed.set(failed.get() + 1),
                }
            }
            times
        };
        let all = block_on(async {
            tokio::time::timeout(time_max, join_all((0..connections).map(drive))).await
        });
        (all.unwrap_or_default().concat(), failed.get())
    }
}

/// Starts a program that prints its address.
pub(crate) fn start_printing(command: &mut Command) -> Running {
    let mut process = command.stdout(Stdio::piped()).stderr(Stdio::null()).spawn().unwrap();
    let address = BufReader::new(process.stdout.as_mut().unwrap()).lines().next().unwrap().unwrap();
    Running { process, address, others: Vec::new() }
}

/// Repeats a request until a server that is starting takes it.
pub(crate) fn post_once_ready(address: &str, path: &str, body: &str) {
    let began = Instant::now();
    while block_on(async { post(&mut connect(address).await?, path, body).await }).is_err() {
        assert!(began.elapsed() < START_TIME_MAX, "nothing took {path}");
        thread::sleep(Duration::from_millis(200));
    }
}

fn block_on<T>(future: impl Future<Output = T>) -> T {
    tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap().block_on(future)
}

async fn connect(address: &str) -> io::Result<SendRequest<Full<Bytes>>> {
    let socket = tokio::net::TcpStream::connect(address).await?;
    socket.set_nodelay(true)?;
    let (sender, connection) =
        handshake(hyper_util::rt::TokioIo::new(socket)).await.map_err(io::Error::other)?;
    tokio::spawn(connection);
    Ok(sender)
}

async fn post(connection: &mut SendRequest<Full<Bytes>>, path: &str, body: &str) -> io::Result<()> {
    let request = hyper::Request::post(path)
        .header("Host", "localhost")
        .header("Content-Type", "application/json");
    connection.ready().await.map_err(io::Error::other)?;
    let response = connection
        .send_request(request.body(body.to_owned().into()).unwrap())
        .await
        .map_err(io::Error::other)?;
    let status = response.status();
    response.collect().await.map_err(io::Error::other)?;
    if status.is_success() { Ok(()) } else { Err(io::Error::other(status.to_string())) }
}
