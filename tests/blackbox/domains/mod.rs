//! Hosts that find and believe each other by their domains, with dnsmasq as their DNS.

mod anchors;
mod reach;
mod strangers;

use std::{
    net::{Ipv4Addr, TcpListener, TcpStream},
    process::{Child, Command},
    sync::atomic::{AtomicU8, Ordering::SeqCst},
};

use rcgen::{BasicConstraints, CertificateParams, CertifiedIssuer, IsCa, KeyPair};
use serde_json::{Value, json};

use crate::harness::*;

const RELAY: &str = r#"
from agtp_host import CallError, Kind

relay = Kind("relay")

@relay.on("RELAY", "/calls")
async def in_a_turn(order: dict, cx) -> dict:
    try:
        return {"result": await cx.acall(order["method"], order["uri"], order["input"])}
    except CallError as error:
        return {"refused": f"{error.status} {error.reason}"}
"#;

/// A DNS server for `.example`, and an authority that every host on it trusts.
struct Network {
    port: u16,
    records: Vec<String>,
    server: Option<Child>,
    authority: CertifiedIssuer<'static, KeyPair>,
}

/// A loopback address that no other test has, so that each host can have AGTP's own port.
fn own_address() -> Ipv4Addr {
    static LAST: AtomicU8 = AtomicU8::new(1);
    let [.., high, low] = std::process::id().to_be_bytes();
    Ipv4Addr::new(127, high | 1, low, LAST.fetch_add(1, SeqCst))
}

impl Network {
    fn new() -> Option<Self> {
        let mut terms = CertificateParams::default();
        terms.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
        terms.distinguished_name.push(rcgen::DnType::CommonName, "trial");
        (has("dnsmasq", "--version") && has("python3", "-V")).then(|| Self {
            port: TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap().port(),
            records: Vec::new(),
            server: None,
            authority: CertifiedIssuer::self_signed(terms, KeyPair::generate().unwrap()).unwrap(),
        })
    }

    /// Starts the server anew, with the records as they are now.
    async fn publish(&mut self) {
        self.stop();
        let flags = "--keep-in-foreground --conf-file=/dev/null --pid-file= --no-resolv --no-hosts --local=/example/ \
            --bind-interfaces --listen-address=127.0.0.1";
        let mut command = Command::new("dnsmasq");
        command.args(flags.split(' ')).arg(format!("--port={}", self.port)).args(&self.records);
        self.server = Some(command.spawn().unwrap());
        until(async || TcpStream::connect(("127.0.0.1", self.port)).is_ok()).await;
    }

    fn stop(&mut self) {
        if let Some(mut server) = self.server.take() {
            server.kill().unwrap();
            server.wait().unwrap();
        }
    }

    fn point(&mut self, name: &str, address: Ipv4Addr) {
        self.records.push(format!("--host-record={name},{address}"));
    }

    fn anchor(&mut self, domain: &str, site: &Site) {
        let record = site.run(&["key", "anchor", "--dir", "DIR"]).json()["txt"].take();
        self.records.push(format!("--txt-record=_agtp.{domain},{}", record.as_str().unwrap()));
    }

    fn remove_anchors(&mut self) {
        self.records.retain(|record| !record.starts_with("--txt"));
    }

    /// Settings that end inside `[reach]`.
    fn settings(&self, domain: &str) -> String {
        format!(
            "[server]\ndomain = '{domain}'\n[limits]\npeer_recheck_seconds = 1\n[upstreams]\nextra_roots = ['ca.crt']\n\
             [reach]\ndns_servers = ['127.0.0.1:{}']\n",
            self.port
        )
    }

    /// A deployment with a certificate for its domain, whose `agtp.` name has the address that is returned.
    fn site(&mut self, domain: &str, settings: &str) -> (Site, Ipv4Addr) {
        let mut site = Site::new(&(self.settings(domain) + settings));
        site.program = site.program.with_file_name("examples/probe-host");
        let key = KeyPair::generate().unwrap();
        let names = ["", "agtp.", "edge."].map(|prefix| format!("{prefix}{domain}"));
        let certificate = CertificateParams::new(names).unwrap().signed_by(&key, &self.authority);
        site.write("ca.crt", self.authority.pem());
        site.write("keys/tls.crt", certificate.unwrap().pem());
        site.write("keys/tls.key", key.serialize_pem());
        let address = own_address();
        self.point(&format!("agtp.{domain}"), address);
        (site, address)
    }
}

impl Drop for Network {
    fn drop(&mut self) {
        self.stop();
    }
}

fn serve((site, address): (Site, Ipv4Addr)) -> Stage {
    let command = site.command(&["serve", "DIR", "--listen", &format!("{address}:4480")]);
    Stage { host: site.start(command), site }
}

/// Adds the agent `relay`, which makes any call that it is told to.
fn add_relay(site: &Site, flags: &[&str]) {
    site.write("handlers/relay.py", RELAY);
    site.agent(
        "relay",
        &[&["--kind", "relay", "--scope", "mail:send,knowledge:query"], flags].concat(),
    );
}

/// The result of such a call, or its status and reason.
async fn relay(stage: &Stage, method: &str, uri: &str) -> Value {
    let input = if method == "QUERY" { json!({"text": "hi"}) } else { json!({"value": 1}) };
    let order = json!({"method": method, "uri": uri, "input": input});
    let mut answer = stage.call("operator", "RELAY", "/agents/relay/calls", order).await.ok();
    answer.get_mut("refused").map(Value::take).unwrap_or_else(|| answer["result"].take())
}

const LET_IN: &str = "private_networks = ['127.0.0.0/8']\n[trust]\nstrangers = true\nstranger_domains = ['*']\n\
    stranger_scope = { tier_1 = ['mail:send', 'knowledge:query'], tier_2 = ['knowledge:query'] }\n";

#[test]
fn the_two_companies_trade_across_kills_and_an_auditor_checks_both() {
    if Network::new().is_none() || !has("openssl", "version") {
        return;
    }
    let programs = std::path::Path::new(env!("CARGO_BIN_EXE_agtp-host")).parent().unwrap();
    let path = format!("{}:{}", programs.display(), std::env::var("PATH").unwrap());
    let tour = concat!(env!("CARGO_MANIFEST_DIR"), "/../../examples/two-companies/tour");
    let ran =
        Ran::of(Command::new(tour).env("PATH", path).env("TMPDIR", env!("CARGO_TARGET_TMPDIR")));
    assert_eq!(ran.code, Some(0), "{}{}", ran.stdout, ran.stderr);
    // The run's purchase is the first, and the one by hand only the second.
    let mut rest = ran.stdout.as_str();
    for expected in ["tea-sencha", r#""order": 1"#, "intact", r#""order": 2"#, "agent-retired"] {
        rest = rest.split_once(expected).unwrap_or_else(|| panic!("{expected}: {}", ran.stdout)).1;
    }
}
