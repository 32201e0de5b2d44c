//! One worker's connection: the handshake, and then one job after another.

use std::{collections::BTreeMap, io, sync::Arc, time::Duration};

use agtp_model::{Digest, canonical};
use futures_util::{FutureExt, future::FusedFuture};
use serde_json::{Map, Value, json};
use tokio::time::timeout;

use crate::{
    Remote,
    frame::Framed,
    pool::{FromWorker, Job, Pool, Serves, Worker},
};

const VERSION: &str = "1.0";
/// Long, because a worker imports its handlers' libraries meanwhile.
const HANDSHAKE_TIME_MAX: Duration = Duration::from_secs(60);
const WRITE_TIME_MAX: Duration = Duration::from_secs(10);

/// Why a worker does not have an endpoint, by the endpoint's label.
pub(crate) type Reasons = BTreeMap<String, String>;

pub(crate) struct Session {
    pub(crate) framed: Framed,
    pub(crate) serves: Serves,
    /// Those of its endpoints whose turns can share one process.
    pub(crate) shares: Serves,
    pub(crate) has_refused: bool,
}

/// Why a worker's session is over.
pub(crate) enum End {
    Unneeded,
    /// Its turn ended while it was still at work.
    Overran,
    Lost(io::Error),
}

impl Session {
    pub(crate) async fn open(
        mut framed: Framed,
        endpoints: &[Arc<Remote>],
        server_id: &str,
    ) -> io::Result<(Self, Reasons)> {
        let hello = hear_hello(&mut framed).await?;
        match Self::register(framed, &hello, endpoints, server_id).await? {
            (session, reasons) if session.has_refused => Err(io::Error::other(
                reasons.into_values().next().unwrap_or("it refused the endpoints".to_owned()),
            )),
            opened => Ok(opened),
        }
    }

    /// The rest of the handshake.
    pub(crate) async fn register(
        mut framed: Framed,
        hello: &Value,
        endpoints: &[Arc<Remote>],
        server_id: &str,
    ) -> io::Result<(Self, Reasons)> {
        let ack = in_time(handshake(&mut framed, hello, endpoints, server_id)).await?;
        let text = |value: &Value| value.as_str().unwrap_or_default().to_owned();
        let errors = ack["errors"].as_array().into_iter().flatten();
        let reasons: Reasons =
            errors.map(|error| (text(&error["endpoint"]), text(&error["detail"]))).collect();
        // A module that resumes need not list what it has again.
        let has = |label: &String| {
            ack["resolved"].as_array().is_none_or(|resolved| resolved.contains(&json!(label)))
        };
        let serves = Arc::new(endpoints.iter().map(|remote| remote.label()).filter(has).collect());
        let shares = Arc::new(serde_json::from_value(ack["shared"].clone()).unwrap_or_default());
        Ok((Self { framed, serves, shares, has_refused: ack["ok"] != true }, reasons))
    }

    /// Serves jobs until it cannot, or has been idle for `idle_max` and `may_rest` agrees, or is
    /// `dismissed`.
    pub(crate) async fn serve(
        &mut self,
        pool: &Pool,
        worker: Worker,
        (idle_max, may_rest): (Duration, impl Fn() -> bool),
        dismissed: impl Future<Output = ()>,
    ) -> End {
        let mut dismissed = std::pin::pin!(dismissed.fuse());
        while !dismissed.is_terminated() {
            let mut next = pool.next(&self.serves);
            // After it has joined the idle, so that a reload is either seen here or wakes it.
            if worker == Worker::Module && may_rest() {
                next.close();
            }
            let idle = loop {
                tokio::select! {
                    biased;
                    frame = self.framed.reader.receive() => match self.answer_idle(frame).await {
                        Ok(()) => {}
                        Err(cause) => break Err(End::Lost(cause)),
                    },
                    () = &mut dismissed => break Err(End::Unneeded),
                    job = &mut next => break job.map_err(|_| End::Unneeded),
                    () = tokio::time::sleep(idle_max) => if may_rest() { break Err(End::Unneeded) },
                }
            };
            let mut job = match idle {
                Ok(job) => job,
                Err(end) => {
                    // A job that came at the same moment has not begun, so another worker can have it.
                    next.close();
                    if let Ok(job) = next.try_recv() {
                        pool.finish(job.seat);
                        pool.submit(job);
                    }
                    return end;
                }
            };
            let relayed = self.relay(&mut job, dismissed.as_mut()).await;
            pool.finish(job.seat);
            if let Err(end) = relayed {
                if let End::Lost(cause) = &end {
                    // The turn may have ended already.
                    let _ = job.from_worker.send(FromWorker::Lost(cause.to_string())).await;
                }
                return end;
            }
        }
        End::Unneeded
    }

    /// Waits for the end of a request whose turn is over. Returns whether the worker can go on.
    pub(crate) async fn drop_late_answer(&mut self, patience: Duration) -> bool {
        let frame = timeout(patience, self.framed.reader.receive()).await;
        matches!(frame, Ok(Ok(frame)) if frame["type"] == "response" || frame["type"] == "error")
    }

    async fn answer_idle(&mut self, frame: io::Result<Value>) -> io::Result<()> {
        let frame = frame?;
        match frame["type"].as_str() {
            Some("ping") => self.pong(&frame).await,
            Some("pong") => Ok(()),
            Some("goodbye") => Err(io::Error::other("it said goodbye")),
            _ => Err(io::Error::other("it sent a frame that belongs to no request")),
        }
    }

    async fn relay(
        &mut self,
        job: &mut Job,
        mut dismissed: impl FusedFuture<Output = ()> + Unpin,
    ) -> Result<(), End> {
        if job.taken.take().is_none_or(|taken| taken.send(()).is_err()) {
            return Ok(());
        }
        loop {
            tokio::select! {
                biased;
                bytes = job.to_worker.recv() => {
                    let bytes = bytes.ok_or(End::Overran)?;
                    let sent = timeout(WRITE_TIME_MAX, self.framed.send_encoded(&bytes)).await;
                    sent.map_err(|_| End::Overran)?.map_err(End::Lost)?;
                }
                () = &mut dismissed => drop(job.from_worker.send(FromWorker::Dismissed).await),
                frame = self.framed.reader.receive() => {
                    let frame = frame.map_err(End::Lost)?;
                    let is_last = matches!(frame["type"].as_str(), Some("response" | "error"));
                    if frame["type"] == "ping" {
                        self.pong(&frame).await.map_err(End::Lost)?;
                    } else if job.from_worker.send(FromWorker::Frame(frame)).await.is_err() && !is_last {
                        return Err(End::Overran);
                    }
                    if is_last {
                        return Ok(());
                    }
                }
            }
        }
    }

    async fn pong(&mut self, ping: &Value) -> io::Result<()> {
        timeout(WRITE_TIME_MAX, self.framed.send(&json!({"type": "pong", "nonce": ping["nonce"]})))
            .await?
    }
}

/// In place of the handshake. The worker imports its modules, and says what they declare. With
/// `every_file`, a Python worker also checks the syntax of those that nothing imports yet.
pub(crate) async fn ask_for_declarations(
    mut framed: Framed,
    every_file: bool,
) -> io::Result<Value> {
    in_time(async {
        expect(&mut framed, "hello").await?;
        framed.send(&json!({"type": "declare", "every_file": every_file})).await?;
        expect(&mut framed, "declarations").await
    })
    .await
}

pub(crate) async fn hear_hello(framed: &mut Framed) -> io::Result<Value> {
    in_time(expect(framed, "hello")).await
}

async fn in_time(handshake: impl Future<Output = io::Result<Value>>) -> io::Result<Value> {
    let greeted = timeout(HANDSHAKE_TIME_MAX, handshake).await;
    greeted.map_err(|_| io::Error::other("it did not finish its handshake in 60 s"))?
}

async fn handshake(
    framed: &mut Framed,
    hello: &Value,
    endpoints: &[Arc<Remote>],
    server_id: &str,
) -> io::Result<Value> {
    if !hello["gateway_versions"]
        .as_array()
        .is_some_and(|versions| versions.contains(&json!(VERSION)))
    {
        return refuse(framed, "gateway_version_unsupported", "this host speaks gateway 1.0").await;
    }
    let daemon = json!({"version": env!("CARGO_PKG_VERSION"), "server_id": server_id});
    let capabilities =
        ["registered_function", "state", "calls", "reminders", "streaming", "runs", "log"];
    framed.send(&json!({"type": "welcome", "gateway_version": VERSION, "daemon": daemon, "capabilities": capabilities})).await?;

    let mut register = registration(endpoints);
    let hash = json!(format!("sha256:{}", Digest::of(canonical::to_bytes(&register))));
    let kind = if hello["cached_manifest_hash"] == hash { "register_resume" } else { "register" };
    if kind == "register_resume" {
        register = json!({});
    }
    register["type"] = kind.into();
    register["manifest_hash"] = hash;
    framed.send(&register).await?;
    expect(framed, "register_ack").await
}

fn registration(endpoints: &[Arc<Remote>]) -> Value {
    let mut schemas = Map::new();
    let mut declare = |remote: &Arc<Remote>| {
        let [input, output] = ["input", "output"].map(|side| {
            let mut name = format!("{}_{}.{side}", remote.method, remote.path.replace('/', "_"));
            while schemas.contains_key(&name) {
                name.insert(0, '_');
            }
            schemas.insert(name.clone(), remote.declaration[side].clone());
            format!("#/schemas/{name}")
        });
        json!({
            "method": remote.method,
            "path": remote.path,
            "handler_reference": remote.function,
            "input_schema_ref": input,
            "output_schema_ref": output,
            "errors": remote.errors,
            "required_scopes": remote.declaration["required_scopes"],
            "owners": remote.declaration["owners"],
            "durable": remote.declaration["durable"],
        })
    };
    let endpoints: Vec<_> = endpoints.iter().map(&mut declare).collect();
    json!({"endpoints": endpoints, "schemas": schemas})
}

async fn expect(framed: &mut Framed, kind: &str) -> io::Result<Value> {
    match framed.reader.receive().await? {
        frame if frame["type"] == kind => Ok(frame),
        frame if frame["type"] == "error" => Err(io::Error::other(format!(
            "{:.2000}",
            frame["message"].as_str().unwrap_or("it gave up")
        ))),
        _ => refuse(framed, "phase_violation", &format!("the host expected {kind}")).await,
    }
}

async fn refuse(framed: &mut Framed, code: &str, message: &str) -> io::Result<Value> {
    framed.send(&json!({"type": "error", "code": code, "message": message})).await?;
    Err(io::Error::other(message.to_owned()))
}
