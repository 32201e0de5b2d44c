//! The host as a container's first process.

use std::{fs, process::Command};

use rustix::process::{Pid, Signal, kill_process};
use serde_json::{Value, json};

use crate::harness::*;

const OWN_PROCESS_IDS: [&str; 4] = ["--map-root-user", "--pid", "--fork", "--kill-child"];

fn serve_as_pid_1(site: &Site) -> Option<Command> {
    let probe = Command::new("unshare").args(OWN_PROCESS_IDS).arg("true").output();
    if !probe.is_ok_and(|output| output.status.success()) {
        skip("permission to run `unshare --pid`");
        return None;
    }
    let mut command = Command::new("unshare");
    command.args(OWN_PROCESS_IDS).arg(&site.program).arg("serve").arg(site.dir());
    command.args(["--listen", "127.0.0.1:0"]);
    Some(command)
}

fn only_child(parent: Pid) -> Pid {
    let parent = parent.as_raw_nonzero();
    let children = fs::read_to_string(format!("/proc/{parent}/task/{parent}/children")).unwrap();
    Pid::from_raw(children.trim().parse().unwrap()).unwrap()
}

#[tokio::test]
async fn as_pid_1_the_host_reaps_orphans_and_still_reloads_and_drains() {
    let site = Site::new("");
    let Some(command) = serve_as_pid_1(&site).filter(|_| has("python3", "-V")) else { return };
    site.write("handlers/orphans.py", include_str!("handlers/orphans.py"));
    site.write("endpoints/leave.json", endpoint("SUBMIT", "/orphans", "orphans.leave", json!({})));
    site.write("endpoints/exists.json", endpoint("QUERY", "/orphans", "orphans.exists", json!({})));
    let mut stage = Stage { host: site.start(command), site };

    let orphan = stage.call("operator", "SUBMIT", "/orphans", Value::Null).await.ok();
    let ask = async || stage.call("operator", "QUERY", "/orphans", json!({"value": orphan})).await;
    until(async || ask().await.ok() == json!(false)).await;

    let first = only_child(Pid::from_child(&stage.host.process));
    kill_process(first, Signal::HUP).unwrap();
    until(async || stage.site.log().contains("INFO reloaded")).await;
    kill_process(first, Signal::TERM).unwrap();
    until(async || stage.host.process.try_wait().unwrap().is_some()).await;
    assert_eq!(stage.host.process.wait().unwrap().code(), Some(0));
    assert!(stage.site.log().contains("draining"));
}

#[tokio::test]
async fn as_pid_1_the_exit_status_tells_a_kill_from_a_fault_in_the_folder() {
    let site = Site::new("");
    let Some(command) = serve_as_pid_1(&site) else { return };
    let mut running = site.start(command);
    kill_process(only_child(only_child(Pid::from_child(&running.process))), Signal::KILL).unwrap();
    until(async || running.process.try_wait().unwrap().is_some()).await;
    assert_eq!(running.process.wait().unwrap().code(), Some(137));

    site.write("agtp-server.toml", "[no_such_table]");
    let refused = site.try_to_start(serve_as_pid_1(&site).unwrap());
    assert_eq!(refused.err().unwrap().code(), Some(2));
}
