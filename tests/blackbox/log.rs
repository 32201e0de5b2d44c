//! The transparency log: proofs, keys, envelopes, and who may read it.

use std::{fs, path::Path, process::Command};

use agtp_client::Credentials;
use agtp_model::{AuditId, Digest, Genesis, SecretKey};
use agtp_wire::{
    log::{Checkpoint, Facts, merkle},
    signed::{Rotation, SignedEntry, Signer},
};
use serde_json::{Value, json};

use crate::{export::*, harness::*};

#[tokio::test]
async fn every_receipt_is_proven_in_every_later_checkpoint() {
    let mut stage = Stage::new("");
    let (root, mut saved) = (uri("/"), Vec::new());
    for round in 0..12 {
        let auditor = stage.client("operator");
        let receipt =
            stage.call("writer", "SET", NOTE, json!({"value": round})).await.record().audit_id();
        let (checkpoint, _) = auditor.checkpoint(&root).await.unwrap();
        saved.push((receipt, checkpoint.clone()));
        for (receipt, earlier) in &saved {
            assert!(
                auditor.inclusion(&root, *receipt, &checkpoint).await.unwrap() < earlier.size()
            );
            auditor.consistency(&root, earlier, &checkpoint).await.unwrap();
        }
        if round == 6 {
            stage = stage.restart();
        }
    }
    for (body, expected) in [
        (
            json!({"target": "inclusion", "audit_id": saved[1].0, "size": saved[0].1.size()}),
            "422 beyond-the-log",
        ),
        (json!({"target": "inclusion", "audit_id": AuditId::of("")}), "404 audit-record-not-found"),
        (json!({"target": "consistency", "from": 1, "size": u64::MAX}), "422 beyond-the-log"),
        (json!({"target": "consistency", "from": 5, "size": 4}), "422 beyond-the-log"),
        (json!({"target": "consistency"}), "400 missing-parameter"),
        (json!({"target": "log", "from": u64::MAX}), "200"),
        (json!({"target": "log", "since": "soon"}), "422 invalid-input"),
    ] {
        assert_eq!(stage.call("operator", "INSPECT", "/", body).await.gist(), expected);
    }
}

#[test]
fn the_merkle_vectors_pass() {
    let Some(vectors) = vectors() else { return };
    let bytes = |text: &Value| {
        let text = text.as_str().unwrap_or_default().replace('+', "-").replace('/', "_");
        agtp_model::base64url::decode(text.trim_end_matches('=')).unwrap()
    };
    let mut outcomes = [0; 2];
    for kind in ["inclusion", "consistency"] {
        let mut paths = vec![vectors.join("merkle").join(kind)];
        while let Some(path) = paths.pop() {
            if let Ok(folder) = fs::read_dir(&path) {
                paths.extend(folder.map(|each| each.unwrap().path()));
                continue;
            }
            let case: Value = serde_json::from_slice(&fs::read(&path).unwrap()).unwrap();
            let proof: Vec<_> = case["proof"].as_array().into_iter().flatten().map(bytes).collect();
            let pair =
                |number: &str, hash: &str| (case[number].as_u64().unwrap(), bytes(&case[hash]));
            let holds = if kind == "inclusion" {
                let (tree, leaf) = (pair("treeSize", "root"), pair("leafIdx", "leafHash"));
                merkle::includes((tree.0, &tree.1), (leaf.0, &leaf.1), &proof)
            } else {
                let (earlier, later) = (pair("size1", "root1"), pair("size2", "root2"));
                merkle::extends((earlier.0, &earlier.1), (later.0, &later.1), &proof)
            };
            assert_eq!(holds, case["wantErr"] != true, "{}", path.display());
            outcomes[usize::from(holds)] += 1;
        }
    }
    assert!(outcomes[0] > 100 && outcomes[1] > 5, "{outcomes:?}");
}

#[test]
fn the_reference_implementations_chains_and_events_are_read() {
    let Some(vectors) = vectors() else { return };
    let site = Site::new("");
    for (file, counts) in [("attribution/chain.jws", "records"), ("lifecycle/events.txt", "events")]
    {
        let path = vectors.join("reference").join(file);
        let (key, mut lines) = (path.with_file_name("server.pub"), lines_of(&path));
        let report = verify_lines(&site, &lines, &["--key", text(&key)]);
        assert_eq!([&report["verdict"], &report[counts]], [&json!("intact"), &json!(lines.len())]);
        assert!(report["not_proven"].to_string().contains("no checkpoint"));
        lines.remove(1);
        assert_eq!(verify_lines(&site, &lines, &["--key", text(&key)])["fault"]["line"], 2);
    }
}

/// Leaves `notes` with a JWS event and then two in COSE.
async fn mixed_stream() -> Stage {
    let stage = Stage::new("");
    stage.site.write("agtp-server.toml", "[audit]\nmode = 'cose'");
    stage.reload().await;
    for method in ["DEACTIVATE", "REINSTATE"] {
        stage
            .call("registrar", method, "/agents/notes", json!({"reason": "für später"}))
            .await
            .ok();
    }
    stage
}

#[tokio::test]
async fn a_mixed_stream_is_one_chain_with_pages_and_time_filters() {
    let stage = mixed_stream().await;
    let events = async |more| {
        stage
            .call(
                "anonymous",
                "INSPECT",
                "/agents/notes",
                with(json!({"target": "lifecycle"}), more),
            )
            .await
    };
    let all = events(json!({})).await.ok()["events"].take();
    assert_eq!(each(&all, "format"), json!(["cose", "cose", "jws"]));
    let bytes = agtp_model::base64url::decode(all[1]["cose"].as_str().unwrap()).unwrap();
    assert_eq!(all[0]["payload"]["previous_audit_id"], json!(AuditId::of(bytes)));

    let middle = &all[1]["payload"]["issued_at"];
    assert_eq!(events(json!({"until": middle})).await.ok()["events"], json!([all[2]]));
    let first = events(json!({"since": middle, "limit": 1})).await;
    let next = ("Continuation-Token", first.header("Continuation-Token"));
    let rest = stage
        .call_with(
            "anonymous",
            next,
            ("INSPECT", "/agents/notes"),
            json!({"target": "lifecycle", "since": middle}),
        )
        .await;
    assert_eq!([&first.ok()["events"], &rest.ok()["events"]], [&json!([all[0]]), &json!([all[1]])]);
    stage.chain(stage.id("notes")).await;
    assert_eq!(
        verify_lines(&stage.site, &export(&stage, "log.jsonl", &[]), &[])["verdict"],
        "intact"
    );
}

#[tokio::test]
async fn libraries_that_we_did_not_write_verify_an_export() {
    let Some(python) = python_with("jwt, pycose") else { return };
    let stage = mixed_stream().await;
    let entries = export(&stage, "log.jsonl", &[]).len() - 1;
    let script = Path::new(env!("CARGO_MANIFEST_DIR"))
        .join("../../tests/blackbox/outsiders/verify_export.py");
    let ran = Ran::of(
        Command::new(python)
            .arg(script)
            .args(["log.jsonl", "keys/signing.pub"])
            .current_dir(stage.site.dir()),
    );
    assert_eq!(ran.json(), json!({"cose": 2, "jws": entries - 2}));
}

#[tokio::test]
async fn the_first_key_verifies_the_whole_history_through_rotations() {
    let stage = Stage::new("");
    let (first, old_secret) =
        (stage.deployment().signing_public_key().unwrap().to_string(), signing_key(&stage.site));
    let (pinned, set) = (stage.client("writer"), call("SET", NOTE, json!({"value": 1})));
    pinned.send(&set).await.unwrap().ok();
    export(&stage, "log.jsonl", &[]);

    let load =
        ["bench", "SET", NOTE, "-d", r#"{"value":1}"#, "--dir", "DIR", "-c", "4", "-s", "30"];
    let load = Running {
        process: stage.site.command(&load).spawn().unwrap(),
        address: String::new(),
        others: Vec::new(),
    };
    until(async || pinned.send(&set).await.unwrap().record().sequence > Some(200)).await;
    stage.site.run(&["key", "rotate", "DIR"]).json();
    pinned.send(&set).await.unwrap().ok();
    drop((load, stage.host));

    // A rotation at rest, cut short after the store took it.
    let before = ["signing.key", "signing.pub"]
        .map(|name| (name, fs::read(stage.site.path(&format!("keys/{name}"))).unwrap()));
    let newest =
        stage.site.run(&["key", "rotate", "DIR"]).json()["public_key"].as_str().unwrap().to_owned();
    fs::rename(stage.site.path("keys/signing.key"), stage.site.path("keys/signing.next.key"))
        .unwrap();
    before.iter().for_each(|(name, bytes)| {
        fs::write(stage.site.path(&format!("keys/{name}")), bytes).unwrap()
    });
    let stage = Stage::on(stage.site);
    assert_eq!(signing_key(&stage.site).public_key().to_string(), newest);
    stage.call("writer", "SET", NOTE, json!({"value": 2})).await.ok();

    let lines = export(&stage, "log.jsonl", &[]);
    let report = verify_lines(&stage.site, &lines, &["--key", &first]);
    assert_eq!(
        [&report["verdict"], &report["rotations"]],
        [&json!("intact"), &json!(2)],
        "{report}"
    );
    assert_eq!(verify_lines(&stage.site, &lines, &["--key", &newest])["verdict"], "indeterminate");
    let filtered = export(&stage, "notes.jsonl", &["--agent", "notes"]);
    assert_eq!(verify_lines(&stage.site, &filtered, &["--key", &first])["verdict"], "intact");

    let (mut stolen, notes_id) = (lines.clone(), stage.id("notes"));
    resign(stolen.last_mut().unwrap(), &old_secret, json!({}));
    assert!(
        verify_lines(&stage.site, &stolen, &["--key", &first])["fault"]["cause"]
            .to_string()
            .contains("had handed over")
    );
    // Nor can the thief hand over to a key of its own.
    let (thief, now) = (SecretKey::generate(), agtp_model::Timestamp::now());
    let second = Rotation::sign(
        notes_id,
        (&Signer::new(&old_secret), thief.public_key()),
        (AuditId::default(), 1),
        now,
    );
    stolen[0] = with(serde_json::from_str(&lines[0]).unwrap(), json!({"key_rotations": [second]}))
        .to_string();
    resign(stolen.last_mut().unwrap(), &thief, json!({}));
    assert_eq!(
        verify_lines(&stage.site, &stolen, &["--key", &first])["fault"]["line"],
        stolen.len()
    );
    let rotate = json!({"public_key": SecretKey::generate().public_key()});
    assert_eq!(
        stage.call("registrar", "ROTATE", "/signing-key", rotate.clone()).await.gist(),
        "409 key-not-staged"
    );
    assert!(matches!(
        stage.call("operator", "ROTATE", "/signing-key", rotate).await.response().status,
        401 | 403
    ));
}

#[tokio::test]
async fn an_auditor_that_may_not_read_the_manifest_follows_a_rotation_too() {
    let stage = Stage::new("[policies]\nanonymous_discovery = false");
    let (auditor, root) = (stage.client("anonymous"), uri("/"));
    let (before, _) = auditor.checkpoint(&root).await.unwrap();
    stage.site.run(&["key", "rotate", "DIR"]).json();
    let (after, rotations) = auditor.checkpoint(&root).await.unwrap();
    auditor.consistency(&root, &before, &after).await.unwrap();
    assert_eq!(rotations.len(), 1);
}

#[tokio::test]
async fn a_genesis_is_anchored_in_the_log_and_stays_tier_1() {
    let stage = Stage::new("");
    stage.site.agent("notary", &["--kind", "echo", "--log-anchored"]);
    let genesis = stage.client("anonymous").genesis(&uri("/agents/notary")).await.unwrap();
    let stage = stage.restart();
    let reply =
        stage.call("operator", "QUERY", "/agents/notary/echoes", json!({"text": "hi"})).await;
    assert_eq!(
        [reply.header("Trust-Tier"), reply.header("Verification-Path")],
        ["1", "log-anchored"]
    );
    let on_file: Genesis = stage.deployment().agent(&"notary".parse().unwrap()).unwrap().genesis;
    assert_eq!(on_file.document(), genesis.document());

    let (anchor, keys) = (
        &genesis.document()["log_inclusion_proof"],
        stage.client("anonymous").keys(&uri("/")).await.unwrap(),
    );
    let checkpoint: Checkpoint = anchor["checkpoint"].as_str().unwrap().parse().unwrap();
    let event = SignedEntry::parse(anchor["entry"].as_str().unwrap())
        .unwrap()
        .verify::<Facts>(&keys)
        .unwrap();
    let proof: Vec<Digest> = serde_json::from_value(anchor["proof"].clone()).unwrap();
    assert!(checkpoint.verify(&keys).is_ok() && event.agent_id == genesis.id());
    assert!(checkpoint.includes((anchor["position"].as_u64().unwrap(), event.audit_id()), &proof));

    drop(stage.host);
    let offline = stage.site.run(&["agent", "new", "late", "--dir", "DIR", "--log-anchored"]);
    assert!(
        offline.stderr.contains("no host is serving")
            && !stage.site.path("agents/late.genesis.json").exists()
    );
}

#[tokio::test]
async fn read_access_holds_on_every_target_and_refusals_tell_nothing() {
    let (stage, auditor) = (Stage::new(""), SecretKey::generate());
    let receipt = stage.call("writer", "SET", NOTE, json!({"value": 1})).await.record().audit_id();
    let (notes, nobody) = (stage.id("notes"), Digest::of("nobody"));
    // Each with what `notes` gets under agent_only.
    let mut questions = vec![
        (json!({"target": "checkpoint"}), 200),
        (json!({"target": "consistency", "from": 1}), 200),
        (json!({"target": "log"}), 403),
    ];
    for target in ["audit", "inclusion"] {
        questions.push((json!({"target": target, "audit_id": receipt}), 200));
        questions.push((json!({"target": target, "audit_id": nobody}), 403));
    }
    for target in ["chain_head", "chain", "lifecycle", "log"] {
        questions.push((json!({"target": target, "agent_id": notes}), 200));
        questions.push((json!({"target": target, "agent_id": nobody}), 403));
    }
    for (target, id) in
        [("run", "run_id"), ("contract", "synthesis_id"), ("rcns-attempt", "attempt_id")]
    {
        questions.push((json!({"target": target, id: "none"}), 403));
    }

    for mode in ["agent_only", "operator_only"] {
        let listed = auditor.public_key().fingerprint();
        stage.site.write(
            "agtp-server.toml",
            format!("[audit]\nread_acl = '{mode}'\nread_acl_operator_keys = ['{listed}']"),
        );
        stage.reload().await;
        let by_key = |key: &SecretKey| {
            client(&stage.site, &stage.host.address, Credentials::registrar(key.clone()))
        };
        let (listed, unlisted) = (by_key(&auditor), by_key(&SecretKey::generate()));
        let mut refusals = std::collections::BTreeSet::new();
        for (question, own) in &questions {
            let ask = call("INSPECT", "/", question.clone());
            let status = async |caller| stage.send(caller, &ask).await.response().status;
            assert_eq!(
                [status("anonymous").await, status("guest").await],
                [401; 2],
                "{mode} {question}"
            );
            assert_eq!(unlisted.send(&ask).await.unwrap().gist(), "403 inspect-forbidden");
            assert_eq!(
                status("notes").await,
                if mode == "agent_only" { *own } else { 403 },
                "{mode} {question}"
            );
            for allowed in
                [status("operator").await, listed.send(&ask).await.unwrap().response().status]
            {
                assert!(matches!(allowed, 200 | 404), "{mode} {question}");
            }
            let other = stage.send("reader", &ask).await;
            if !["checkpoint", "consistency"].contains(&question["target"].as_str().unwrap()) {
                assert_eq!(
                    (other.gist().as_str(), &other.body()["read_acl"]),
                    ("403 inspect-forbidden", &json!(mode))
                );
                refusals.insert(other.body().to_string());
            }
        }
        assert_eq!(refusals.len(), 1);
        for (caller, last_action) in [("reader", Value::Null), ("operator", json!("SET"))] {
            assert_eq!(
                stage.call(caller, "DISCOVER", "/agents/notes/status", Value::Null).await.ok()["last_action_method"],
                last_action
            );
        }
    }
    stage.site.write("auditor.key", auditor.to_pem());
    let key = stage.site.path("auditor.key");
    assert_eq!(
        verify_lines(
            &stage.site,
            &export(&stage, "log.jsonl", &["--auditor-key", text(&key)]),
            &[]
        )["verdict"],
        "intact"
    );
}

#[tokio::test]
async fn by_default_a_record_is_for_its_parties_and_events_and_proofs_are_for_anyone() {
    let site = cast(Site::new(""));
    crate::recipes::compose(
        &site,
        json!([{"name": "trip", "steps": [crate::recipes::set("a", json!(1))]}]),
    );
    let stage = Stage::on(site);
    let receipt = stage.call("writer", "SET", NOTE, json!({"value": 1})).await.record().audit_id();
    let run = stage.call("writer", "SUBMIT", "/trip", json!({})).await.record().run_id.clone();
    let event =
        stage.call("registrar", "DEPRECATE", "/agents/echo", Value::Null).await.ok()["audit_id"]
            .take();
    let (notes, writer) = (stage.id("notes"), stage.id("writer"));
    let everyone = ["anonymous", "guest", "reader", "writer", "notes"];
    let questions: [(Value, &[&str]); 14] = [
        (json!({"target": "checkpoint"}), &everyone),
        (json!({"target": "consistency", "from": 1}), &everyone),
        (json!({"target": "inclusion", "audit_id": receipt}), &everyone),
        (json!({"target": "lifecycle", "agent_id": notes}), &everyone),
        (json!({"target": "audit", "audit_id": event}), &everyone),
        (json!({"target": "log", "kind": "event"}), &everyone),
        (json!({"target": "audit", "audit_id": receipt}), &["writer", "notes"]),
        (json!({"target": "chain", "agent_id": notes}), &["notes"]),
        (json!({"target": "chain_head", "agent_id": notes}), &["notes"]),
        (json!({"target": "log", "agent_id": notes}), &["notes"]),
        (json!({"target": "log", "caller_agent_id": writer}), &["writer"]),
        (json!({"target": "run", "run_id": run}), &["writer"]),
        (json!({"target": "log", "kind": "record"}), &[]),
        (json!({"target": "log"}), &[]),
    ];
    for (question, readers) in &questions {
        stage.call("operator", "INSPECT", "/", question.clone()).await.ok();
        for caller in everyone {
            let expected = match caller {
                _ if readers.contains(&caller) => "200",
                "anonymous" | "guest" => "401 inspect-unauthenticated",
                _ => "403 inspect-forbidden",
            };
            assert_eq!(
                stage.call(caller, "INSPECT", "/", question.clone()).await.gist(),
                expected,
                "{caller} {question}"
            );
        }
    }
    let verify = ["audit", "verify", "/", "--dir", "DIR", "--as", "anonymous"];
    assert!(stage.site.run(&verify).stderr.contains("read_acl_operator_keys"));
    stage.configure("[audit]\nread_acl = 'public'").await;
    assert_eq!(stage.site.run(&verify).json()["verdict"], "intact");
}
