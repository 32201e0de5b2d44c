//! A bit is flipped, or a file cut short, anywhere under `data/`. Each answer must then be the right
//! one or a refusal, and a store that does not open must be left as it was.

use std::{
    collections::HashSet,
    fs,
    path::{Path, PathBuf},
};

use agtp_model::AuditId;
use agtp_storage::{Options, Store};
use rand::{RngExt, rngs::SmallRng};
use serde_json::{Value, json};

use super::{SMALL_EPOCHS, dice, report, short_or_long};
use crate::harness::*;

const NOTES: usize = 48;

/// Every fifth note ends removed. The others have older values in every kind of file.
fn value(note: usize, version: usize) -> Value {
    let text = format!("{version}").repeat([3, 900, 90_000][note % 3]);
    json!((version < 3 || !note.is_multiple_of(5)).then_some((note, text)))
}

async fn fill(stage: &Stage) -> HashSet<AuditId> {
    let (writer, mut receipts) = (stage.client("writer+cert"), HashSet::new());
    for version in 0..4 {
        for note in 0..NOTES {
            let path = format!("{NOTE}{note}");
            let call = match value(note, version) {
                Value::Null => call("REMOVE", &path, Value::Null),
                value => call("SET", &path, json!({"value": value})),
            };
            receipts.insert(writer.send(&call).await.unwrap().record().audit_id());
        }
        if version == 0 {
            stage.site.run(&["compact", "DIR"]).json();
        } else if version == 2 {
            let is_saved = |(name, bytes): (&PathBuf, &Vec<u8>)| {
                name.extension().is_some_and(|ending| ending == "changes") && bytes.len() > 1 << 20
            };
            until(async || files_below(&stage.site.path("data/state")).iter().any(is_saved)).await;
        }
    }
    receipts
}

/// Most of some files is zeros that mean nothing, so the harm is done to a byte that is in use.
fn harm(path: &Path, dice: &mut SmallRng) {
    let mut bytes = fs::read(path).unwrap();
    let used = Vec::from_iter((0..bytes.len()).filter(|place| bytes[*place] != 0));
    let last = used.len() - 1;
    let place = used[if dice.random_bool(0.2) { last } else { dice.random_range(0..=last) }];
    match dice.random_bool(0.3) {
        true => bytes.truncate(place),
        false => bytes[place] ^= 1 << dice.random_range(0..8),
    }
    fs::write(path, bytes).unwrap();
}

fn lay_out<'a>(data: &Path, files: impl IntoIterator<Item = (&'a PathBuf, &'a Vec<u8>)>) {
    fs::remove_dir_all(data).unwrap();
    for (name, bytes) in files {
        fs::create_dir_all(data.join(name).parent().unwrap()).unwrap();
        fs::write(data.join(name), bytes).unwrap();
    }
}

/// Returns whether anything was refused. A host that finds damage by itself may stop at any time.
async fn check(stage: &Stage, receipts: &HashSet<AuditId>) -> bool {
    let (reader, mut refused) = (stage.client("operator+cert"), false);
    let mut ask = async |call| {
        let reply = reader.send(&call).await.ok().filter(|reply| reply.raw().status != 500);
        refused |= reply.is_none();
        reply
    };
    for note in 0..NOTES {
        if let Some(reply) = ask(call("FETCH", &format!("{NOTE}{note}"), Value::Null)).await {
            let expected = value(note, 3);
            let gist = if expected.is_null() { "422 note_not_found" } else { "200" };
            assert!(reply.gist() == gist && reply.body()["value"] == expected, "note {note}");
        }
    }
    for id in receipts {
        let look_up = call("INSPECT", "/", json!({"target": "audit", "audit_id": id}));
        if let Some(reply) = ask(look_up).await {
            assert_eq!(reply.ok()["audit_id"], json!(id));
        }
    }
    refused
}

#[tokio::test]
async fn damage_gives_the_right_answer_or_a_refusal() {
    let mut dice = dice();
    let stage = Stage::new(SMALL_EPOCHS);
    let receipts = fill(&stage).await;
    assert!(!check(&stage, &receipts).await);
    // The newest commit holds a value, and is in the journal alone.
    let last = json!({"value": value(1, 3)});
    stage.call("writer", "SET", &format!("{NOTE}1"), json!({"value": "older"})).await.ok();
    stage.call("writer", "SET", &format!("{NOTE}1"), last).await.ok();
    let Stage { host, mut site } = stage;
    drop(host);
    let data = site.path("data");
    fs::remove_file(data.join("reserve")).unwrap();
    let sound = files_below(&data);
    let names = Vec::from_iter(
        sound.iter().filter(|(_, bytes)| bytes.iter().any(|byte| *byte != 0)).map(|(name, _)| name),
    );

    let rounds = names.len() * short_or_long(1, 60);
    let (mut failed_starts, mut failed_reads) = (0, 0);
    for name in names.iter().cycle().take(rounds) {
        lay_out(&data, &sound);
        harm(&data.join(name), &mut dice);
        let harmed = files_below(&data);
        site = match site.try_to_start(site.command(&["serve", "DIR", "--listen", "127.0.0.1:0"])) {
            Ok(host) => {
                let stage = Stage { host, site };
                failed_reads += usize::from(check(&stage, &receipts).await);
                stage.site
            }
            Err(status) => {
                assert_eq!(status.code(), Some(1), "{name:?}: {}", site.log());
                if files_below(&data) != harmed {
                    // The host reads its own history once the store is open, and may find it there.
                    lay_out(&data, &harmed);
                    let opened = Store::open(&data, Options::default());
                    assert!(opened.is_ok(), "a failed open changed a store with a bad {name:?}");
                }
                failed_starts += 1;
                site
            }
        };
    }
    assert!(failed_starts > 0);
    report(format!(
        "damage: {rounds} rounds on {} files; {failed_starts} refused starts, {failed_reads} with refused reads",
        names.len()
    ));
}
