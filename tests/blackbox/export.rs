//! `audit export`, `audit verify` and `audit follow`, against honest files and dishonest ones.

use std::{
    fs,
    io::{BufRead, BufReader},
    path::Path,
    process::Stdio,
};

use agtp_model::{AuditId, SecretKey};
use agtp_wire::{
    log::{Checkpoint, merkle},
    signed::{SignedEntry, Signer},
};
use serde_json::{Value, json};

use crate::{
    harness::*,
    recipes::{set, stage_with},
};

pub(crate) fn text(path: &Path) -> &str {
    path.to_str().unwrap()
}

pub(crate) fn lines_of(path: &Path) -> Vec<String> {
    fs::read_to_string(path).unwrap().lines().map(String::from).collect()
}

pub(crate) fn export(stage: &Stage, file: &str, flags: &[&str]) -> Vec<String> {
    let path = stage.site.path(file);
    stage
        .site
        .run(&[&["audit", "export", "/", "--dir", "DIR", "--out", text(&path)], flags].concat())
        .json();
    lines_of(&path)
}

/// With the deployment's public key, unless the flags give one.
pub(crate) fn verify_lines(site: &Site, lines: &[String], flags: &[&str]) -> Value {
    let (file, key) = (site.path("subject"), site.path("keys/signing.pub"));
    fs::write(&file, lines.join("\n")).unwrap();
    let key = if flags.contains(&"--key") { &[][..] } else { &["--key", text(&key)] };
    let ran = site.run(&[&["audit", "verify", text(&file)], key, flags].concat());
    let report: Value = serde_json::from_str(&ran.stdout).unwrap();
    assert_eq!(ran.code, Some(i32::from(report["verdict"] != "intact")), "{ran:?}");
    report
}

pub(crate) fn signing_key(site: &Site) -> SecretKey {
    SecretKey::from_pem(&fs::read_to_string(site.path("keys/signing.key")).unwrap()).unwrap()
}

fn write_notes(site: &Site, count: usize) {
    let write = ["bench", "SET", NOTE, "-d", r#"{"value": 2}"#, "--dir", "DIR"];
    site.run(&[&write[..], &["-n", &count.to_string(), "-c", "4"]].concat()).json();
}

fn parse(line: &str) -> Value {
    serde_json::from_str(line).unwrap()
}

pub(crate) fn entry(line: &str) -> (AuditId, Value) {
    let row = parse(line);
    let signed = SignedEntry::parse(row["entry"].as_str().unwrap()).unwrap();
    (signed.audit_id(), signed.payload().unwrap())
}

pub(crate) fn resign(line: &mut String, key: &SecretKey, changes: Value) {
    let payload = with(entry(line).1, changes).to_string();
    *line =
        with(parse(line), json!({"entry": Signer::new(key).sign(payload.as_bytes())})).to_string();
}

fn renumber(lines: &mut [String]) {
    for (position, line) in lines[1..].iter_mut().enumerate() {
        *line = with(parse(line), json!({"position": position})).to_string();
    }
}

/// What a dishonest host can do: a new checkpoint over whatever the entries now are.
pub(crate) fn reseal(lines: &mut [String], key: &SecretKey) {
    renumber(lines);
    let mut tree = merkle::Frontier::default();
    lines[1..].iter().for_each(|line| tree.push(merkle::leaf(entry(line).0)));
    let old: Checkpoint = parse(&lines[0])["checkpoint"].as_str().unwrap().parse().unwrap();
    let new =
        Checkpoint::sign(old.origin(), (lines.len() as u64 - 1, tree.root()), [&Signer::new(key)]);
    lines[0] = with(parse(&lines[0]), json!({"checkpoint": new})).to_string();
}

/// Its log ends with five writes to `notes`, an event, the event's record, and a recipe's two.
async fn busy_stage() -> Stage {
    let stage = stage_with("", json!([{"name": "once", "steps": [set("b", json!(1))]}]));
    for value in 0..5 {
        stage
            .call_with(
                "writer",
                ("Task-ID", &format!("=task-{value}")),
                ("SET", NOTE),
                json!({"value": value}),
            )
            .await
            .ok();
    }
    stage
        .call("registrar", "DEACTIVATE", "/agents/echo", json!({"reason": "@SUM(1,\n\"2\")"}))
        .await
        .ok();
    stage.call("writer", "SUBMIT", "/once", json!({})).await.ok();
    stage
}

#[tokio::test]
async fn every_kind_of_tampering_is_caught_and_named() {
    let stage = busy_stage().await;
    let (honest, key, stranger) =
        (export(&stage, "log.jsonl", &[]), signing_key(&stage.site), SecretKey::generate());
    assert_eq!(verify_lines(&stage.site, &honest, &[])["verdict"], "intact");
    let find = |field: &str, value: &str| {
        (1..honest.len()).find(|line| entry(&honest[*line]).1[field] == value).unwrap()
    };
    let (write, event, run) =
        (find("task_id", "=task-2"), find("new_status", "suspended"), find("method", "SUBMIT"));
    let last = honest.len() - 1;

    type Tamper<'a> = &'a dyn Fn(&mut Vec<String>);
    let alter = |lines: &mut Vec<String>| {
        let signature = lines[write].rsplit_once('.').unwrap().1.to_owned();
        resign(&mut lines[write], &key, json!({"status": 500}));
        let altered =
            parse(&lines[write])["entry"].as_str().unwrap().rsplit_once('.').unwrap().0.to_owned();
        lines[write] = format!(r#"{{"position":{},"entry":"{altered}.{signature}"#, write - 1);
    };
    let ghost = json!({"prior_actions": [{"agent_id": stage.id("notes"), "audit_id": AuditId::of("ghost")}]});
    // What is done, whether the positions are then mended, and the line and words of the fault.
    let cases: [(Tamper<'_>, bool, usize, &str); 12] = [
        (&alter, false, write, "its signature is not"),
        (&|lines| drop(lines.remove(write)), false, write, "is missing"),
        (&|lines| drop(lines.remove(write)), true, write, "it is link 4"),
        (&|lines| lines.swap(write, write + 1), false, write, "out of order"),
        (&|lines| lines.swap(write, write + 1), true, write, "it is link 4"),
        (&|lines| lines.swap(event, event + 1), true, 0, "do not hash to"),
        (&|lines| lines.insert(write, lines[write].clone()), false, write + 1, "repeated"),
        (
            &|lines| resign(&mut lines[write], &key, json!({"status": 500})),
            false,
            write + 1,
            "does not follow",
        ),
        (
            &|lines| resign(&mut lines[event], &key, json!({"previous_status": "retired"})),
            false,
            event,
            "not a legal change",
        ),
        (
            &|lines| resign(&mut lines[last], &key, json!({"status": 500})),
            false,
            0,
            "do not hash to",
        ),
        (&|lines| drop(lines.remove(0)), false, 0, "head of the export"),
        (
            &|lines| {
                lines.truncate(run + 1);
                resign(&mut lines[run], &key, ghost.clone());
                reseal(lines, &key)
            },
            false,
            run,
            "not an earlier record",
        ),
    ];
    for (tamper, mends_positions, line, words) in cases {
        let mut lines = honest.clone();
        tamper(&mut lines);
        if mends_positions {
            renumber(&mut lines);
        }
        let fault = verify_lines(&stage.site, &lines, &[])["fault"].take();
        assert!(
            fault["line"] == line + 1 && fault["cause"].to_string().contains(words),
            "{words}: {fault}"
        );
    }

    let cut = verify_lines(&stage.site, &honest[..last], &[])["fault"].take();
    assert!(
        cut["position"] == last - 1 && cut["cause"].to_string().contains("tail was cut off"),
        "{cut}"
    );
    let mut foreign = honest.clone();
    resign(&mut foreign[write], &stranger, json!({}));
    let report = verify_lines(&stage.site, &foreign, &[]);
    assert_eq!(
        [&report["verdict"], &report["doubt"]["line"]],
        [&json!("broken"), &json!(write + 1)]
    );
    let unknown =
        verify_lines(&stage.site, &honest, &["--key", &stranger.public_key().to_string()]);
    assert_eq!(unknown["verdict"], "indeterminate");
}

#[tokio::test]
async fn a_host_that_goes_back_in_time_is_caught_by_what_was_saved() {
    let Stage { host, site } = Stage::new("");
    drop(host);
    let copy = |from: &str, to: &str| {
        let _ = fs::remove_dir_all(site.path(to));
        assert!(
            std::process::Command::new("cp")
                .arg("-a")
                .args([site.path(from), site.path(to)])
                .status()
                .unwrap()
                .success()
        );
    };
    copy("data", "earlier");
    let host = site.serve();
    let [saved, checkpoint, receipt, log] =
        ["saved", "checkpoint", "saved/receipt.jws", "log.jsonl"].map(|name| site.path(name));
    site.run(&[
        "call",
        "SET",
        &format!("{NOTE}?x=1"),
        "-d",
        r#"{"value": 1}"#,
        "--dir",
        "DIR",
        "--save",
        text(&saved),
    ]);
    fs::write(
        &checkpoint,
        Ran::of(&mut site.command(&["audit", "checkpoint", "/", "--dir", "DIR"]))
            .stdout
            .replace('\n', " \r\n"),
    )
    .unwrap();
    let bring_up_to_date = ["audit", "export", "/", "--dir", "DIR", "--out", text(&log)];
    site.run(&bring_up_to_date).json();
    let evidence = [["--checkpoint", text(&checkpoint)], ["--receipt", text(&receipt)]];
    assert_eq!(verify_lines(&site, &lines_of(&log), evidence.as_flattened())["verdict"], "intact");

    let [request, response] = ["request.body", "response.body"].map(|name| saved.join(name));
    for (query, response, verdict) in
        [("x=1", &response, "intact"), ("x=2", &response, "broken"), ("x=1", &request, "broken")]
    {
        let flags = ["--request", text(&request), "--query", query, "--response", text(response)];
        assert_eq!(verify_lines(&site, &lines_of(&receipt), &flags)["verdict"], verdict);
    }

    drop(host);
    copy("earlier", "data");
    let _host = site.serve();
    let fault = |flags: &[&str]| {
        site.run(&[&["audit", "verify", "/", "--dir", "DIR"], flags].concat()).stdout
    };
    assert!(fault(&evidence[0]).contains("its tail was cut off"));
    write_notes(&site, 20);
    assert!(fault(&[]).contains(r#""verdict":"intact""#));
    assert!(fault(&evidence[0]).contains("history was rewritten"));
    assert!(fault(&evidence[1]).contains("this saved receipt is not there"));
    let before = lines_of(&log);
    assert!(
        site.run(&bring_up_to_date).stderr.contains("rewritten, or cut off")
            && lines_of(&log) == before
    );
}

#[tokio::test]
async fn an_export_goes_on_from_any_byte_and_reads_the_same_however_it_was_saved() {
    let stage = busy_stage().await;
    write_notes(&stage.site, 2500);
    let (whole, path) = (export(&stage, "log.jsonl", &[]), stage.site.path("log.jsonl"));
    let bytes = fs::read(&path).unwrap();
    for length in
        [whole[0].len(), whole[0].len() + 1, bytes.len() / 2, bytes.len() - 1, bytes.len()]
    {
        fs::write(&path, &bytes[..length]).unwrap();
        let resumed = export(&stage, "log.jsonl", &[]);
        assert_eq!(resumed[1..whole.len()], whole[1..]);
        assert_eq!(verify_lines(&stage.site, &resumed, &[])["verdict"], "intact");
    }
    let windows = format!("\u{feff}{}\r\n\r\n", whole.join(" \r\n"));
    for (saved, can_grow) in [
        (windows.clone().into_bytes(), true),
        (windows.encode_utf16().flat_map(u16::to_le_bytes).collect(), false),
        (windows.encode_utf16().flat_map(u16::to_be_bytes).collect(), false),
    ] {
        fs::write(&path, &saved).unwrap();
        let ran = stage.site.run(&["audit", "export", "/", "--dir", "DIR", "--out", text(&path)]);
        assert_eq!(ran.code == Some(0), can_grow, "{ran:?}");
        assert!(can_grow || (ran.stderr.contains("UTF-16") && fs::read(&path).unwrap() == saved));
        assert_eq!(
            stage.site.run(&["audit", "verify", text(&path), "--dir", "DIR"]).json()["verdict"],
            "intact"
        );
    }
    fs::write(&path, "my notes").unwrap();
    let refused = stage.site.run(&["audit", "export", "/", "--dir", "DIR", "--out", text(&path)]);
    assert!(refused.code == Some(2) && lines_of(&path) == ["my notes"], "{refused:?}");
}

#[tokio::test]
async fn a_filtered_export_is_proven_entry_by_entry_and_says_what_it_cannot_show() {
    let stage = busy_stage().await;
    let time = entry(&export(&stage, "task.jsonl", &["--task", "=task-3"])[1]).1["issued_at"]
        .as_str()
        .unwrap()
        .to_owned();
    for (number, (flags, count)) in [
        (&["--agent", "notes"][..], 7),
        (&["--caller", "writer"], 7),
        (&["--method", "submit", "--status", "200"], 1),
        (&["--method", "SET", "--since", &time], 3),
        (&["--method", "SET", "--until", &time], 3),
        (&["--status", "418"], 0),
    ]
    .into_iter()
    .enumerate()
    {
        let mut lines = export(&stage, &format!("{number}.jsonl"), flags);
        let report = verify_lines(&stage.site, &lines, &[]);
        assert_eq!(
            (lines.len() - 2, &report["verdict"]),
            (count, &json!("intact")),
            "{flags:?} {report}"
        );
        assert!(report["not_proven"].to_string().contains("every entry which passes its filter"));
        assert_eq!(verify_lines(&stage.site, &lines, &["--whole"])["verdict"], "indeterminate");
        assert_eq!(verify_lines(&stage.site, &lines[..=count], &[])["verdict"], "indeterminate");
        let again = export(&stage, &format!("{number}.jsonl"), flags);
        assert_eq!(verify_lines(&stage.site, &again, &[])["verdict"], "intact");
        if count > 0 {
            let mut relabelled = lines.clone();
            relabelled[0] = with(parse(&lines[0]), json!({"filter": {"status": 418}})).to_string();
            assert_eq!(verify_lines(&stage.site, &relabelled, &[])["verdict"], "broken");
            resign(&mut lines[count], &signing_key(&stage.site), json!({"owner_id": "another"}));
            assert!(
                verify_lines(&stage.site, &lines, &[])["fault"]["cause"]
                    .to_string()
                    .contains("does not have it")
            );
        }
    }
    let sheet = export(&stage, "log.csv", &[]).join("\n");
    assert!(
        sheet.contains(r#","'=task-0","#) && sheet.contains("\"'@SUM(1,\n\"\"2\"\")\""),
        "{sheet}"
    );
}

#[tokio::test]
async fn a_follower_misses_nothing_across_a_restart_and_a_stalled_one_holds_nobody_up() {
    let stage = Stage::new("");
    let follow = |flags: &[&str]| {
        let mut command = stage
            .site
            .command(&[&["audit", "follow", "/", "--dir", "DIR", "--json"], flags].concat());
        let mut process = command.stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
        BufReader::new(process.stderr.as_mut().unwrap()).read_line(&mut String::new()).unwrap();
        let lines = BufReader::new(process.stdout.take().unwrap()).lines();
        (
            Running { process, address: String::new(), others: Vec::new() },
            lines.map(|line| parse(&line.unwrap())["payload"].take()),
        )
    };
    let ((_events, mut events), (_records, records)) =
        (follow(&["-n", "2"]), follow(&["--method", "SET", "-n", "300"]));
    // Nobody reads the second follower's pipe yet, and these are more than it holds.
    write_notes(&stage.site, 300);
    stage.call("registrar", "DEACTIVATE", "/agents/echo", json!({"reason": "r"})).await.ok();
    assert_eq!(events.next().unwrap()["new_status"], "suspended");
    let stage = stage.restart_in_place();
    stage.call("registrar", "REINSTATE", "/agents/echo", json!({"reason": "r"})).await.ok();
    assert_eq!(each(&events.collect(), "new_status"), json!(["active"]));
    assert_eq!(each(&records.collect(), "sequence"), json!(Vec::from_iter(1..=300)));
}
