//! `backup` and `restore`.

use std::{
    fs,
    os::unix::fs::PermissionsExt,
    process::Command,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering::SeqCst},
    },
};

use serde_json::{Value, json};

use crate::harness::*;

/// A deployment's folder with nothing in it.
pub(crate) fn empty_site(like: &Site) -> Site {
    let mut site = Site::new("");
    fs::remove_dir_all(site.dir()).unwrap();
    site.program.clone_from(&like.program);
    site
}

#[tokio::test]
async fn a_backup_under_load_restores_to_a_host_whose_state_agrees_with_its_chains() {
    let site = probe_site("[storage]\nepoch_entries = 64");
    let counters = ["a", "b", "c", "d"].map(|name| (name, site.agent(name, &["--kind", "probe"])));
    let stage = Stage::on(site);
    // Enough for several chunks, so that the counters change between the first and the last.
    for number in 0..4 {
        stage
            .call(
                "writer",
                "SET",
                &format!("{NOTE}{number}"),
                json!({"value": "x".repeat(3_000_000)}),
            )
            .await
            .ok();
    }
    let is_done = Arc::new(AtomicBool::new(false));
    let load = counters.each_ref().map(|(name, _)| {
        let (client, is_done) = (stage.client("writer+cert"), Arc::clone(&is_done));
        let count = call("INSERT", &format!("/agents/{name}/tallies"), Value::Null);
        // On a thread of its own, since commands block this one.
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
        std::thread::spawn(move || {
            while !is_done.load(SeqCst) {
                runtime.block_on(client.send(&count)).unwrap().ok();
            }
        })
    });
    let checkpoint = |name: &str| {
        let saved = stage.site.run(&["audit", "checkpoint", "/", "--dir", "DIR"]).json();
        stage.site.write(name, &saved);
        saved["size"].as_u64().unwrap()
    };
    until(async || checkpoint("before") > 300).await;
    let file = stage.site.path("backup.tar").to_str().unwrap().to_owned();
    stage.site.run(&["backup", "DIR", "--out", &file]).json();
    let size_after = checkpoint("after");
    is_done.store(true, SeqCst);
    load.into_iter().for_each(|thread| thread.join().unwrap());

    let copy = empty_site(&stage.site);
    assert!(
        copy.run(&["restore", "--accept-loss", &file, "DIR"]).json()["size"].as_u64().unwrap()
            < size_after
    );
    let copy = Stage::on(copy);
    let report =
        copy.verify(&["--whole", "--checkpoint", stage.site.path("before").to_str().unwrap()]);
    assert_eq!(report["verdict"], "intact");
    for (name, id) in counters {
        let records = &report["agents"]
            .as_array()
            .unwrap()
            .iter()
            .find(|agent| agent["agent_id"] == id)
            .unwrap()["records"];
        assert_eq!(
            copy.call("writer", "QUERY", &format!("/agents/{name}/tallies"), Value::Null)
                .await
                .ok(),
            *records
        );
    }
    assert_eq!(
        copy.call("writer", "FETCH", &format!("{NOTE}3"), Value::Null).await.ok()["value"]
            .as_str()
            .unwrap()
            .len(),
        3_000_000
    );
    assert_eq!(
        copy.verify(&["--checkpoint", stage.site.path("after").to_str().unwrap()])["verdict"],
        "broken"
    );
    assert_eq!(
        stage.call("operator", "SNAPSHOT", "/store", Value::Null).await.gist(),
        "401 genesis-issuer-cert-required"
    );
}

#[tokio::test]
async fn a_restore_overwrites_nothing_refuses_damage_and_can_do_without_keys() {
    let stage = Stage::new("");
    stage.call("writer", "SET", NOTE, json!({"value": "kept"})).await.ok();
    let Stage { host, site } = stage;
    drop(host);
    let [whole, keyless, damaged] =
        ["whole", "keyless", "damaged"].map(|name| site.path(name).to_str().unwrap().to_owned());
    assert!(
        site.run(&["backup", "DIR", "--out", &whole]).json()["private_keys"].as_u64().unwrap() > 3
    );
    assert_eq!(fs::metadata(&whole).unwrap().permissions().mode() & 0o777, 0o600);
    assert!(site.run(&["backup", "DIR", "--out", &whole]).stderr.contains("exists"));
    assert!(
        site.run(&["restore", "--accept-loss", &whole, "DIR"])
            .stderr
            .contains("overwrites nothing")
    );

    let (copy, bytes) = (empty_site(&site), fs::read(&whole).unwrap());
    let flipped = |near: &[u8], offset: usize| {
        let mut bytes = bytes.clone();
        let place = bytes.windows(near.len()).position(|window| window == near).unwrap();
        bytes[place + offset] ^= 1;
        bytes
    };
    for bytes in [
        flipped(b"store/00000002", 600),
        flipped(b"kind = ", 0),
        bytes[..bytes.len() / 2].to_vec(),
        b"a letter".to_vec(),
    ] {
        fs::write(&damaged, bytes).unwrap();
        let ran = copy.run(&["restore", "--accept-loss", &damaged, "DIR"]);
        assert!(
            ran.code == Some(1) && ran.stderr.contains("damaged") && !copy.dir().exists(),
            "{ran:?}"
        );
    }
    fs::remove_file(damaged).unwrap();

    site.run(&["backup", "DIR", "--out", &keyless, "--without-keys"]).json();
    assert!(!String::from_utf8_lossy(&fs::read(&keyless).unwrap()).contains("PRIVATE KEY"));
    let missing =
        copy.run(&["restore", "--accept-loss", &keyless, "DIR"]).json()["missing_keys"].take();
    assert_will_not_serve(&copy, &["signing.key", "missing"]);
    for key in missing
        .as_array()
        .unwrap()
        .iter()
        .map(|key| key.as_str().unwrap())
        .chain(["agents/reader.key"])
    {
        fs::copy(site.path(key), copy.path(key)).unwrap();
    }
    assert_eq!(
        Stage::on(copy).call("reader", "FETCH", NOTE, Value::Null).await.ok()["value"],
        "kept"
    );
}

#[test]
fn a_backup_follows_no_link_into_the_store_knows_keys_and_can_be_held_to_its_seal() {
    let Stage { host, site } = Stage::new("");
    drop(host);
    let shelf = tempfile::tempdir().unwrap();
    let [file, other] =
        ["file", "other"].map(|name| shelf.path().join(name).to_str().unwrap().to_owned());
    std::os::unix::fs::symlink(".", site.path("current")).unwrap();
    std::os::unix::fs::symlink("data", site.path("store")).unwrap();
    let pem = fs::read_to_string(site.path("keys/signing.key")).unwrap();
    fs::write(site.path("wide.pem"), Vec::from_iter(pem.encode_utf16().flat_map(u16::to_le_bytes)))
        .unwrap();
    site.write("redact.py", "MARK = 'PRIVATE KEY-----'");
    let done = site.run(&["backup", "DIR", "--out", &file, "--without-keys"]).json();
    let left_out = ["current", "store", "wide.pem", "redact.py"]
        .map(|name| done["left_out"].as_array().unwrap().contains(&json!(name)));
    assert_eq!(left_out, [true, true, true, false]);

    let (copy, stranger) =
        (empty_site(&site), agtp_model::SecretKey::generate().public_key().to_string());
    assert!(
        copy.run(&["restore", "--accept-loss", &file, "DIR", "--sealed-by", &stranger])
            .stderr
            .contains("another key")
    );
    copy.run(&[
        "restore",
        "--accept-loss",
        &file,
        "DIR",
        "--sealed-by",
        done["registrar_key"].as_str().unwrap(),
    ])
    .json();

    fs::remove_file(site.path("keys/signing.key")).unwrap();
    assert!(site.run(&["backup", "DIR", "--out", &other]).stderr.contains("signing.key"));
}

#[test]
fn completions_name_the_commands() {
    for shell in ["bash", "zsh", "fish"] {
        assert!(
            Ran::of(&mut Site::new("").command(&["completions", shell]))
                .stdout
                .contains("suspend-domain")
        );
    }
}

#[tokio::test]
async fn an_encrypted_backup_is_an_age_file_that_only_its_recipients_can_restore() {
    if !has("age", "--version") {
        return;
    }
    let stage = Stage::new("");
    stage.call("writer", "SET", NOTE, json!({"value": "kept"})).await.ok();
    let shelf = tempfile::tempdir().unwrap();
    let on_shelf = |name: &str| shelf.path().join(name).to_str().unwrap().to_owned();
    let keygen = |arguments: &[&str]| Ran::of(Command::new("age-keygen").args(arguments)).stdout;
    let [ours, spare, other, file] = ["ours", "spare", "other", "backup.age"].map(on_shelf);
    let [first, second, _] =
        [&ours, &spare, &other].map(|key| keygen(&["-o", key]) + &keygen(&["-y", key]));
    let secret = fs::read_to_string(&ours).unwrap().lines().last().unwrap().to_owned();
    let mistaken = stage.site.run(&["backup", "DIR", "--out", &file, "--encrypt-to", &secret]);
    assert!(mistaken.stderr.contains("age1") && !mistaken.stderr.contains(&secret), "{mistaken:?}");
    stage
        .site
        .run(&["backup", "DIR", "--out", &file, "--encrypt-to", &first, "--encrypt-to", &second])
        .json();
    let bytes = fs::read(&file).unwrap();
    assert!(!String::from_utf8_lossy(&bytes).contains("PRIVATE KEY"));
    assert!(
        Ran::of(Command::new("age").args(["-d", "-i", &spare, &file]))
            .stdout
            .contains("PRIVATE KEY")
    );

    let copy = empty_site(&stage.site);
    let restore = |file: &str, flags: &[&str]| {
        copy.run(&[&["restore", "--accept-loss", file, "DIR"], flags].concat())
    };
    assert!(restore(&file, &[]).stderr.contains("--identity"));
    assert!(restore(&file, &["--identity", &other]).stderr.contains("another identity"));
    fs::write(on_shelf("cut"), &bytes[..bytes.len() / 2]).unwrap();
    assert!(restore(&on_shelf("cut"), &["--identity", &ours]).stderr.contains("damaged"));
    // As Notepad saves it, after a careless paste.
    fs::write(
        &ours,
        format!("\u{feff}{}", fs::read_to_string(&ours).unwrap().replace('\n', " \r\n")),
    )
    .unwrap();
    restore(&file, &["--identity", &ours]).json();
    assert_eq!(
        Stage::on(copy).call("reader", "FETCH", NOTE, Value::Null).await.ok()["value"],
        "kept"
    );
}
