//! Restate from npm, with its defaults, on loopback and with its telemetry off.

use std::{
    fs,
    net::TcpListener,
    path::Path,
    process::{Command, Stdio},
};

use serde_json::json;

use crate::{
    measure::WRITE,
    peer::{Peer, post_once_ready, start_printing},
    support::Running,
};

const PACKAGES: [&str; 2] = ["@restatedev/restate-server@1.8.1", "@restatedev/restate-sdk@1.17.2"];
pub(crate) const SET_NOTE: &str = "/notes/{n}/set";

/// `None` without Node 22 or later.
pub(crate) fn start() -> Option<Peer> {
    let is_recent = Command::new("node")
        .args(["-e", "process.exit(+(parseInt(process.versions.node) < 22))"])
        .status();
    if !is_recent.is_ok_and(|status| status.success()) {
        println!("SKIPPED Restate: it needs Node 22 or later on PATH\n");
        return None;
    }
    let folder = Path::new(env!("CARGO_TARGET_TMPDIR")).join("restate");
    fs::create_dir_all(&folder).unwrap();
    fs::write(folder.join("services.mjs"), include_str!("programs/restate.mjs")).unwrap();
    let mut npm = Command::new("npm");
    npm.args(["install", "--silent", "--ignore-scripts", "--no-audit", "--prefix"])
        .arg(&folder)
        .args(PACKAGES);
    assert!(
        folder.join("node_modules/.package-lock.json").exists() || npm.status().unwrap().success()
    );

    let service = start_printing(
        Command::new("node").arg(folder.join("services.mjs")).env("RESTATE_LOGGING", "ERROR"),
    );

    let data = tempfile::tempdir_in(&folder).unwrap();
    let free = [(); 3].map(|()| TcpListener::bind("127.0.0.1:0").unwrap());
    let [ingress, admin, node] = free.map(|free| free.local_addr().unwrap().to_string());
    let package = if cfg!(target_arch = "aarch64") {
        "restate-server-linux-arm64"
    } else {
        "restate-server-linux-x64"
    };
    let mut command =
        Command::new(folder.join(format!("node_modules/@restatedev/{package}/bin/restate-server")));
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

    let deployment = json!({"uri": format!("http://{}", service.address)}).to_string();
    post_once_ready(&admin, "/deployments", &deployment);
    post_once_ready(&server.address, "/notes/0/set", WRITE[3]);
    let restate = Peer { processes: vec![server, service], _data: data };
    // Node compiles what is hot.
    restate.load(SET_NOTE, WRITE[3], 1000);
    Some(restate)
}
