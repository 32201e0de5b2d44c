//! A kill leaves what is only in the system's cache, and a loss of power does not. So the host's
//! system calls are recorded, and it is started on what a disk could have held at many moments.

use std::{collections::HashMap, fs, path::PathBuf};

use agtp_model::AuditId;
use futures_util::future::join_all;
use rand::{RngExt, SeedableRng, rngs::SmallRng};
use serde_json::{Value, json};

use super::{
    SMALL_EPOCHS,
    auditor::Auditor,
    dice, report, serve_traced, short_or_long,
    traced_disk::{self, Disk, Event},
};
use crate::harness::*;

const CALLERS: usize = 4;
const KEYS_EACH: usize = 32;

/// A null value is a removal.
struct Write {
    path: String,
    value: Value,
    receipt: AuditId,
}

#[tokio::test]
async fn every_reply_that_has_left_rests_on_what_was_synced() {
    if !has("strace", "-V") {
        return;
    }
    let ((writes_each, cuts), mut dice) = (short_or_long((100, 18), (500, 600)), dice());
    let mut stage = Stage::new(SMALL_EPOCHS);
    stage.terminate();
    assert!(stage.host.process.wait().unwrap().success());
    let data = stage.site.path("data");
    let mut disk = Disk::of(&data);
    let (mut site, events, writes) = record(stage.site, writes_each, &mut dice).await;

    let is_a_turn =
        |event: &&Event| matches!(event, Event::Write(path, Some(0), _) if is_journal(path));
    assert!(events.iter().filter(is_a_turn).count() >= 2, "the journal was never written over");
    // Each reply is one send, and those before them are the handshake. Callers connected in order.
    let mut replies: Vec<(PathBuf, isize)> = Vec::new();
    for socket in events
        .iter()
        .filter_map(|event| if let Event::Send(socket) = event { Some(socket) } else { None })
    {
        match replies.iter_mut().find(|(known, _)| known == socket) {
            Some((_, count)) => *count -= 1,
            None => replies.push((socket.clone(), writes_each as isize - 1)),
        }
    }
    assert!(
        replies.len() == CALLERS && replies.iter().all(|(_, count)| (-4..0).contains(count)),
        "{replies:?}"
    );

    let (counts, mut made) = (
        [0, 1, 2].map(|kind| events.iter().filter(|event| kind_of(event) == Some(kind)).count()),
        0,
    );
    for event in events {
        let is_cut = kind_of(&event).is_some_and(|kind| {
            dice.random_bool((f64::from(cuts) / 3.0 / counts[kind] as f64).min(1.0))
        });
        replies.iter_mut().for_each(|(own, count)| {
            *count += isize::from(matches!(&event, Event::Send(socket) if socket == own))
        });
        disk.apply(event);
        if is_cut {
            fs::remove_dir_all(&data).unwrap();
            disk.leave(&data, [0.0, 0.5, 0.95][made % 3], &mut dice);
            let stage = Stage::on(site);
            check(
                &stage,
                writes
                    .iter()
                    .zip(&replies)
                    .map(|(writes, (_, count))| writes.split_at((*count).max(0) as usize))
                    .collect(),
            )
            .await;
            (site, made) = (stage.site, made + 1);
        }
    }
    assert!(made > 2);
    report(format!("power loss: {made} cuts in {} writes", CALLERS * writes_each));
}

fn is_journal(path: &std::path::Path) -> bool {
    path.to_string_lossy().contains("journal")
}

/// As many cuts come as a reply leaves, in a write to the journal, and amid the store's other work.
fn kind_of(event: &Event) -> Option<usize> {
    match event {
        Event::Send(_) => Some(0),
        Event::Write(path, ..) if is_journal(path) => Some(1),
        Event::Write(..) | Event::Rename(..) | Event::Truncate(..) => Some(2),
        _ => None,
    }
}

/// The host's system calls while callers write side by side, and what each caller wrote.
async fn record(
    site: Site,
    writes_each: usize,
    dice: &mut SmallRng,
) -> (Site, Vec<Event>, Vec<Vec<Write>>) {
    let trace = site.path("trace");
    let host = site.start(serve_traced(
        &site,
        &[&["-o", trace.to_str().unwrap()], &traced_disk::STRACE_FLAGS[..]].concat(),
    ));
    let stage = Stage { host, site };
    let (credentials, mut callers) = (stage.credentials("writer+cert"), Vec::new());
    for caller in 0..CALLERS {
        callers.push((caller, stage.connect("writer+cert").await, SmallRng::from_rng(dice)));
    }
    let writes = join_all(callers.iter_mut().map(async |(caller, connection, dice)| {
        let mut writes = Vec::new();
        for number in 0..writes_each {
            let path = format!("{NOTE}-{caller}-{}", dice.random_range(0..KEYS_EACH));
            // Large enough for the journal to turn, and for sled to reuse its space.
            let value = json!(
                dice.random_bool(0.8).then(|| (number, "x".repeat(dice.random_range(0..80_000))))
            );
            let call = if value.is_null() {
                call("REMOVE", &path, Value::Null)
            } else {
                call("SET", &path, json!({"value": value}))
            };
            let response =
                connection.exchange(&call.to_request(&credentials).unwrap()).await.unwrap();
            response.ok();
            writes.push(Write {
                path,
                value,
                receipt: response.header("Audit-ID").parse().unwrap(),
            });
        }
        writes
    }))
    .await;
    let (process, Stage { host, site }) = (format!("{} ", stage.host.process.id()), stage);
    drop(host);
    let is_its_death =
        |line: &str| line.starts_with(&process) && line.ends_with("killed by SIGKILL +++");
    until(async || {
        fs::read_to_string(&trace).unwrap().lines().next_back().is_some_and(is_its_death)
    })
    .await;
    let events = traced_disk::events(&fs::read_to_string(&trace).unwrap(), &site.path("data"));
    (site, events, writes)
}

/// For each caller: the writes whose replies had begun to leave, and the rest.
async fn check(stage: &Stage, callers: Vec<(&[Write], &[Write])>) {
    let receipts =
        callers.iter().flat_map(|(acknowledged, _)| *acknowledged).map(|write| write.receipt);
    Auditor::default().catch_up(stage, receipts.collect()).await;
    let reader = stage.client("reader+cert");
    for (acknowledged, rest) in callers {
        for (path, value) in
            HashMap::<_, _>::from_iter(acknowledged.iter().map(|write| (&write.path, &write.value)))
        {
            let found =
                reader.send(&call("FETCH", path, Value::Null)).await.unwrap().body()["value"]
                    .take();
            let is_the_next =
                rest.first().is_some_and(|next| (&next.path, &next.value) == (path, &found));
            assert!(found == *value || is_the_next, "{path} is not as it was last written");
        }
    }
}
