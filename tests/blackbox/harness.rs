//! What the tests share: a standard cast of agents, clients for it, and waiting on conditions.

use std::{
    collections::{BTreeMap, HashSet},
    fs,
    io::Write,
    path::{Path, PathBuf},
    process::Command,
    time::{Duration, Instant},
};

use agtp_client::{Call, Client, Connection, Credentials, Reply, Verdict};
use agtp_model::{AgentId, AuditId};
use agtp_server::Deployment;
use agtp_wire::{Response, Uri};
use rustix::process::{Pid, Signal, kill_process};
use serde_json::Value;

pub(crate) use crate::support::{Ran, Running, Site, StandIn, endpoint};

pub(crate) const NOTE: &str = "/agents/notes/notes/a";
pub(crate) const ECHOES: &str = "/agents/echo/echoes";
pub(crate) const TALLIES: &str = "/agents/probe/tallies";

/// Long enough that only a hang reaches it.
pub(crate) const PATIENCE: Duration = Duration::from_secs(60);

/// A running host with `notes`, `echo`, `writer`, `reader` and the keyless `guest`.
pub(crate) struct Stage {
    // First, so that the host dies before its folder goes.
    pub(crate) host: Running,
    pub(crate) site: Site,
}

impl Stage {
    pub(crate) fn new(config: &str) -> Self {
        Self::on(cast(Site::new(config)))
    }

    /// The same, with the agent `probe` of the kind in `probe_host.rs`.
    pub(crate) fn with_probe(config: &str) -> Self {
        let site = probe_site(config);
        site.agent("probe", &["--kind", "probe"]);
        Self::on(site)
    }

    pub(crate) fn on(site: Site) -> Self {
        Self { host: site.serve(), site }
    }

    /// `kill -9`, and a new start.
    pub(crate) fn restart(self) -> Self {
        drop(self.host);
        Self::on(self.site)
    }

    /// The same, at the address that it had.
    pub(crate) fn restart_in_place(self) -> Self {
        let Self { host, site } = self;
        let command = site.command(&["serve", "DIR", "--listen", &host.address]);
        drop(host);
        Self { host: site.start(command), site }
    }

    /// A call with one more header.
    pub(crate) async fn call_with(
        &self,
        caller: &str,
        (name, value): (&str, &str),
        (method, path): (&str, &str),
        body: Value,
    ) -> Reply {
        self.send(caller, &call(method, path, body).header(name, value)).await
    }

    /// What an agent that has no handler finds in its inbox.
    pub(crate) async fn inbox(&self, agent: &str) -> Vec<Value> {
        let listed =
            self.call(agent, "QUERY", &format!("/agents/{agent}/notifications"), Value::Null).await;
        listed.ok()["notifications"].as_array().unwrap().clone()
    }

    /// The count of the agent `probe`.
    pub(crate) async fn tally(&self) -> Value {
        self.call("operator", "QUERY", TALLIES, Value::Null).await.ok()
    }

    /// Makes a call whose handler is to wait at `gate`, and returns once it does.
    pub(crate) async fn hold(
        &self,
        caller: &str,
        call: Call,
        gate: &Path,
    ) -> tokio::task::JoinHandle<Option<Reply>> {
        let client = self.client(caller);
        let held = tokio::spawn(async move { client.send(&call).await.ok() });
        until(async || gate.exists()).await;
        held
    }

    pub(crate) fn terminate(&self) {
        kill_process(Pid::from_child(&self.host.process), Signal::TERM).unwrap();
    }

    /// Sends SIGHUP, and returns what the host then logs.
    pub(crate) async fn reload(&self) -> String {
        let earlier = self.site.log().len();
        kill_process(Pid::from_child(&self.host.process), Signal::HUP).unwrap();
        let logged = || self.site.log().split_off(earlier);
        until(async || {
            ["INFO reloaded", "reload was refused"].iter().any(|end| logged().contains(end))
        })
        .await;
        logged()
    }

    /// Puts another configuration into service.
    pub(crate) async fn configure(&self, config: impl ToString) {
        self.site.write("agtp-server.toml", config);
        let logged = self.reload().await;
        assert!(logged.contains("INFO reloaded"), "{logged}");
    }

    /// A token for the HTTP gateway.
    pub(crate) fn gateway_token(&self, flags: &[&str]) -> String {
        let made = self.site.run(&[&["token", "gateway", "--dir", "DIR"], flags].concat()).json();
        made["token"].as_str().unwrap().to_owned()
    }

    /// The whole log's report, whatever its verdict.
    pub(crate) fn verify(&self, flags: &[&str]) -> Value {
        let ran = self.site.run(&[&["audit", "verify", "/", "--dir", "DIR"], flags].concat());
        serde_json::from_str(&ran.stdout).unwrap()
    }

    pub(crate) fn deployment(&self) -> Deployment {
        Deployment::open(self.site.dir()).unwrap()
    }

    pub(crate) fn id(&self, name: &str) -> AgentId {
        self.deployment().agent(&name.parse().unwrap()).unwrap().profile.id
    }

    pub(crate) async fn host_id(&self) -> AgentId {
        self.call("anonymous", "DESCRIBE", "/", Value::Null).await.record().agent_id
    }

    /// An agent signs; `NAME+cert` uses a certificate.
    pub(crate) fn credentials(&self, caller: &str) -> Credentials {
        let deployment = self.deployment();
        let name = match caller {
            "anonymous" => return Credentials::default(),
            "registrar" => return Credentials::registrar(deployment.registrar_key().unwrap()),
            name => name.trim_end_matches("+cert").parse().unwrap(),
        };
        let profile = deployment.agent(&name).unwrap().profile;
        match deployment.agent_key(&name) {
            Ok(key) if caller.ends_with("+cert") => {
                Credentials::certificate(profile.id, profile.grant, key)
            }
            Ok(key) => Credentials::signing(profile.id, profile.grant, &key),
            Err(_) => Credentials::keyless(profile.id, profile.grant),
        }
    }

    pub(crate) fn client(&self, caller: &str) -> Client {
        client(&self.site, &self.host.address, self.credentials(caller))
    }

    pub(crate) async fn call(&self, caller: &str, method: &str, path: &str, body: Value) -> Reply {
        self.send(caller, &call(method, path, body)).await
    }

    pub(crate) async fn send(&self, caller: &str, call: &Call) -> Reply {
        self.client(caller).send(call).await.unwrap()
    }

    pub(crate) async fn connect(&self, caller: &str) -> Connection {
        self.client(caller).connect(&uri("/")).await.unwrap()
    }

    /// Sends bytes as they are, with no certificate.
    pub(crate) async fn raw(&self, bytes: impl AsRef<[u8]>) -> Response {
        let mut connection = self.connect("anonymous").await;
        connection.write(bytes.as_ref()).await.unwrap();
        soon(connection.read()).await.unwrap()
    }

    /// Every Audit-ID on an agent's chain, which must verify.
    pub(crate) async fn chain(&self, agent: AgentId) -> HashSet<AuditId> {
        let mut ids = HashSet::new();
        let report = self
            .client("registrar")
            .verify_chains(&uri("/"), agent, |id, _| assert!(ids.insert(id)))
            .await;
        assert_eq!(report.unwrap().verdict, Verdict::Intact);
        ids
    }
}

pub(crate) fn cast(site: Site) -> Site {
    site.agent("notes", &["--kind", "memory"]);
    site.write("agents/notes.host.toml", "kind = 'memory'\ncallers = ['writer']\n");
    site.agent("echo", &["--kind", "echo"]);
    site.agent("writer", &["--scope", "knowledge:write,knowledge:query", "--owner", "Example Ltd"]);
    site.agent("reader", &["--scope", "knowledge:query"]);
    site.agent("guest", &["--scope", "knowledge:query", "--keyless"]);
    site
}

pub(crate) fn client(site: &Site, address: &str, credentials: Credentials) -> Client {
    let deployment = Deployment::open(site.dir()).unwrap();
    let builder = Client::builder()
        .home(address.parse().unwrap())
        .trust(&deployment.tls_certificate().unwrap());
    builder
        .signing_key(deployment.signing_public_key().unwrap())
        .credentials(credentials)
        .build()
        .unwrap()
}

pub(crate) fn uri(text: &str) -> Uri {
    text.parse().unwrap()
}

/// `base`, with the fields of `changes` set, or removed where they are null.
pub(crate) fn with(mut base: Value, changes: Value) -> Value {
    let fields = base.as_object_mut().unwrap();
    fields.extend(changes.as_object().unwrap().clone());
    fields.retain(|_, value| !value.is_null());
    base
}

/// One field of each entry of a list.
pub(crate) fn each(list: &Value, field: &str) -> Value {
    list.as_array().unwrap().iter().map(|entry| entry[field].clone()).collect()
}

/// A null body is none.
pub(crate) fn call(method: &str, path: &str, body: Value) -> Call {
    let call = Call::new(method, uri(path));
    if body.is_null() { call } else { call.json(&body) }
}

/// Mounts an endpoint on the host's own agent, whose Rust function returns its input.
pub(crate) fn mirror(site: &Site, method: &str, path: &str, changes: Value) {
    let file = format!("endpoints/{method}{}.json", path.replace('/', "-"));
    site.write(&file, endpoint(method, path, "mirror", changes));
}

/// A deployment with the standard cast, for the program in `probe_host.rs`.
pub(crate) fn probe_site(config: &str) -> Site {
    let mut site = cast(Site::new(config));
    site.program = site.program.with_file_name("examples/probe-host");
    assert!(site.program.exists(), "build the probe first: cargo build --examples");
    site
}

/// One of the errors holds each of these words.
#[track_caller]
pub(crate) fn assert_will_not_serve(site: &Site, words: &[&str]) {
    let ran = try_to_serve(site);
    let errors = ran.stderr.lines().filter(|line| line.starts_with("error: "));
    let best = errors
        .max_by_key(|line| words.iter().filter(|word| line.contains(**word)).count())
        .unwrap_or_default();
    assert!(
        ran.code == Some(2) && words.iter().all(|word| best.contains(word)),
        "{words:?} {ran:?}"
    );
}

pub(crate) fn try_to_serve(site: &Site) -> Ran {
    // A host that starts after all must not hang the test.
    let taken = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    site.run(&["serve", "DIR", "--listen", &taken.local_addr().unwrap().to_string()])
}

/// Reads a response in one word or two.
pub(crate) trait Gist {
    fn raw(&self) -> &Response;

    fn body(&self) -> Value {
        serde_json::from_slice(&self.raw().body).unwrap()
    }

    fn header(&self, name: &str) -> &str {
        self.raw().headers.get(name).unwrap_or("(none)")
    }

    /// `200`, or a failure's status and reason.
    fn gist(&self) -> String {
        match self.raw().status {
            status @ (200 | 202) => status.to_string(),
            status => format!("{status} {}", self.body()["reason"].as_str().unwrap()),
        }
    }

    /// A refusal of bad input, which must name the parameter.
    #[track_caller]
    fn assert_names(&self, parameter: &str) {
        let body = self.body();
        assert!(
            matches!(self.raw().status, 400 | 422)
                && body["explanation"].as_str().unwrap().contains(parameter),
            "{parameter}: {body}"
        );
    }

    /// The body of a success.
    #[track_caller]
    fn ok(&self) -> Value {
        assert_eq!(self.raw().status, 200, "{}", self.body());
        self.body()
    }
}

impl Gist for Response {
    fn raw(&self) -> &Response {
        self
    }
}

impl Gist for Reply {
    fn raw(&self) -> &Response {
        self.response()
    }
}

pub(crate) async fn soon<T>(future: impl Future<Output = T>) -> T {
    tokio::time::timeout(PATIENCE, future).await.expect("it should have ended by now")
}

pub(crate) async fn until(mut holds: impl AsyncFnMut() -> bool) {
    let deadline = Instant::now() + PATIENCE;
    while !holds().await {
        assert!(Instant::now() < deadline, "the condition never held");
        tokio::time::sleep(Duration::from_millis(10)).await;
    }
}

/// Every file, by its path below the folder. One that goes meanwhile is left out.
pub(crate) fn files_below(root: &Path) -> BTreeMap<PathBuf, Vec<u8>> {
    let mut files = BTreeMap::new();
    let mut folders = vec![root.to_owned()];
    while let Some(folder) = folders.pop() {
        for path in fs::read_dir(folder).into_iter().flatten().map(|found| found.unwrap().path()) {
            if path.is_dir() {
                folders.push(path);
            } else if let Ok(bytes) = fs::read(&path) {
                files.insert(path.strip_prefix(root).unwrap().to_owned(), bytes);
            }
        }
    }
    files
}

/// Says that a test was skipped, or fails it if `AGTP_NO_SKIPS` is set.
pub(crate) fn skip(needs: &str) {
    let test = std::thread::current().name().unwrap_or_default().to_owned();
    assert!(std::env::var_os("AGTP_NO_SKIPS").is_none(), "{test} needs {needs}");
    // Written directly, since the test runner hides what `eprintln!` prints.
    std::io::stderr().write_all(format!("SKIPPED {test}: it needs {needs}\n").as_bytes()).unwrap();
}

/// Whether a program is there. If not, the test is skipped.
pub(crate) fn has(program: &str, harmless_argument: &str) -> bool {
    let is_there = Command::new(program)
        .arg(harmless_argument)
        .output()
        .is_ok_and(|output| output.status.success());
    if !is_there {
        skip(program);
    }
    is_there
}

/// The interpreter in `AGTP_PYTHON`, or else `python3`, if it has these modules. If not, the test
/// is skipped.
pub(crate) fn python_with(modules: &str) -> Option<String> {
    let python = std::env::var("AGTP_PYTHON").unwrap_or_else(|_| "python3".to_owned());
    has(&python, &format!("-cimport {modules}")).then_some(python)
}

/// Runs a script of `outsiders/`, and returns the JSON that it prints.
#[track_caller]
pub(crate) fn run_outsider(python: &str, script: &str, arguments: &[&str]) -> Value {
    Ran::of(outsider(python, script).args(arguments)).json()
}

pub(crate) fn outsider(python: &str, script: &str) -> Command {
    let mut command = Command::new(python);
    command
        .arg("-B")
        .arg(format!("{}/../../tests/blackbox/outsiders/{script}", env!("CARGO_MANIFEST_DIR")));
    command
}

/// The status and body of a GET, by curl.
pub(crate) fn get(url: &str) -> (u16, String) {
    let ran =
        Ran::of(Command::new("curl").args(["-sS", "--noproxy", "*", "-w", "%{http_code}", url]));
    let (body, status) = ran.stdout.split_at(ran.stdout.len() - 3);
    (status.parse().unwrap(), body.to_owned())
}

/// The folder of outside test data. Without it, the test is skipped.
pub(crate) fn vectors() -> Option<PathBuf> {
    let folder = std::env::var_os("AGTP_VECTORS").map(PathBuf::from);
    if folder.is_none() {
        skip("AGTP_VECTORS");
    }
    folder
}
