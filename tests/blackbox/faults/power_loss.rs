//! A kill leaves what is only in the system's cache, and a loss of power does not. So the host's
//! system calls are recorded, and it is started on what a disk could have held at many moments.

use std::{
    collections::HashMap,
    fs,
    path::{Path, PathBuf},
};

use agtp_client::Connection;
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
const KEYS_EACH: usize = 12;
/// Each but the last ends in a kill, so cuts fall on the recovery from one.
const LIVES: usize = 3;
const KINDS_OF_CUT: usize = 4;
/// For each page that was not synced, the chance that it reached the disk all the same.
const CHANCES: [f64; 3] = [0.0, 0.5, 0.95];

/// What a key held when a reply left. A null value is none.
struct Seen {
    path: String,
    value: Value,
    receipt: AuditId,
}

#[tokio::test]
async fn every_reply_that_has_left_rests_on_what_was_synced() {
    if !has("strace", "-V") {
        return;
    }
    let (requests_each, cuts) = short_or_long((40, 24), (200, 600));
    let mut dice = dice();
    let mut stage = Stage::new(SMALL_EPOCHS);
    stage.terminate();
    assert!(stage.host.process.wait().unwrap().success());
    let mut site = stage.site;
    let data = site.path("data");
    let mut disk = Disk::of(&data);

    let mut seen = Vec::from_iter((0..CALLERS).map(|_| Vec::new()));
    let mut lives = Vec::new();
    for _ in 0..LIVES {
        let stage = start_traced(site);
        // They stay open until the kill, since the host's answer to a close would count as a reply.
        let _connections = work(&stage, requests_each, &mut seen, &mut dice).await;
        let events;
        (site, events) = kill_traced(stage).await;
        lives.push(events);
    }
    let all = || lives.iter().flatten();
    let is_a_turn =
        |event: &&Event| matches!(event, Event::Write(path, Some(0), _) if is_journal(path));
    assert!(all().filter(is_a_turn).count() >= 2, "the journal was never written over");
    let counts: [usize; KINDS_OF_CUT] =
        std::array::from_fn(|kind| all().filter(|event| kind_of(event) == Some(kind)).count());

    let mut made = 0;
    for (life, events) in lives.into_iter().enumerate() {
        let mut replies = callers_sockets(&events, requests_each);
        for event in events {
            let is_cut = kind_of(&event).is_some_and(|kind| {
                dice.random_bool((f64::from(cuts) / (KINDS_OF_CUT * counts[kind]) as f64).min(1.0))
            });
            for (own, count) in &mut replies {
                *count += isize::from(matches!(&event, Event::Send(socket) if socket == own));
            }
            disk.apply(event);
            if !is_cut {
                continue;
            }
            fs::remove_dir_all(&data).unwrap();
            disk.leave(&data, CHANCES[made % 3], &mut dice);
            if made % 2 == 1 {
                site = cut_a_start(site, &mut dice).await;
            }
            let stage = Stage::on(site);
            let acknowledged = replies.iter().map(|(_, count)| (*count).max(0) as usize);
            let parts = seen.iter().zip(acknowledged);
            check(&stage, parts.map(|(all, count)| all.split_at(life * requests_each + count)))
                .await;
            site = stage.site;
            made += 1;
        }
    }
    assert!(made > 2);
    report(format!(
        "power loss: {made} cuts in {} requests over {LIVES} lives, and {} more in the recovery from those",
        CALLERS * requests_each * LIVES,
        made / 2
    ));
}

/// Starts a host, and leaves its store as a loss of power at some moment of that start would.
pub(crate) async fn cut_a_start(site: Site, dice: &mut SmallRng) -> Site {
    let data = site.path("data");
    let mut disk = Disk::of(&data);
    let (site, mut events) = kill_traced(start_traced(site)).await;
    // A long file takes many writes, and the moments that matter lie between the other calls.
    let moments = (0..events.len()).filter(|place| !matches!(events[*place], Event::Write(..)));
    let moments = Vec::from_iter(moments);
    events.truncate(moments[dice.random_range(0..moments.len())] + 1);
    events.into_iter().for_each(|event| disk.apply(event));
    fs::remove_dir_all(&data).unwrap();
    disk.leave(&data, CHANCES[dice.random_range(0..3)], dice);
    site
}

/// Each caller's socket, with -1 for its handshake's send. Each reply is one more.
fn callers_sockets(events: &[Event], requests_each: usize) -> Vec<(PathBuf, isize)> {
    let mut sockets: Vec<(PathBuf, isize)> = Vec::new();
    for event in events {
        let Event::Send(socket) = event else { continue };
        match sockets.iter_mut().find(|(known, _)| known == socket) {
            Some((_, count)) => *count -= 1,
            None => sockets.push((socket.clone(), requests_each as isize - 1)),
        }
    }
    // Callers connected in order, and before the registrar.
    sockets.truncate(CALLERS);
    assert!(sockets.iter().all(|(_, count)| *count == -1), "{sockets:?}");
    sockets
}

fn is_journal(path: &Path) -> bool {
    path.to_string_lossy().contains("journal")
}

/// As many cuts come as a reply leaves, in a write to the journal, in a write to another file, and as
/// a file is made, replaced or removed.
fn kind_of(event: &Event) -> Option<usize> {
    match event {
        Event::Send(_) => Some(0),
        Event::Write(path, ..) if is_journal(path) => Some(1),
        Event::Write(path, ..) if !path.ends_with("reached") => Some(2),
        Event::Rename(..) | Event::Truncate(..) => Some(3),
        _ => None,
    }
}

fn start_traced(site: Site) -> Stage {
    let trace = site.path("trace");
    let flags = [&["-o", trace.to_str().unwrap()], &traced_disk::STRACE_FLAGS[..]].concat();
    Stage { host: site.start(serve_traced(&site, &flags)), site }
}

/// Returns the system calls of its whole life.
async fn kill_traced(Stage { host, site }: Stage) -> (Site, Vec<Event>) {
    let process = format!("{} ", host.process.id());
    drop(host);
    let trace = || fs::read_to_string(site.path("trace")).unwrap();
    let is_its_death =
        |line: &str| line.starts_with(&process) && line.ends_with("killed by SIGKILL +++");
    until(async || trace().lines().next_back().is_some_and(is_its_death)).await;
    let events = traced_disk::events(&trace(), &site.path("data"));
    (site, events)
}

/// Callers write, remove and read side by side, and one has the store compacted half-way.
async fn work(
    stage: &Stage,
    requests_each: usize,
    seen: &mut [Vec<Seen>],
    dice: &mut SmallRng,
) -> Vec<Connection> {
    let credentials = stage.credentials("writer+cert");
    let mut callers = Vec::new();
    for (caller, seen) in seen.iter_mut().enumerate() {
        callers.push((caller, seen, stage.connect("writer+cert").await, SmallRng::from_rng(dice)));
    }
    join_all(callers.iter_mut().map(async |(caller, seen, connection, dice)| {
        for number in 0..requests_each {
            if *caller == 0 && number == requests_each / 2 {
                stage.call("registrar", "OPTIMIZE", "/store", Value::Null).await.ok();
            }
            let path = format!("{NOTE}-{caller}-{}", dice.random_range(0..KEYS_EACH));
            let last = seen.iter().rfind(|last| last.path == path).map(|last| last.value.clone());
            let last = last.unwrap_or_default();
            let (call, value) = match dice.random_range(0..10) {
                // A longer reply would take more than one send.
                0..3 if last.to_string().len() < 8000 => (call("FETCH", &path, Value::Null), last),
                3 => (call("REMOVE", &path, Value::Null), Value::Null),
                _ => {
                    // Some are large, so that the journal turns.
                    let most = [4000, 200_000][dice.random_range(0..2)];
                    let value = json!((seen.len(), "x".repeat(dice.random_range(0..most))));
                    (call("SET", &path, json!({"value": value})), value)
                }
            };
            let response =
                connection.exchange(&call.to_request(&credentials).unwrap()).await.unwrap();
            assert!(response.status == 200 || value.is_null(), "{}", response.gist());
            seen.push(Seen { path, value, receipt: response.header("Audit-ID").parse().unwrap() });
        }
    }))
    .await;
    callers.into_iter().map(|(_, _, connection, _)| connection).collect()
}

/// For each caller: the requests whose replies had begun to leave, and the rest.
async fn check(stage: &Stage, callers: impl Iterator<Item = (&[Seen], &[Seen])>) {
    let callers = Vec::from_iter(callers);
    let receipts =
        callers.iter().flat_map(|(acknowledged, _)| *acknowledged).map(|write| write.receipt);
    Auditor::default().catch_up(stage, receipts.collect()).await;
    let reader = stage.client("reader+cert");
    for (acknowledged, rest) in callers {
        for (path, value) in
            HashMap::<_, _>::from_iter(acknowledged.iter().map(|write| (&write.path, &write.value)))
        {
            let reply = reader.send(&call("FETCH", path, Value::Null)).await.unwrap();
            let found = reply.body()["value"].take();
            let is_the_next =
                rest.first().is_some_and(|next| (&next.path, &next.value) == (path, &found));
            assert!(
                found == *value || is_the_next,
                "{path} gives {} with write {}, not {}, after {} replies",
                reply.gist(),
                found[0],
                value[0],
                acknowledged.len()
            );
        }
    }
}
