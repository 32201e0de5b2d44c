//! Restate from npm, with its defaults, on loopback and with its telemetry off.

use std::{
    cell::Cell,
    fs,
    io::{self, BufRead, BufReader},
    net::TcpListener,
    path::Path,
    process::{Command, Stdio},
    thread,
    time::{Duration, Instant},
};

use bytes::Bytes;
use http_body_util::{BodyExt, Full};
use hyper::client::conn::http1::{SendRequest, handshake};
use serde_json::{Value, json};
use tempfile::TempDir;

use crate::{
    measure::{SECONDS, WRITE},
    support::Running,
};

const PACKAGES: [&str; 2] = ["@restatedev/restate-server@1.8.1", "@restatedev/restate-sdk@1.17.2"];
const CONNECTIONS: usize = 64;
const START_TIME_MAX: Duration = Duration::from_secs(120);

pub(crate) struct Restate {
    server: Running,
    _service: Running,
    _data: TempDir,
}

impl Restate {
    /// `None` without Node 22 or later.
    pub(crate) fn start() -> Option<Self> {
        let is_recent = Command::new("node")
            .args(["-e", "process.exit(+(parseInt(process.versions.node) < 22))"])
            .status();
        if !is_recent.is_ok_and(|status| status.success()) {
            println!("SKIPPED Restate: it needs Node 22 or later on PATH\n");
            return None;
        }
        let folder = Path::new(env!("CARGO_TARGET_TMPDIR")).join("restate");
        fs::create_dir_all(&folder).unwrap();
        fs::write(folder.join("notes.mjs"), include_str!("notes.mjs")).unwrap();
        let mut npm = Command::new("npm");
        npm.args(["install", "--silent", "--ignore-scripts", "--no-audit", "--prefix"])
            .arg(&folder)
            .args(PACKAGES);
        assert!(
            folder.join("node_modules/.package-lock.json").exists()
                || npm.status().unwrap().success()
        );

        let mut process = Command::new("node")
            .arg(folder.join("notes.mjs"))
            .env("RESTATE_LOGGING", "ERROR")
            .stdout(Stdio::piped())
            .stderr(Stdio::null())
            .spawn()
            .unwrap();
        let address =
            BufReader::new(process.stdout.as_mut().unwrap()).lines().next().unwrap().unwrap();
        let service = Running { process, address, others: Vec::new() };

        let data = tempfile::tempdir_in(&folder).unwrap();
        let free = [(); 3].map(|()| TcpListener::bind("127.0.0.1:0").unwrap());
        let [ingress, admin, node] = free.map(|free| free.local_addr().unwrap().to_string());
        let package = if cfg!(target_arch = "aarch64") {
            "restate-server-linux-arm64"
        } else {
            "restate-server-linux-x64"
        };
        let mut command = Command::new(
            folder.join(format!("node_modules/@restatedev/{package}/bin/restate-server")),
        );
        command
            .args([
                "--listen-mode",
                "tcp",
                "--bind-ip",
                "127.0.0.1",
                "--advertised-host",
                "127.0.0.1",
                "--bind-address",
                &node,
                "--log-filter",
                "error",
                "--base-dir",
            ])
            .arg(data.path());
        command
            .env("RESTATE_DISABLE_TELEMETRY", "true")
            .env("DO_NOT_TRACK", "1")
            .env("RESTATE_INGRESS__BIND_ADDRESS", &ingress)
            .env("RESTATE_ADMIN__BIND_ADDRESS", &admin);
        let server = Running {
            process: command.stdout(Stdio::null()).spawn().unwrap(),
            address: ingress,
            others: Vec::new(),
        };

        let (deployment, began) =
            (json!({"uri": format!("http://{}", service.address)}).to_string(), Instant::now());
        for (address, path, body) in [
            (&admin, "/deployments", deployment.as_str()),
            (&server.address, "/notes/0/set", WRITE[3]),
        ] {
            while block_on(async { post(&mut connect(address).await?, path, body).await }).is_err()
            {
                assert!(began.elapsed() < START_TIME_MAX, "Restate did not start");
                thread::sleep(Duration::from_millis(200));
            }
        }
        let restate = Self { server, _service: service, _data: data };
        // Node compiles what is hot.
        restate.load(1000);
        Some(restate)
    }

    /// As `agtp-host bench` does: one thread, and on each connection one request at a time.
    pub(crate) fn load(&self, objects: u64) -> Value {
        let (sent, began) = (Cell::new(0), Instant::now());
        let drive = async |_| {
            let (mut connection, mut times) =
                (connect(&self.server.address).await.unwrap(), Vec::new());
            while began.elapsed().as_secs() < SECONDS {
                let (asked, object) = (Instant::now(), sent.replace(sent.get() + 1) % objects);
                post(&mut connection, &format!("/notes/{object}/set"), WRITE[3]).await.unwrap();
                times.push(asked.elapsed().as_secs_f64() * 1e3);
            }
            times
        };
        let mut times =
            block_on(futures_util::future::join_all((0..CONNECTIONS).map(drive))).concat();
        times.sort_by(f64::total_cmp);
        json!({
            "requests_per_second": times.len() as f64 / began.elapsed().as_secs_f64(),
            "latency_ms": {"p50": times[times.len() / 2], "p99": times[times.len() * 99 / 100]},
        })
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
