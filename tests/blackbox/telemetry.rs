//! Spans, metrics and logs, read by OpenTelemetry's and Prometheus's own code.

use std::{
    io::{BufRead, BufReader},
    path::Path,
    process::{Command, Stdio},
    time::Duration,
};

use agtp_upstream::UPSTREAM_ERRORS;
use serde_json::{Value, json};

use crate::{
    delegation::order,
    harness::*,
    peers::introduce,
    recipes::compose,
    upstreams::{Backend, TRUST},
};

const TRACE: &str = "0af7651916cd43dd8448eb211c80319c";
const PARENT: &str = "b7ad6b7169203331";

fn exporting(site: Site, port: &str, more: &[(&str, &str)]) -> Stage {
    let mut command = site.command(&["serve", "DIR", "--listen", "127.0.0.1:0"]);
    command
        .env("OTEL_EXPORTER_OTLP_ENDPOINT", format!("http://127.0.0.1:{port}"))
        .env("NO_PROXY", "127.0.0.1");
    command.env("OTEL_BSP_SCHEDULE_DELAY", "20").envs(more.iter().copied());
    Stage { host: site.start(command), site }
}

struct Collector {
    _process: Running,
    port: String,
    file: std::path::PathBuf,
}

impl Collector {
    fn start(python: &str, site: &Site) -> Self {
        Self::start_with(python, site, None)
    }

    fn start_with(python: &str, site: &Site, certificates: Option<&Path>) -> Self {
        let file = site.path("spans.jsonl");
        let mut command = outsider(python, "collector.py");
        let mut process =
            command.arg(&file).args(certificates).stdout(Stdio::piped()).spawn().unwrap();
        let port = BufReader::new(process.stdout.take().unwrap()).lines().next().unwrap().unwrap();
        Self {
            _process: Running { process, address: String::new(), others: Vec::new() },
            port,
            file,
        }
    }

    /// Those of `TRACE`.
    fn spans(&self) -> Vec<Value> {
        let text = std::fs::read_to_string(&self.file).unwrap_or_default();
        let spans = text.lines().filter_map(|line| serde_json::from_str::<Value>(line).ok());
        spans.filter(|span| span["trace"] == TRACE).collect()
    }
}

#[tokio::test]
async fn each_step_of_a_run_is_a_span_below_its_request() {
    let Some(python) = python_with("opentelemetry.proto") else { return };
    let site = probe_site("");
    let collector = Collector::start(&python, &site);
    site.agent("clerk", &["--kind", "clerk"]);
    site.agent("bank", &["--kind", "bank"]);
    let stage = exporting(site, &collector.port, &[]);
    let model = StandIn::start(Duration::ZERO);
    let talk = json!({"name": "a", "model": model.port, "waits": ["sleep"], "is_fragile": false});
    let request = call("SUBMIT", "/agents/clerk/conversations", json!({"value": talk}));
    stage
        .send("writer", &request.header("traceparent", &format!("00-{TRACE}-{PARENT}-01")))
        .await
        .ok();

    let below = |parent: &Value| {
        Vec::from_iter(collector.spans().into_iter().filter(|span| span["parent"] == *parent))
    };
    until(async || !below(&json!(PARENT)).is_empty()).await;
    let steps = below(&below(&json!(PARENT))[0]["id"]);
    let named = |name: &str| {
        steps
            .iter()
            .find(|span| span["name"] == name)
            .unwrap_or_else(|| panic!("{name}: {:#}", json!(steps)))
    };
    for name in ["step first", "step left", "step right", "sleep"] {
        assert!(named(name)["agtp.audit_id"].is_string());
    }
    assert_eq!(below(&named("call INSERT /agents/bank/postings")["id"]).len(), 1);
}

#[tokio::test]
async fn one_trace_follows_a_request_wherever_its_work_is_done() {
    let Some(python) = python_with("opentelemetry.proto") else { return };
    let (home, far) = (probe_site(""), cast(Site::new(TRUST)));
    let collector = Collector::start(&python, &home);
    let port = &collector.port;

    let backend = Backend::start(&far, |_| Some((200, "{}".to_owned()))).await;
    home.agent("boss", &["--scope", "agents:delegate"]);
    far.agent("tally", &[]);
    far.write("handlers/traced.py", include_str!("handlers/traced.py"));
    far.write(
        "endpoints/begin.json",
        endpoint("SUBMIT", "/begin", "traced.begin", json!({"agent": "tally"})),
    );
    far.write(
        "endpoints/later.json",
        endpoint("QUERY", "/later", "traced.later", json!({"agent": "tally"})),
    );
    let upstream = json!({"type": "external_service", "method": "GET", "url": backend.url});
    mirror(&far, "QUERY", "/rooms", json!({"handler": upstream, "errors": UPSTREAM_ERRORS}));
    compose(&far, json!([{"name": "trip", "steps": [{"method": "QUERY", "path": "/rooms"}]}]));
    let home = exporting(home, port, &[("OTEL_EXPORTER_OTLP_HEADERS", "x-tenant=home")]);
    let far = exporting(far, port, &[("OTEL_SERVICE_NAME", "far")]);
    introduce(&home, &far, "agents = ['tally']").await;
    introduce(&far, &home, TRUST).await;

    let chain = home
        .credentials("boss")
        .delegate(far.id("tally"), Default::default(), Duration::from_secs(60), None)
        .unwrap();
    let task = call("DELEGATE", "/", order(&chain, json!({"method": "SUBMIT", "path": "/begin"})));
    let reply = home
        .send(
            "boss",
            &task
                .header("traceparent", &format!("00-{TRACE}-{PARENT}-01"))
                .header("Budget-Limit", "tokens=5"),
        )
        .await;
    let seen_in_python = reply.ok()["result"].take();
    let spans = || collector.spans();
    until(async || spans().len() == 6).await;
    let below = |parent: &Value, ending: &str| {
        let is_it = |span: &Value| {
            span["parent"] == *parent && span["agtp.path"].as_str().unwrap().ends_with(ending)
        };
        spans().into_iter().find(is_it).unwrap_or_else(|| panic!("{ending}: {:#}", json!(spans())))
    };
    let first = below(&json!(PARENT), "/");
    assert_eq!(
        [&first["agtp.audit_id"], &first["service.name"], &first["tenant"]],
        [&json!(reply.record().audit_id()), &json!("agtp-host"), &json!("home")]
    );
    let turn = below(&below(&first["id"], "/")["id"], "/begin");
    let as_parent = |span: &Value| format!("00-{TRACE}-{}-01", span["id"].as_str().unwrap());
    assert_eq!(
        (&turn["service.name"], seen_in_python),
        (&json!("far"), json!({"traceparent": as_parent(&turn), "left": "tokens=2"}))
    );
    assert_eq!(below(&turn["id"], "/later")["agtp.reminder"], "later");
    let step = below(&below(&turn["id"], "/trip")["id"], "/rooms");
    assert!(backend.requests.lock().unwrap()[0].contains(&as_parent(&step)));
}

/// Writes `ca`, and `collector` and `client` below it, each as a `.crt` and a `.key`.
fn issue_certificates(folder: &Path) {
    let script = "new='openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes'
        $new -subj /CN=ca -keyout ca.key -out ca.crt
        for name in collector client; do
          $new -subj /CN=$name -keyout $name.key -out $name.crt -CA ca.crt -CAkey ca.key \\
            -addext basicConstraints=CA:false -addext subjectAltName=IP:127.0.0.1
        done";
    let ran = Ran::of(Command::new("sh").args(["-ec", script]).current_dir(folder));
    assert_eq!(ran.code, Some(0), "{ran:?}");
}

#[tokio::test]
async fn spans_reach_a_collector_with_a_private_ca_that_asks_for_a_certificate() {
    let Some(python) = python_with("opentelemetry.proto").filter(|_| has("openssl", "version"))
    else {
        return;
    };
    let site = cast(Site::new(""));
    issue_certificates(site.dir());
    let collector = Collector::start_with(&python, &site, Some(site.dir()));
    let as_windows_saves_it =
        std::fs::read_to_string(site.path("ca.crt")).unwrap().replace('\n', "\r\n");
    site.write("Roots.pem", format!("\u{feff}{as_windows_saves_it}"));
    let [roots, certificate, key] =
        ["Roots.pem", "client.crt", "client.key"].map(|name| site.path(name).display().to_string());
    let url = format!("https://127.0.0.1:{}", collector.port);
    let variables = [
        ("OTEL_EXPORTER_OTLP_ENDPOINT", url.as_str()),
        ("OTEL_EXPORTER_OTLP_CERTIFICATE", "for-other-signals.pem"),
        ("OTEL_EXPORTER_OTLP_TRACES_CERTIFICATE", &roots),
        ("OTEL_EXPORTER_OTLP_CLIENT_CERTIFICATE", &certificate),
        ("OTEL_EXPORTER_OTLP_CLIENT_KEY", &key),
    ];
    let stage = exporting(site, &collector.port, &variables);
    let parent = format!("00-{TRACE}-{PARENT}-01");
    stage
        .call_with("reader", ("traceparent", &parent), ("QUERY", ECHOES), json!({"text": "a"}))
        .await
        .ok();
    until(async || !collector.spans().is_empty()).await;
}

#[test]
fn a_wrong_certificate_variable_is_named_before_the_host_starts() {
    let site = Site::new("");
    let (certificate, key) = ("keys/tls.crt", "keys/tls.key");
    let cases: [(&[(&str, &str)], &str); 6] = [
        (&[("CERTIFICATE", "gone.pem")], "OTLP_CERTIFICATE: gone.pem: there is no such file"),
        (&[("TRACES_CERTIFICATE", key)], "OTLP_TRACES_CERTIFICATE: it has no PEM certificate"),
        (&[("CLIENT_CERTIFICATE", certificate)], "set OTEL_EXPORTER_OTLP_CLIENT_KEY too"),
        (&[("CLIENT_KEY", key)], "set OTEL_EXPORTER_OTLP_CLIENT_CERTIFICATE too"),
        (&[("CLIENT_CERTIFICATE", certificate), ("CLIENT_KEY", certificate)], "name a PEM key"),
        (&[("CLIENT_CERTIFICATE", certificate), ("CLIENT_KEY", "keys/signing.key")], "KeyMismatch"),
    ];
    // A host that starts after all must not hang the test.
    let taken = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    let address = taken.local_addr().unwrap().to_string();
    for (variables, expected) in cases {
        let mut command = site.command(&["serve", "DIR", "--listen", &address]);
        command
            .current_dir(site.dir())
            .env("OTEL_EXPORTER_OTLP_ENDPOINT", format!("https://{address}"));
        command.envs(
            variables.iter().map(|(name, file)| (format!("OTEL_EXPORTER_OTLP_{name}"), file)),
        );
        let ran = Ran::of(&mut command);
        assert!(ran.code == Some(2) && ran.stderr.contains(expected), "{expected}: {ran:?}");
    }
}

#[tokio::test]
async fn a_collector_that_never_answers_holds_up_no_request_and_no_stop() {
    let silent = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    let patient = [("OTEL_EXPORTER_OTLP_TIMEOUT", "3600000"), ("OTEL_BSP_MAX_QUEUE_SIZE", "8")];
    let mut stage =
        exporting(cast(Site::new("")), &silent.local_addr().unwrap().port().to_string(), &patient);
    let reader = stage.client("reader");
    for _ in 0..200 {
        soon(reader.send(&call("QUERY", ECHOES, json!({"text": "a"})))).await.unwrap().ok();
    }
    silent.accept().unwrap();
    stage.terminate();
    until(async || stage.host.process.try_wait().unwrap().is_some_and(|status| status.success()))
        .await;
}

#[tokio::test]
async fn metrics_count_what_happened_under_few_labels_and_a_draining_host_is_not_ready() {
    let Some(python) = python_with("prometheus_client").filter(|_| has("curl", "--version")) else {
        return;
    };
    let stage = Stage::with_probe("[admin]\nlisten = '127.0.0.1:0'");
    let page = |path: &str| get(&format!("{}{path}", stage.host.others[0]));
    let scrape = || run_outsider(&python, "scrape.py", &[&page("/metrics").1]);
    let (writer, gate) = (stage.client("writer"), stage.site.path("gate"));
    for number in 0..20 {
        writer
            .send(&call("QUERY", &format!("/agents/nobody-{number}/x"), Value::Null))
            .await
            .unwrap();
    }
    stage.call("writer", "INSERT", TALLIES, json!({"then": "panic"})).await;
    let held = stage.hold("writer", call("INSERT", TALLIES, json!({"gate": gate})), &gate).await;
    let samples = scrape();
    for (name, value) in [
        ("responses_total 404", 20.0),
        ("responses_total 500", 1.0),
        ("response_seconds_bucket +Inf", 21.0),
        ("agent_restarts_total", 1.0),
        ("waiting_requests", 1.0),
        ("disk_low", 0.0),
    ] {
        assert_eq!(samples[format!("agtp_{name}")].as_f64(), Some(value), "{name}");
    }
    for name in [
        "commit_batches_sum",
        "sync_seconds_sum",
        "disk_free_bytes",
        "connections",
        "response_seconds_sum",
    ] {
        assert!(samples[format!("agtp_{name}")].as_f64().unwrap() > 0.0, "{name}");
    }
    assert!(!samples.to_string().contains("nobody"));

    assert_eq!([page("/healthz").0, page("/readyz").0], [200, 200]);
    stage.terminate();
    until(async || page("/readyz").0 == 503).await;
    assert_eq!(page("/healthz").0, 200);
    std::fs::remove_file(gate).unwrap();
    held.await.unwrap().unwrap().ok();
}

#[tokio::test]
async fn a_json_log_has_one_object_to_a_line() {
    let site = cast(Site::new(""));
    let stage = Stage {
        host: site.start(site.command(&[
            "serve",
            "DIR",
            "--listen",
            "127.0.0.1:0",
            "--log-format",
            "json",
        ])),
        site,
    };
    stage.call("reader", "SET", NOTE, json!({"value": 1})).await;
    until(async || stage.site.log().contains("refused")).await;
    let lines: Vec<Value> =
        stage.site.log().lines().map(|line| serde_json::from_str(line).unwrap()).collect();
    let last = lines.last().unwrap();
    assert_eq!(
        [&last["level"], &last["status"], &last["path"]],
        [&json!("WARN"), &json!(455), &json!(NOTE)]
    );
}

#[tokio::test]
async fn metrics_keep_their_names_and_types() {
    if !has("curl", "--version") {
        return;
    }
    let stage = Stage::new("[admin]\nlisten = '127.0.0.1:0'");
    let scrape = || get(&format!("{}/metrics", stage.host.others[0]));
    assert_eq!(scrape().0, 200, "before any response");
    stage.call("reader", "DESCRIBE", "/", Value::Null).await.ok();
    let (_, page) = scrape();
    assert_eq!(
        Vec::from_iter(page.lines().filter_map(|line| line.strip_prefix("# TYPE agtp_"))),
        [
            "responses_total counter",
            "response_seconds histogram",
            "unanswered_total counter",
            "connections gauge",
            "connections_turned_away_total counter",
            "awake_agents gauge",
            "waiting_requests gauge",
            "waiting_requests_max gauge",
            "agent_restarts_total counter",
            "drifted_outputs_total counter",
            "parked_agents gauge",
            "commit_batches summary",
            "sync_seconds summary",
            "held_reminders gauge",
            "open_runs gauge",
            "blocked_runs gauge",
            "log_entries gauge",
            "log_unindexed_entries gauge",
            "disk_free_bytes gauge",
            "disk_low gauge",
            "compaction_lacks_room gauge",
        ]
    );
    let bounds = page.lines().filter_map(|line| line.split_once("{le=\"")?.1.split('"').next());
    let bounds = Vec::from_iter(bounds);
    assert_eq!(bounds.len(), 20);
    assert_eq!([bounds[0], bounds[18], bounds[19]], ["0.000128", "33.554432", "+Inf"]);
}
