//! Witnesses and tiles, against the witness `aics-witness` and the monitor `aics-tlog`.

use std::{
    fs,
    io::{BufRead, BufReader},
    net::TcpListener,
    process::{Child, Command, Stdio},
};

use agtp_model::AuditId;
use serde_json::{Value, json};
use tempfile::TempDir;

use super::{assert_has, audit, find};
use crate::{backup::empty_site, cluster::Nodes, export::text, harness::*};

const ADMIN: &str = "[admin]\nlisten = '127.0.0.1:0'\n";

/// A witness's process, which knows one log.
struct Witness {
    process: Child,
    key: String,
    url: String,
    folder: TempDir,
}

impl Witness {
    fn of(site: &Site, name: &str) -> Self {
        let folder = tempfile::tempdir().unwrap();
        let log = site.run(&["audit", "vkey", "--dir", "DIR"]).json();
        let [origin, vkey] = ["origin", "vkey"].map(|field| log[field].as_str().unwrap());
        let init = ["init", "--name", name, "--listen", "127.0.0.1:0"];
        let key = Ran::of(command(&folder).args(init)).stdout.trim().to_owned();
        let added = Ran::of(command(&folder).args(["add-log", "--origin", origin, "--vkey", vkey]));
        assert_eq!(added.code, Some(0), "{added:?}");
        let mut process = command(&folder).arg("serve").stderr(Stdio::piped()).spawn().unwrap();
        let mut lines =
            BufReader::new(process.stderr.take().unwrap()).lines().map_while(Result::ok);
        let url = lines.find_map(|line| {
            Some(line.split_once("listening on ")?.1.split(' ').next()?.to_owned())
        });
        std::thread::spawn(move || lines.count());
        Self { process, key, url: url.unwrap(), folder }
    }

    fn entry(&self) -> String {
        format!("[[audit.witnesses]]\nurl = '{}'\nkey = '{}'\n", self.url, self.key)
    }
}

impl Drop for Witness {
    fn drop(&mut self) {
        let _ = self.process.kill();
        let _ = self.process.wait();
    }
}

fn command(folder: &TempDir) -> Command {
    let mut command = Command::new("aics-witness");
    command.current_dir(folder.path());
    command
}

fn has_tools() -> bool {
    ["aics-witness", "aics-tlog", "curl"].iter().all(|program| has(program, "--version"))
}

async fn write(stage: &Stage, value: usize) {
    stage.call("writer", "SET", NOTE, json!({"value": value})).await.ok();
}

#[tokio::test]
async fn a_witness_cosigns_one_history_and_refuses_its_fork() {
    if !has_tools() {
        return;
    }
    let site = cast(Site::new(""));
    let witness = Witness::of(&site, "witness.example/one");
    site.write("agtp-server.toml", witness.entry());
    let demand = ["--witness", &witness.key];
    let stage = Stage::on(site);
    write(&stage, 0).await;
    let report = stage.verify(&demand);
    assert_eq!(report["verdict"], "intact", "{report} {}", stage.site.log());
    assert_eq!(each(&report["cosigners"], "name"), json!(["witness.example/one"]));

    // A dishonest operator copies the folder, with its keys, and lets both go on.
    let Stage { host, site } = stage;
    drop(host);
    let fork = empty_site(&site);
    assert!(
        Command::new("cp").arg("-a").args([site.dir(), fork.dir()]).status().unwrap().success()
    );
    let stage = Stage::on(site);
    write(&stage, 1).await;
    assert_eq!(stage.verify(&demand)["verdict"], "intact");
    let fork = Stage::on(fork);
    for value in 0..20 {
        write(&fork, value).await;
    }
    assert_eq!(fork.verify(&["--whole"])["verdict"], "intact");
    let report = fork.verify(&demand);
    assert_eq!(report["verdict"], "indeterminate");
    assert_has(&report["doubt"].to_string(), &["0 of the 1 cosignatures"]);
    assert_has(&fork.site.log(), &["a witness has not cosigned"]);
    let evidence = Ran::of(command(&witness.folder).arg("evidence")).json();
    assert_ne!(evidence, json!([]));
    assert_eq!(stage.verify(&demand)["verdict"], "intact");
}

#[tokio::test]
async fn a_witness_goes_on_cosigning_for_a_clusters_next_leader() {
    if !has_tools() {
        return;
    }
    let site = cast(Site::new(""));
    let witness = Witness::of(&site, "witness.example/one");
    site.write("agtp-server.toml", witness.entry());
    let Some(nodes) = Nodes::new(site, 2) else { return };
    for (value, node) in nodes.all.iter().enumerate() {
        node.site.run(&["cluster", "handover", "DIR"]).json();
        write(node, value).await;
        let report = node.verify(&["--witness", &witness.key]);
        assert_eq!(report["verdict"], "intact", "{report}");
    }
    assert_eq!(Ran::of(command(&witness.folder).arg("evidence")).json(), json!([]));
}

#[tokio::test]
async fn a_witness_that_hangs_costs_a_metric_and_a_quorum_does_without_it() {
    if !has_tools() {
        return;
    }
    let site = cast(Site::new(""));
    let [up, mut hung] = ["up.example", "hung.example"].map(|name| Witness::of(&site, name));
    let silent = TcpListener::bind("127.0.0.1:0").unwrap();
    hung.url = format!("http://{}", silent.local_addr().unwrap());
    site.write("agtp-server.toml", format!("{ADMIN}{}{}", hung.entry(), up.entry()));
    let stage = Stage::on(site);
    write(&stage, 0).await;
    let both = ["--witness", &up.key, "--witness", &hung.key];
    assert_eq!(stage.verify(&both)["verdict"], "indeterminate");
    assert_eq!(stage.verify(&[&both[..], &["--quorum", "1"]].concat())["verdict"], "intact");
    assert_eq!(
        audit(
            &stage,
            &["verify", "/", "--witness", &up.key, "--witness", &up.key, "--quorum", "2"]
        )
        .code,
        Some(2)
    );
    drop(silent);
    let metrics = || get(&format!("{}/metrics", stage.host.others[0])).1;
    until(async || metrics().contains("agtp_witness_failing{witness=\"hung.example\"} 1")).await;
    assert_has(&metrics(), &["agtp_witness_failing{witness=\"up.example\"} 0"]);

    // The cosigned checkpoint is kept, and is served when no witness is left.
    drop(up);
    let stage = stage.restart();
    let shown = stage.call("anonymous", "INSPECT", "/", json!({"target": "checkpoint"})).await.ok();
    assert_has(shown["cosigned_checkpoint"].as_str().unwrap(), &["— up.example "]);
}

#[tokio::test]
async fn the_vkey_outlasts_a_rotation_and_a_restored_host_says_what_it_continues() {
    let stage = Stage::new("");
    let vkey = |stage: &Stage| audit(stage, &["vkey"]).json();
    let first = vkey(&stage);
    let demand = ["--vkey", first["vkey"].as_str().unwrap()];
    stage.site.run(&["key", "rotate", "DIR"]).json();
    assert_eq!(vkey(&stage), first);
    assert_eq!(stage.verify(&demand)["verdict"], "intact");

    let backup = stage.site.path("backup");
    stage.site.run(&["backup", "DIR", "--out", text(&backup)]).json();
    let copy = empty_site(&stage.site);
    copy.run(&["restore", "--accept-loss", text(&backup), "DIR"]).json();
    let at_rest = copy.run(&["audit", "vkey", "--dir", "DIR"]).json();
    let copy = Stage::on(copy).restart();
    assert!(vkey(&copy) == at_rest && at_rest["origin"] != first["origin"]);
    let event = find(&copy, &["--event-type", "host-restored"])[0].take();
    assert_eq!(
        [&event["previous_log_origin"], &event["log_vkey"]],
        [&first["origin"], &at_rest["vkey"]]
    );
    assert_eq!(copy.verify(&["--whole"])["verdict"], "intact");
    assert_eq!(copy.verify(&demand)["verdict"], "indeterminate");
}

#[cfg(feature = "http")]
#[tokio::test]
async fn a_standard_monitor_follows_the_tiles() {
    if !has_tools() {
        return;
    }
    let site = cast(Site::new(""));
    let witness = Witness::of(&site, "witness.example");
    let gateway =
        "[http]\nlisten = '127.0.0.1:0'\nagent = 'writer'\n[storage]\nepoch_entries = 64\n";
    site.write("agtp-server.toml", format!("{gateway}{}", witness.entry()));
    let stage = Stage::on(site);
    let tiles = format!("{}/.well-known/agtp/log", stage.host.others[0]);
    let vkey = audit(&stage, &["vkey"]).json()["vkey"].take();
    let monitor = |arguments: &[&str]| {
        let mut command = Command::new("aics-tlog");
        command.args(arguments).args(["--tiles", &tiles, "--log-key", vkey.as_str().unwrap()]);
        let ran = Ran::of(
            command.args(["--witness-key", &witness.key, "--quorum", "1"]).env("no_proxy", "*"),
        );
        assert_eq!(ran.code, Some(0), "{ran:?}");
    };
    let [old, served] = ["old", "served"].map(|name| stage.site.path(name));
    let cosign = || audit(&stage, &["checkpoint"]).json()["checkpoint"].take();
    fs::write(&old, cosign().as_str().unwrap()).unwrap();
    let flood = ["bench", "SET", NOTE, "-d", r#"{"value": 2}"#, "--dir", "DIR", "-n", "600"];
    stage.site.run(&flood).json();
    let last: Value = audit(&stage, &["find", "--method", "SET", "-n", "300"]).json()[0].take();
    cosign();
    monitor(&["verify-consistency", "--old-checkpoint", text(&old)]);
    let place = last["position"].to_string();
    monitor(&["verify-inclusion", "--index", &place, "--entry-out", text(&served)]);
    let id: AuditId = last["audit_id"].as_str().unwrap().parse().unwrap();
    assert_eq!(fs::read(served).unwrap(), id.0);
    for path in ["tile/0/999", "tile/0/000.p/256", "tile/64/000", "tile/0/0", "other"] {
        assert_eq!(get(&format!("{tiles}/{path}")).0, 404, "{path}");
    }
    stage.configure(format!("{gateway}[audit]\nread_acl = 'operator_only'")).await;
    assert_eq!(get(&format!("{tiles}/checkpoint")).0, 403);
}
