//! The client: pooled connections, verified receipts, and only the repeats that are safe.

mod builder;

use std::{
    collections::{HashMap, HashSet},
    sync::Arc,
    time::{Duration, Instant},
};

use agtp_model::{Floor, Invalid};
use agtp_wire::{
    HostPort, Request, Response, Uri, header, is_success,
    signed::{Jws, KeySet, StreamHash, verify_manifest},
};
use parking_lot::{MappedMutexGuard, Mutex, MutexGuard};
use serde_json::Value;

pub use self::builder::ClientBuilder;
use crate::{
    Call, Connection, Credentials, Error, Reply, Upgraded, connection::Dialler, documents, reply,
};

const REPEATS_MAX: u32 = 3;
const RETRY_AFTER_SECONDS_MAX: u64 = 5;
const HOSTS_MAX: usize = 256;
const IDLE_CONNECTIONS_MAX: usize = 64;
/// Half the time after which a host closes an idle connection by default.
const IDLE_TIME_MAX: Duration = Duration::from_secs(30);
/// The signing keys of a host that anyone may run.
const UNLISTED_KEYS_MAX: usize = 256;
const RETIRED_REMEMBERED_MAX: usize = 4096;

/// Calls any number of hosts as one caller. Share it: calls may run side by side.
pub struct Client {
    dialler: Dialler,
    home: Option<HostPort>,
    is_for_many_hosts: bool,
    pinned_keys: Option<KeySet>,
    credentials: Credentials,
    timeout: Duration,
    hosts: Mutex<HashMap<HostPort, Known>>,
}

type OnChunk<'a> = &'a mut (dyn FnMut(u64, Value) + Send);

/// The chunks that came before a response.
struct Chunks<'a> {
    hash: StreamHash,
    on_chunk: OnChunk<'a>,
}

/// What the client has learnt of one host.
#[derive(Default)]
struct Known {
    idle: Vec<(Connection, Instant)>,
    keys: Option<KeySet>,
    manifest: Option<Arc<Value>>,
    api_version: Option<String>,
    has_changed: bool,
    retired: HashSet<String>,
}

impl Client {
    /// Begins a client that is anonymous and trusts the system's roots.
    pub fn builder() -> ClientBuilder {
        ClientBuilder::default()
    }

    /// Makes a call, and verifies its receipt and any identity document that it returns.
    ///
    /// A refusal is a [`Reply`] too. The call is repeated, up to three times, only when the host
    /// says that it did nothing and is busy, or when a safe floor method or a call with an
    /// `Idempotency-Key` loses its connection.
    pub async fn send(&self, call: &Call) -> Result<Reply, Error> {
        self.send_with(call, &mut |_, _| {}).await
    }

    /// Like [`send`](Self::send), but asks for a stream, and hands each chunk to `on_chunk` as it
    /// comes. Chunks are provisional: only the reply's receipt vouches for them.
    pub async fn stream(
        &self,
        call: &Call,
        mut on_chunk: impl FnMut(Value) + Send,
    ) -> Result<Reply, Error> {
        self.stream_numbered(call, |_, chunk| on_chunk(chunk)).await
    }

    /// The same, with each chunk's number, from which a run can be followed later.
    pub async fn stream_numbered(
        &self,
        call: &Call,
        mut on_chunk: impl FnMut(u64, Value) + Send,
    ) -> Result<Reply, Error> {
        self.send_with(&call.clone().header(header::ACCEPT_STREAM, "true"), &mut on_chunk).await
    }

    async fn send_with(&self, call: &Call, on_chunk: OnChunk<'_>) -> Result<Reply, Error> {
        let host = self.host_of(&call.uri)?;
        if let Some(agent) = call
            .uri
            .agent()
            .filter(|agent| !asks_about_standing(call) && self.known(host).retired.contains(*agent))
        {
            return Err(Error::Retired(agent.to_owned()));
        }
        let keys = self.keys(&call.uri).await?;
        let mut chunks = Chunks { hash: StreamHash::default(), on_chunk };
        let (request, response) = self
            .exchange_patiently(host, call, &self.credentials, Some(&keys), &mut chunks)
            .await?;
        self.verify(call, keys, (&request, &chunks.hash), response).await
    }

    /// Makes a call after whose success the connection carries another protocol, and returns that
    /// connection. Nothing is repeated.
    pub async fn upgrade(&self, call: &Call) -> Result<Upgraded, Error> {
        let keys = self.keys(&call.uri).await?;
        let mut connection = self.connect(&call.uri).await?;
        let request = call.to_request(&self.credentials)?;
        let response = self.in_time(connection.exchange(&request)).await?;
        self.verify(call, keys, (&request, &StreamHash::default()), response).await?.success()?;
        Ok(connection.into_upgraded()?)
    }

    async fn verify(
        &self,
        call: &Call,
        mut keys: KeySet,
        (request, chunks): (&Request, &StreamHash),
        response: Response,
    ) -> Result<Reply, Error> {
        let host = self.host_of(&call.uri)?;
        // If no rotation leads to that key, it is the receipt that is refused.
        if names_another_key(&response, &keys) {
            if self.fetch_manifest(host, &call.uri).await.is_err() {
                keys.follow(&self.rotations_by_inspect(host, &call.uri).await.unwrap_or_default());
                self.known(host).keys = Some(keys);
            }
            keys = self.keys(&call.uri).await?;
        }
        let reply = Reply::verify_stream(request, chunks, response, &keys)?;
        self.learn(host, call, reply.response());
        documents::check(call, request, &reply, &keys)?;
        Ok(reply)
    }

    /// The verified manifest of a URI's host. It is fetched again once a response has shown
    /// another `AGTP-API-Version`.
    pub async fn manifest(&self, uri: &Uri) -> Result<Arc<Value>, Error> {
        let host = self.host_of(uri)?;
        let cached = Some(self.known(host))
            .filter(|known| !known.has_changed)
            .and_then(|known| known.manifest.clone());
        match cached {
            Some(manifest) => Ok(manifest),
            None => self.fetch_manifest(host, uri).await,
        }
    }

    /// The keys that check the receipts of a URI's host.
    pub async fn keys(&self, uri: &Uri) -> Result<KeySet, Error> {
        let host = self.host_of(uri)?;
        let held = || self.known(host).keys.clone().or_else(|| self.pinned_keys.clone());
        let has_changed = self.known(host).has_changed;
        if has_changed || held().is_none() {
            match self.fetch_manifest(host, uri).await {
                // A host that keeps its manifest from us can still be called.
                Err(Error::Refused(_)) if held().is_some() => self.known(host).has_changed = false,
                other => drop(other?),
            }
        }
        held().ok_or_else(|| Invalid::new("the host's signing key is not known; give it").into())
    }

    /// Makes a call to a host whose receipts cannot be checked, and returns its response and the body of
    /// that. Only TLS vouches for them, and nothing is repeated.
    pub async fn send_unverified(&self, call: &Call) -> Result<(Response, Value), Error> {
        let request = call.to_request(&self.credentials)?;
        let response = self.in_time(self.connect(&call.uri).await?.exchange(&request)).await?;
        let body = reply::decode(&response)?;
        Ok((response, body))
    }

    /// A connection of its own to a URI's host, with this client's trust and certificate.
    pub async fn connect(&self, uri: &Uri) -> Result<Connection, Error> {
        self.dialler.open(self.host_of(uri)?).await
    }

    /// Who it calls as.
    pub fn credentials(&self) -> &Credentials {
        &self.credentials
    }

    /// Asks as nobody first, so that a caller whom the host refuses can still verify the refusal.
    async fn fetch_manifest(&self, host: &HostPort, uri: &Uri) -> Result<Arc<Value>, Error> {
        let none = &mut Chunks { hash: StreamHash::default(), on_chunk: &mut |_, _| {} };
        let (mut request, mut response) = self
            .exchange_patiently(
                host,
                &Call::new("DISCOVER", uri.with_target("/")?),
                &Credentials::default(),
                None,
                none,
            )
            .await?;
        if !is_success(response.status) && self.credentials.agent.is_some() {
            let call = Call::new("DISCOVER", uri.with_target("/?format=manifest")?);
            (request, response) =
                self.exchange_patiently(host, &call, &self.credentials, None, none).await?;
        }
        let manifest = reply::decode(&response)?;
        let listed = || {
            let keys = KeySet::from_jwks(&manifest["server"]["signing_keys"]);
            let most = if self.is_for_many_hosts { UNLISTED_KEYS_MAX } else { usize::MAX };
            (is_success(response.status) && keys.iter().count() <= most).then_some(keys)
        };
        let held = self.known(host).keys.clone();
        let pinned =
            self.pinned_keys.as_ref().map(|pinned| held.as_ref().unwrap_or(pinned).clone());
        let mut keys = pinned.or_else(listed).or(held).ok_or_else(|| {
            Invalid::new(format!(
                "the host answers {} for the manifest that lists its signing key; give that key",
                response.status
            ))
        })?;
        keys.follow(
            &serde_json::from_value::<Vec<_>>(manifest["server"]["key_rotations"].clone())
                .unwrap_or_default(),
        );
        let reply = Reply::verify(&request, response, &keys)?.success()?;
        verify_manifest(&manifest, &keys).map_err(|cause| Error::Rejected("manifest", cause))?;
        let manifest = Arc::new(manifest);
        let mut known = self.known(host);
        known.api_version = reply.response().headers.get(header::API_VERSION).map(String::from);
        known.keys = Some(keys);
        known.manifest = (!self.is_for_many_hosts).then(|| Arc::clone(&manifest));
        known.has_changed = false;
        Ok(manifest)
    }

    /// For a reader that may not have the manifest. Rotations prove themselves, so this receipt
    /// need not be checked.
    async fn rotations_by_inspect(&self, host: &HostPort, uri: &Uri) -> Option<Vec<String>> {
        let none = &mut Chunks { hash: StreamHash::default(), on_chunk: &mut |_, _| {} };
        let call = Call::new("INSPECT", uri.with_target("/?target=checkpoint").ok()?);
        let (_, response) =
            self.exchange_patiently(host, &call, &self.credentials, None, none).await.ok()?;
        serde_json::from_value(reply::decode(&response).ok()?.get_mut("key_rotations")?.take()).ok()
    }

    /// With `keys`, a refusal is believed, and so repeated, only if its receipt holds.
    async fn exchange_patiently(
        &self,
        host: &HostPort,
        call: &Call,
        credentials: &Credentials,
        keys: Option<&KeySet>,
        chunks: &mut Chunks<'_>,
    ) -> Result<(Request, Response), Error> {
        let is_safe = Floor::named(&call.method).is_some_and(Floor::is_safe)
            || call.has_header(header::IDEMPOTENCY_KEY);
        let mut repeats = 0;
        loop {
            // Signed only now, since a host that has just taken over refuses an earlier signature.
            let connection = self.connection_to(host).await;
            let request = call.to_request(credentials)?;
            let outcome = self.exchange(host, connection?, &request, chunks).await;
            let pause = match &outcome {
                _ if chunks.hash.count().is_some() => None,
                Ok(response) => busy_for(response).filter(|_| {
                    keys.is_none_or(|keys| Reply::verify(&request, response.clone(), keys).is_ok())
                }),
                Err(Error::Interrupted(_)) if is_safe => Some(Duration::from_millis(250) * repeats),
                Err(_) => None,
            };
            match pause.filter(|_| repeats < REPEATS_MAX) {
                Some(pause) => tokio::time::sleep(pause).await,
                None => return Ok((request, outcome?)),
            }
            repeats += 1;
        }
    }

    /// A host that is handing over cuts the handshakes that it has begun. Nothing has been sent by then.
    async fn connection_to(&self, host: &HostPort) -> Result<Connection, Error> {
        use std::io::ErrorKind::{BrokenPipe, ConnectionReset, UnexpectedEof};
        if let Some(connection) = self.take_idle(host) {
            return Ok(connection);
        }
        for repeats in 0..REPEATS_MAX {
            match self.dialler.open(host).await {
                Err(Error::Unreachable(_, cause))
                    if matches!(cause.kind(), BrokenPipe | ConnectionReset | UnexpectedEof) =>
                {
                    tokio::time::sleep(Duration::from_millis(50) * repeats).await;
                }
                opened => return opened,
            }
        }
        self.dialler.open(host).await
    }

    async fn exchange(
        &self,
        host: &HostPort,
        mut connection: Connection,
        request: &Request,
        chunks: &mut Chunks<'_>,
    ) -> Result<Response, Error> {
        let mut response = self.in_time(connection.exchange(request)).await?;
        while response.is_chunk() && request.headers.get(header::ACCEPT_STREAM).is_some() {
            chunks.hash.add(&response.body);
            let number = response
                .headers
                .get(header::CONTINUATION_TOKEN)
                .and_then(|token| token.parse().ok());
            (chunks.on_chunk)(
                number.or(chunks.hash.count()).unwrap_or(0),
                reply::decode(&response)?,
            );
            response = self.in_time(connection.read()).await?;
        }
        let mut known = self.known(host);
        if response.headers.get(header::CONNECTION) != Some("close")
            && known.idle.len() < if self.is_for_many_hosts { 4 } else { IDLE_CONNECTIONS_MAX }
        {
            known.idle.push((connection, Instant::now()));
        }
        Ok(response)
    }

    async fn in_time(
        &self,
        read: impl Future<Output = std::io::Result<Response>>,
    ) -> Result<Response, Error> {
        let read = tokio::time::timeout(self.timeout, read).await;
        read.map_err(|_| Error::TimedOut(self.timeout))?.map_err(Error::Interrupted)
    }

    fn take_idle(&self, host: &HostPort) -> Option<Connection> {
        let mut known = self.known(host);
        std::iter::from_fn(|| known.idle.pop()).find_map(|(mut connection, since)| {
            (since.elapsed() < IDLE_TIME_MAX && connection.is_alive()).then_some(connection)
        })
    }

    fn learn(&self, host: &HostPort, call: &Call, response: &Response) {
        let mut known = self.known(host);
        if let Some(version) = response.headers.get(header::API_VERSION) {
            known.has_changed |=
                known.api_version.replace(version.to_owned()).is_some_and(|last| last != version);
        }
        let may_remember = !self.is_for_many_hosts && known.retired.len() < RETIRED_REMEMBERED_MAX;
        if response.status == 410 && may_remember {
            let retired =
                reply::decode(response).ok().filter(|body| body["reason"] == "agent-retired");
            let id = retired.as_ref().and_then(|body| body["agent_id"].as_str());
            let id = id.filter(|id| id.parse::<agtp_model::AgentId>().is_ok());
            known.retired.extend(id.into_iter().chain(id.and(call.uri.agent())).map(String::from));
        }
    }

    fn host_of<'a>(&'a self, uri: &'a Uri) -> Result<&'a HostPort, Invalid> {
        uri.host().or(self.home.as_ref()).ok_or_else(|| {
            Invalid::new("the URI names no host; write agtp://HOST/… or agtp://ID@HOST")
        })
    }

    fn known(&self, host: &HostPort) -> MappedMutexGuard<'_, Known> {
        MutexGuard::map(self.hosts.lock(), |hosts| {
            if hosts.len() >= HOSTS_MAX && !hosts.contains_key(host) {
                hosts.extract_if(|_, _| true).next();
            }
            hosts.entry(host.clone()).or_default()
        })
    }
}

impl std::fmt::Debug for Client {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Client").field("home", &self.home).finish_non_exhaustive()
    }
}

fn names_another_key(response: &Response, keys: &KeySet) -> bool {
    let receipt =
        response.headers.get(header::ATTRIBUTION_RECORD).and_then(|jws| Jws::parse(jws).ok());
    receipt.is_some_and(|jws| keys.with_id(jws.key_id().unwrap_or_default()).is_none())
}

/// How long to wait, if the host says that it was too busy to do anything.
fn busy_for(response: &Response) -> Option<Duration> {
    let body = matches!(response.status, 429 | 503).then(|| reply::decode(response).ok())??;
    let seconds = response
        .headers
        .get(header::RETRY_AFTER)?
        .parse()
        .ok()
        .filter(|&seconds| seconds <= RETRY_AFTER_SECONDS_MAX)?;
    (body["retryable"] == true && body["side_effects"] == "none")
        .then(|| Duration::from_secs(seconds))
}

/// These are how one asks about a retired agent, and they still work.
fn asks_about_standing(call: &Call) -> bool {
    use Floor::{Activate, Deactivate, Deprecate, Discover, Inspect, Reinstate, Revoke};
    match Floor::named(&call.method) {
        Some(Inspect | Activate | Deactivate | Reinstate | Revoke | Deprecate) => true,
        Some(Discover) => {
            ["status", "genesis"].iter().any(|ending| call.uri.target().ends_with(ending))
        }
        _ => false,
    }
}
