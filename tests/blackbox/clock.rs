//! The system's clock is far ahead for a while, and is then corrected. libfaketime plays it.

use std::process::Command;

use serde_json::{Value, json};

use crate::{
    harness::*,
    reminders::{remind, reminders_of},
};

/// A command whose clock is as far ahead as the deployment's file `offset` says, at each reading.
fn shifted(site: &Site, arguments: &[&str]) -> Command {
    let library = Ran::of(Command::new("faketime").args(["-m", "now", "printenv", "LD_PRELOAD"]));
    let mut command = site.command(arguments);
    command.env("LD_PRELOAD", library.stdout.trim());
    command.env("FAKETIME_TIMESTAMP_FILE", site.path("offset")).env("FAKETIME_NO_CACHE", "1");
    command.env("FAKETIME_DONT_FAKE_MONOTONIC", "1").env("FAKETIME_FORCE_MONOTONIC_FIX", "0");
    command
}

fn set_offset(site: &Site, offset: &str) {
    site.write("offset.new", offset);
    std::fs::rename(site.path("offset.new"), site.path("offset")).unwrap();
}

#[tokio::test]
async fn signed_callers_and_reminders_go_on_once_the_clock_is_corrected() {
    if !has("faketime", "--version") {
        return;
    }
    for restarts in [false, true] {
        let site = probe_site("");
        site.agent("probe", &["--kind", "probe"]);
        set_offset(&site, "+0");
        let host = site.start(shifted(&site, &["serve", "DIR", "--listen", "127.0.0.1:0"]));
        let mut stage = Stage { host, site };
        let read = call("QUERY", TALLIES, Value::Null);
        let early = read.to_request(&stage.credentials("writer")).unwrap();
        stage.connect("anonymous").await.exchange(&early).await.unwrap().ok();
        let alarm = json!({"method": "INSERT", "path": "/tallies", "every_millis": 200});
        remind(&stage, "probe", alarm).await;

        set_offset(&stage.site, "+400d");
        let mut signed_ahead = shifted(&stage.site, &["call", "QUERY", TALLIES, "--dir", "DIR"]);
        let ahead = Ran::of(&mut signed_ahead).json().as_u64().unwrap();
        let tally =
            async |stage: &Stage| stage.send("operator+cert", &read).await.ok().as_u64().unwrap();
        until(async || tally(&stage).await > ahead + 1).await;

        set_offset(&stage.site, "+0");
        if restarts {
            stage = stage.restart();
        }
        // The seconds in which signatures were accepted before stay closed, and those pass.
        until(async || stage.send("writer", &read).await.gist() == "200").await;
        let replay = stage.connect("anonymous").await.exchange(&early).await.unwrap();
        assert_eq!(replay.gist(), "401 possession-unproven");
        let corrected = tally(&stage).await;
        until(async || tally(&stage).await > corrected + 2).await;
        assert_eq!(reminders_of(&stage, "probe").await.len(), 1);
    }
}

#[tokio::test]
async fn a_reminder_that_finds_no_room_at_its_last_try_is_held() {
    if !has("faketime", "--version") {
        return;
    }
    let site = probe_site("[limits]\nstate_bytes_per_agent = 1000");
    site.agent("probe", &["--kind", "probe"]);
    site.write(
        "endpoints/bell.json",
        endpoint("SET", "/bells", "spend", json!({"agent": "probe"})),
    );
    set_offset(&site, "+0");
    let host = site.start(shifted(&site, &["serve", "DIR", "--listen", "127.0.0.1:0"]));
    let (stage, input) = (Stage { host, site }, json!({"value": "x".repeat(2000)}));
    remind(&stage, "probe", json!({"method": "SET", "path": "/bells", "input": input})).await;
    let tries = || stage.site.log().matches("a reminder failed").count();
    let far_off =
        json!({"name": "z", "method": "QUERY", "path": "/tallies", "after_millis": 1e9 as u64});
    until(async || {
        set_offset(&stage.site, &format!("+{}", 100 * tries()));
        // Setting any reminder has the scheduler read the clock.
        stage.call("writer+cert", "SCHEDULE", "/agents/probe/alarms", far_off.clone()).await.ok();
        let all = stage.call("operator+cert", "DISCOVER", "/agents/probe/reminders", Value::Null);
        all.await.ok()[0]["held"] == true
    })
    .await;
    assert_eq!(tries(), 8);
}
