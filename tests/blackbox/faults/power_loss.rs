//! A kill leaves what is only in the system's cache, and a loss of power does not. So the host's
//! system calls are recorded, and it is started on what a disk could have held at many moments.

use std::{collections::HashMap, fs};

use rand::RngExt;
use serde_json::{Value, json};

use super::{
    SMALL_EPOCHS,
    auditor::Auditor,
    dice, report, serve_traced, short_or_long,
    traced_disk::{self, Disk, Event},
};
use crate::harness::*;

const KEYS: usize = 40;

#[tokio::test]
async fn every_reply_that_has_left_rests_on_what_was_synced() {
    if !has("strace", "-V") {
        return;
    }
    let ((writes, cuts), mut dice) = (short_or_long((300, 12), (1500, 600)), dice());
    let site = cast(Site::new(SMALL_EPOCHS));
    drop(site.serve());
    let (data, trace) = (site.path("data"), site.path("trace"));
    let mut disk = Disk::of(&data);

    let host = site.start(serve_traced(
        &site,
        &[&["-o", trace.to_str().unwrap()], &traced_disk::STRACE_FLAGS[..]].concat(),
    ));
    let (stage, mut sent) = (Stage { host, site }, Vec::new());
    let (mut connection, credentials) =
        (stage.connect("writer+cert").await, stage.credentials("writer+cert"));
    for number in 0..writes {
        // Large enough for the journal to turn, and for sled to reuse its space.
        let (key, value) =
            (dice.random_range(0..KEYS), json!([number, "x".repeat(dice.random_range(0..80_000))]));
        let request = call("SET", &format!("{NOTE}{key}"), json!({"value": value}))
            .to_request(&credentials)
            .unwrap();
        let response = connection.exchange(&request).await.unwrap();
        response.ok();
        sent.push((key, value, response.header("Audit-ID").parse().unwrap()));
    }
    let (pid, Stage { host, site }) = (stage.host.process.id(), stage);
    drop(host);
    until(async || ends_with_death_of(pid, &fs::read_to_string(&trace).unwrap())).await;
    let events = traced_disk::events(&fs::read_to_string(&trace).unwrap(), &data);

    let is_a_turn = |event: &&Event| matches!(event, Event::Write(path, Some(0), _) if path.to_string_lossy().contains("journal"));
    assert!(events.iter().filter(is_a_turn).count() >= 2, "the journal was never written over");
    let sends = events.iter().filter(|event| matches!(event, Event::Send)).count();
    let mut replies = writes as isize - sends as isize;
    assert!((-4..0).contains(&replies), "each reply is one send, and the rest are the handshake");
    // Half of the cuts come as a reply leaves, and half amid the store's other work.
    let is_housekeeping = |event: &Event| {
        !matches!(event, Event::SyncEnds(_) | Event::Send)
            && !matches!(event, Event::SyncBegins(_, path) if path.to_string_lossy().contains("journal"))
    };
    let others = events.iter().filter(|event| is_housekeeping(event)).count();

    let (mut site, mut made) = (site, 0);
    for event in events {
        let among = match event {
            Event::Send => sends,
            _ if is_housekeeping(&event) => others,
            _ => usize::MAX,
        };
        replies += isize::from(matches!(event, Event::Send));
        disk.apply(event);
        if !dice.random_bool(f64::from(cuts) / 2.0 / among as f64) {
            continue;
        }
        fs::remove_dir_all(&data).unwrap();
        disk.leave(&data, [0.0, 0.5, 0.95][made % 3], &mut dice);
        let (stage, acknowledged) = (Stage::on(site), replies.max(0) as usize);
        Auditor::default()
            .catch_up(&stage, sent[..acknowledged].iter().map(|(.., id)| *id).collect())
            .await;
        let (reader, notes): (_, HashMap<_, _>) = (
            stage.client("reader+cert"),
            sent[..acknowledged].iter().map(|(key, value, _)| (key, value)).collect(),
        );
        for (key, value) in notes {
            let found = reader
                .send(&call("FETCH", &format!("{NOTE}{key}"), Value::Null))
                .await
                .unwrap()
                .ok()["value"]
                .take();
            assert!(
                found == *value
                    || sent.get(acknowledged).is_some_and(|(_, next, _)| *next == found),
                "note {key} is not its last"
            );
        }
        (site, made) = (stage.site, made + 1);
    }
    assert!(made > 2);
    report(format!("power loss: {made} cuts in {writes} writes"));
}

fn ends_with_death_of(process: u32, trace: &str) -> bool {
    trace.lines().next_back().is_some_and(|line| {
        line.starts_with(&format!("{process} ")) && line.ends_with("killed by SIGKILL +++")
    })
}
