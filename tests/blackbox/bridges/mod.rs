//! MCP, A2A, HTTP and QUIC, driven by clients and servers that others wrote.

mod a2a;
mod a2a_tasks;
mod gateway;
mod hosted_mcp;
mod http_habits;
mod odd_mcp;
mod offered_mcp;
mod runs;
mod transports;

use std::{collections::BTreeMap, process::Command};

use serde_json::{Value, json};

use crate::harness::*;

const HTTP: &str = "[http]\nlisten = '127.0.0.1:0'\nagent = 'writer'\n";

/// A response as curl saw it.
#[derive(Debug)]
struct Fetched {
    status: u16,
    headers: BTreeMap<String, Vec<String>>,
    text: String,
}

impl Fetched {
    fn body(&self) -> Value {
        serde_json::from_str(&self.text).unwrap()
    }

    fn header(&self, name: &str) -> &str {
        self.headers.get(name).map_or("(none)", |values| &values[0])
    }

    fn gist(&self) -> String {
        match self.status {
            200 => "200".to_owned(),
            status => format!("{status} {}", self.body()["reason"].as_str().unwrap()),
        }
    }

    fn record(&self) -> Value {
        agtp_wire::signed::Jws::parse(self.header("attribution-record"))
            .unwrap()
            .unverified_payload()
            .unwrap()
    }
}

/// Has curl send no token.
const NO_TOKEN: &str = "Authorization:";

/// A request to the gateway, with a new token unless `headers` has its own. A null body is none.
fn curl(stage: &Stage, (method, path): (&str, &str), headers: &[&str], body: Value) -> Fetched {
    let url = format!("{}{path}", stage.host.others[0].replace("0.0.0.0", "localhost"));
    let mut command = Command::new("curl");
    command.args([
        "-sS",
        "--noproxy",
        "*",
        "-X",
        method,
        "-w",
        "%{stderr}[%{http_code}, %{header_json}]",
        &url,
    ]);
    command
        .arg("--cacert")
        .arg(stage.site.path("keys/tls.crt"))
        .args(headers.iter().flat_map(|header| ["-H", header]));
    if !headers.iter().any(|header| header.starts_with(NO_TOKEN)) {
        command.args(["--oauth2-bearer", &stage.gateway_token(&[])]);
    }
    if !body.is_null() {
        command.args(["-H", "Content-Type: application/json", "-d", &body.to_string()]);
    }
    let ran = Ran::of(&mut command);
    let (status, headers) = serde_json::from_str(&ran.stderr).unwrap_or_else(|_| panic!("{ran:?}"));
    Fetched { status, headers, text: ran.stdout }
}

/// What the Python SDK is offered by a server, and what its calls give.
fn mcp_client(python: &str, mode: &str, calls: &Value, server: &[&str]) -> Value {
    run_outsider(python, "mcp_client.py", &[&[mode, &calls.to_string()], server].concat())
}

fn mcp_command<'a>(site: &'a Site, caller: &'a str) -> [&'a str; 6] {
    [site.program.to_str().unwrap(), "mcp", "--dir", site.dir().to_str().unwrap(), "--as", caller]
}

async fn protocols(stage: &Stage) -> Value {
    let manifest = stage.call("anonymous", "DISCOVER", "/", Value::Null).await.ok();
    json!([each(&manifest["hosted_protocols"], "protocol"), each(&manifest["apis"], "path")])
}
