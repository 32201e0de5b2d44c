//! Test data that others made: the reference implementation's, and that of RFC 8785.

use std::{fs, path::Path};

use agtp_model::{AgentId, Catalog, Floor, Genesis, IdentityDocument, PublicKey, canonical};
use agtp_wire::signed::{ChainVerifier, Jws, KeySet, Record};
use serde_json::{Value, json};

use crate::harness::*;

const HAZEL: &str = "1346ac16046d967dd962f473de3e39c8bda9f15a08b2fcafca10f17ca438420b";
const JUNIPER: &str = "6db73739d24e509e69828c7848e41858f020d7338346f020a432d7f8f88643a4";
const ROWAN: &str = "10281b4d72060e0306640375af37e4e3cb38c64427ca5e8b38e41dd675263785";

fn text(folder: &Path, file: &str) -> String {
    fs::read_to_string(folder.join("reference").join(file)).unwrap()
}

fn document(folder: &Path, file: &str) -> Value {
    serde_json::from_str(&text(folder, file)).unwrap()
}

fn key(folder: &Path, file: &str) -> PublicKey {
    text(folder, file).parse().unwrap()
}

/// A deployment with the reference's three agents.
fn with_reference_agents(folder: &Path, config: &str) -> Site {
    let issuers = ["hazel", "juniper", "rowan"].map(|name| {
        document(folder, &format!("agents/{name}.genesis.json"))["issuer_public_key"].take()
    });
    let site = Site::new(&format!("{config}\n[trust]\nissuers = {}", json!(issuers)));
    for file in fs::read_dir(folder.join("reference/agents")).unwrap().map(Result::unwrap) {
        fs::write(site.path("agents").join(file.file_name()), fs::read(file.path()).unwrap())
            .unwrap();
    }
    site
}

#[test]
fn canonical_json_is_that_of_rfc_8785() {
    let Some(folder) = vectors() else { return };
    let inputs: Vec<_> =
        fs::read_dir(folder.join("rfc8785/input")).unwrap().map(Result::unwrap).collect();
    assert_eq!(inputs.len(), 6);
    for input in inputs {
        let value = serde_json::from_slice(&fs::read(input.path()).unwrap()).unwrap();
        assert_eq!(
            canonical::to_bytes(&value),
            fs::read(folder.join("rfc8785/output").join(input.file_name())).unwrap()
        );
    }
}

#[test]
fn the_references_documents_verify_by_its_own_rules() {
    let Some(folder) = vectors() else { return };
    for (name, id) in [("hazel", HAZEL), ("juniper", JUNIPER), ("rowan", ROWAN)] {
        let mut genesis = document(&folder, &format!("agents/{name}.genesis.json"));
        assert_eq!(Genesis::verify(genesis.clone()).unwrap().id().to_string(), id);
        genesis["owner_id"] = "another".into();
        assert!(Genesis::verify(genesis).is_err());
    }
    assert_eq!(AgentId::of(text(&folder, "agents/juniper.genesis.canonical")).to_string(), JUNIPER);
    let mut signed = document(&folder, "registrar/rowan.signed.agent.json");
    assert_eq!(
        IdentityDocument::verify(signed.clone()).unwrap().signer(),
        Some(key(&folder, "registrar/registrar.pub"))
    );
    signed["status"] = "retired".into();
    assert!(IdentityDocument::verify(signed).is_err());
}

#[test]
fn the_references_chain_and_events_verify() {
    let Some(folder) = vectors() else { return };
    let keys = KeySet::from_iter([key(&folder, "attribution/server.pub")]);
    let mut chain = ChainVerifier::<Record>::new(HAZEL.parse().unwrap(), &keys);
    let records: Vec<_> = text(&folder, "attribution/chain.jws")
        .lines()
        .map(|jws| chain.push(jws).unwrap())
        .collect();
    assert_eq!(
        records.iter().map(|record| record.status).collect::<Vec<_>>(),
        [200, 200, 422, 405, 200]
    );
    assert_eq!(
        chain.head().to_string(),
        "085124d78178ca629f747d48a7ecdd6a945c987ac91066f5631281ab99b94734"
    );
    assert_eq!(
        [records[1].session_id.as_deref(), records[4].task_id.as_deref()],
        [Some("sess-1"), Some("tâche-2")]
    );

    let events = text(&folder, "lifecycle/events.txt");
    let events = events.lines().filter(|line| !line.starts_with("cose:")).map(|line| {
        let event = Jws::parse(line.trim_start_matches("jws:"))
            .unwrap()
            .verify::<Value>(&key(&folder, "lifecycle/server.pub"))
            .unwrap();
        format!("{} {}", event.audit_id(), event["extra"]["new_status"].as_str().unwrap())
    });
    assert!(events.eq([
        "130d3906f515ef8d21d860ed3b40bbd190159660f2cc7f4167bcacf503dcb54f suspended",
        "ad6e59a551d50d0eff51758aa1596e6944c98d6b32a8ceb717b93614db53bc86 active",
        "e08a93937b081ad835aeeed6eb617d5b430a2967831c5c2dcaac854804597f7e deprecated",
    ]));
}

#[test]
fn our_catalog_is_the_references() {
    let Some(folder) = vectors() else { return };
    let (listed, ours) = (document(&folder, "methods.json"), Catalog::standard());
    let theirs = Catalog::read(&listed).unwrap();
    assert_eq!(theirs.version(), ours.version());
    // The base draft lists these as standard too.
    let mut added = Vec::from_iter(ours.verbs().filter(|verb| !theirs.contains(verb)));
    added.sort_unstable();
    assert_eq!(added, ["COLLABORATE", "LEARN", "LOG", "MAP", "RUN", "SEND", "SYNC", "TRANSLATE"]);
    for verb in theirs.verbs() {
        let (theirs, ours) = (theirs.categories(verb).unwrap(), ours.categories(verb).unwrap());
        assert!(
            theirs.len() == ours.len() && theirs.iter().all(|category| ours.contains(category)),
            "{verb}"
        );
    }
    assert!(
        Floor::ALL
            .iter()
            .all(|floor| listed["embedded"].as_array().unwrap().contains(&json!(floor.as_str())))
    );
}

#[tokio::test]
async fn the_reference_clients_own_bytes_are_understood() {
    let Some(folder) = vectors() else { return };
    let site = with_reference_agents(
        &folder,
        "[policies]\ncaller_proof = 'optional'\nscope_required_for_invocation = false\n[audit]\nread_acl = 'public'",
    );
    fs::write(site.path("agents/hazel.host.toml"), "kind = 'echo'").unwrap();
    let stage = Stage::on(site);
    let send = async |file: &str| stage.raw(text(&folder, &format!("requests/{file}.bin"))).await;
    assert_eq!(send("1-discover-manifest").await.ok()["agtp_version"], "1.0");
    assert_eq!(send("2-describe").await.ok()["agent_id"], HAZEL);
    assert_eq!(send("3-query").await.ok()["results"], json!([]));
    assert_eq!(send("4-inspect-chain-head").await.gist(), "404 chain-head-not-found");
    // With a path, Agent-ID is only the caller, and the host's own agent has no /echoes.
    assert_eq!(send("5-query-endpoint").await.gist(), "404 endpoint-not-found");
    stage
        .raw(
            text(&folder, "requests/5-query-endpoint.bin")
                .replace("/echoes", "/agents/hazel/echoes"),
        )
        .await
        .ok();
    assert_eq!(send("4-inspect-chain-head").await.ok()["sequence"], 1);
}

#[tokio::test]
async fn a_listed_issuer_gives_tier_one_and_tier_three_is_not_shown_to_strangers() {
    let Some(folder) = vectors() else { return };
    let site = with_reference_agents(&folder, "");
    fs::write(
        site.path("agents/rowan.agent.json"),
        text(&folder, "registrar/rowan.signed.agent.json"),
    )
    .unwrap();
    let posture = async |stage: &Stage, name: &str| {
        let reply =
            stage.call("anonymous", "DESCRIBE", &format!("/agents/{name}"), Value::Null).await;
        ["Trust-Tier", "Verification-Path", "Trust-Warning"]
            .map(|header| reply.header(header))
            .join(" ")
    };
    let stage = Stage::on(site);
    assert_eq!(posture(&stage, "juniper").await, "3 org-asserted (none)");
    assert_eq!(posture(&stage, "rowan").await, "1 dns-anchored (none)");

    let served = stage.call("anonymous", "DISCOVER", "/agents/rowan", Value::Null).await.ok();
    assert_eq!(served, document(&folder, "registrar/rowan.signed.agent.json"));
    assert_eq!(
        stage.client("anonymous").genesis(&uri("/agents/juniper")).await.unwrap().id().to_string(),
        JUNIPER
    );
    assert_eq!(
        stage.site.run(&["agent", "show", "rowan", "--dir", "DIR"]).json()["scope"],
        json!(["booking:write", "calendar:read"])
    );
    for (caller, is_listed) in [("anonymous", false), ("operator", true)] {
        assert_eq!(
            stage
                .call(caller, "DISCOVER", "/agents", Value::Null)
                .await
                .ok()
                .to_string()
                .contains(JUNIPER),
            is_listed
        );
    }
}
