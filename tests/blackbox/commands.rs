//! The command line: what it prints, and how it ends.

use std::{fs, os::unix::fs::PermissionsExt, process::Command};

use agtp_model::SecretKey;
use serde_json::{Value, json};

use crate::harness::*;

/// One line on standard error that holds each of these words.
#[track_caller]
fn assert_says(ran: &Ran, code: i32, words: &[&str]) {
    assert_eq!((ran.code, ran.stderr.lines().count()), (Some(code), 1), "{ran:?}");
    assert!(words.iter().all(|word| ran.stderr.contains(word)), "{ran:?}");
}

#[test]
fn the_demo_does_the_main_job_and_prints_what_it_got() {
    let demo = |flags: &[&str]| {
        Ran::of(Command::new(env!("CARGO_BIN_EXE_agtp-host")).arg("demo").args(flags))
    };
    let ran = demo(&["--json"]);
    assert_eq!(ran.code, Some(0), "{ran:?}");
    let steps: Vec<Value> =
        ran.stdout.lines().map(|line| serde_json::from_str(line).unwrap()).collect();
    let all = |field| steps.iter().filter_map(|step| step.get(field)).collect::<Vec<_>>();
    assert_eq!(all("created").len(), 4);
    assert_eq!(
        all("status"),
        [200, 200, 200, 455, 401, 200, 503, 200, 202, 409, 200, 403, 200, 200, 200, 263, 200, 404]
    );
    assert_eq!(all("body")[10], &json!({"value": "Hello from writer"}));
    assert!(all("killed")[0] == all("started")[0] && all("started")[1] != all("started")[0]);
    assert_eq!(all("verdict"), ["intact"; 6]);
    assert_eq!(all("found"), [18]);

    let text = demo(&[]).stdout;
    assert!(
        text.contains("455 scope-exceeded") && text.contains("18 of the 18 receipts"),
        "{text}"
    );
    assert!(
        !text.contains(&all("audit_id")[0].as_str().unwrap()[..8]),
        "two runs gave the same receipt"
    );
}

#[test]
fn init_keeps_keys_private_and_overwrites_nothing() {
    let site = Site::new("");
    for file in ["keys/tls.key", "keys/signing.key", "keys/registrar.key", "agents/operator.key"] {
        assert_eq!(
            fs::metadata(site.path(file)).unwrap().permissions().mode() & 0o777,
            0o600,
            "{file}"
        );
    }
    assert_says(&site.run(&["init", "DIR"]), 1, &["already has", "new folder"]);
    assert_says(&site.run(&["agent", "new", "operator", "--dir", "DIR"]), 1, &["already exists"]);
    assert_says(
        &site.run(&["agent", "new", "a", "--dir", "DIR", "--kind", "parrot"]),
        2,
        &["parrot", "use one of echo"],
    );
    assert_says(&site.run(&["agent", "new", "registrar", "--dir", "DIR"]), 2, &["reserved"]);
    for name in ["../up", "Upper", &"a".repeat(64)] {
        assert_eq!(site.run(&["agent", "new", name, "--dir", "DIR"]).code, Some(2), "{name}");
    }
    assert_eq!(fs::read_dir(site.path("agents")).unwrap().count(), 3);
}

#[test]
fn every_setting_in_the_starter_configuration_is_valid() {
    let starter = include_str!("../../runtime/host/src/deployment/agtp-server.toml");
    let uncommented: Vec<_> = starter
        .lines()
        .map(|line| if line.contains(" = ") { line.trim_start_matches("# ") } else { line })
        .collect();
    let site = Site::new(&uncommented.join("\n").replace(":8080", ":0").replace(":4481", ":0"));
    site.agent("visitor", &[]);
    let _host = site.serve();
    let reply = site.run(&["call", "DESCRIBE", "/", "--dir", "DIR"]).json();
    assert_eq!(reply["headers"]["Server-ID"], "agents.example.com");
}

#[test]
fn agent_commands_agree_whether_or_not_the_host_runs() {
    let site = Site::new("");
    let list = || {
        let mut agents = site.run(&["agent", "list", "--dir", "DIR"]).json();
        agents.as_array_mut().unwrap().iter_mut().for_each(|agent| agent["awake"] = Value::Null);
        agents
    };
    let id = site.agent("notes", &["--kind", "memory", "--owner", "\u{1b}[31mred"]);
    let before = list();
    let host = site.serve();
    assert_eq!(list(), before);
    site.agent("late", &["--kind", "echo"]);
    assert_eq!(
        site.run(&["call", "QUERY", "/agents/late/echoes?text=hi", "--dir", "DIR"]).json()["body"]
            ["text"],
        "hi"
    );
    site.run(&["call", "DEACTIVATE", &format!("agtp://{id}"), "--dir", "DIR", "--as", "registrar"])
        .json();

    // The store is the source: deleting files retires nothing, and frees no name.
    for part in ["genesis.json", "agent.json", "host.toml", "key"] {
        fs::remove_file(site.path(&format!("agents/late.{part}"))).unwrap();
    }
    assert_says(&site.run(&["agent", "new", "late", "--dir", "DIR"]), 1, &["another name"]);
    let running = list();
    drop(host);
    assert_says(&site.run(&["agent", "new", "late", "--dir", "DIR"]), 1, &["another name"]);
    assert_eq!((list(), running.as_array().unwrap().len()), (running, 3));

    let shown = Ran::of(&mut site.command(&["agent", "show", "notes", "--dir", "DIR"])).stdout;
    assert!(
        shown.contains("suspended, asleep")
            && shown.contains("SET /agents/notes/notes/{key}")
            && !shown.contains('\u{1b}'),
        "{shown}"
    );
    assert_says(
        &site.run(&["call", "DESCRIBE", "/", "--dir", "DIR"]),
        1,
        &["no host is serving", "agtp-host serve"],
    );
}

#[test]
fn call_prints_the_body_and_ends_by_the_status() {
    let stage = Stage::new("");
    let call = |arguments: &[&str]| {
        Ran::of(
            &mut stage.site.command(&[&["call", "SET", NOTE, "--dir", "DIR"], arguments].concat()),
        )
    };
    let file = stage.site.path("note.yaml");
    fs::write(&file, "\u{feff}value: café\r\n").unwrap();
    let written = call(&["-d", &format!("@{}", file.display()), "-H", "Task-ID: t"]);
    assert!(
        written.json() == json!({"key": "a"}) && written.stderr.starts_with("200 OK, receipt"),
        "{written:?}"
    );
    assert_eq!(
        stage.site.run(&["call", "FETCH", NOTE, "--dir", "DIR", "--as", "guest"]).json()["body"]["value"],
        "café"
    );
    assert_says(&call(&["-d", r#"{"value":1}"#, "--scope", "knowledge:query"]), 1, &["262"]);
    assert_says(&call(&["-d", "@nowhere.json"]), 2, &["nowhere.json", "no such file"]);
    assert_says(&call(&["-H", "A: b\r\nC: d"]), 2, &["control character"]);
    let untrusted =
        stage.site.run(&["call", "DISCOVER", &format!("agtp://{}", stage.host.address)]);
    assert_says(&untrusted, 1, &["certificate"]);
}

#[test]
fn bench_stops_at_its_count_and_fails_on_refusals() {
    let stage = Stage::new("");
    let bench = |caller| {
        stage.site.run(&[
            "bench",
            "SET",
            NOTE,
            "-d",
            r#"{"value":1}"#,
            "--dir",
            "DIR",
            "--as",
            caller,
            "-c",
            "4",
            "-n",
            "120",
            "--verify-every",
            "10",
        ])
    };
    let report = bench("writer").json();
    assert_eq!([&report["succeeded"], &report["receipts_verified"]], [120, 12]);
    assert_eq!(
        stage.site.run(&["audit", "verify", "/agents/notes", "--dir", "DIR"]).json()["agents"][0]["records"],
        120
    );
    let refused = bench("reader");
    assert!(refused.code == Some(1) && refused.stdout.contains("scope-exceeded"), "{refused:?}");
}

#[test]
fn a_second_host_and_a_taken_port_each_get_one_sentence() {
    let site = Site::new("");
    assert_says(&try_to_serve(&site), 1, &["is in use", "--listen"]);
    let _host = site.serve();
    assert_says(&try_to_serve(&site), 1, &["in use by another host", "stop that"]);
    site.run(&["call", "DESCRIBE", "/", "--dir", "DIR"]).json();
}

#[test]
fn a_wrong_or_missing_file_gets_one_sentence_and_costs_nothing() {
    let (site, other) = (Site::new(""), Site::new(""));
    drop(site.serve());
    let read = |site: &Site, file| fs::read_to_string(site.path(file)).unwrap();
    let others = |file| (file, Some(read(&other, file)));
    let edited = |file, from, to| (file, Some(read(&site, file).replace(from, to)));
    let secret = SecretKey::generate().to_pem();
    for (changes, words) in [
        (vec![("keys/signing.key", None)], ["signing.key", "missing"]),
        (vec![("keys/tls.key", None)], ["tls.key", "missing"]),
        (vec![("keys/registrar.key", Some("nonsense".to_owned()))], ["registrar.key", "Ed25519"]),
        (
            vec![("keys/signing.pub", Some(secret.clone()))],
            ["signing.pub", "not an Ed25519 public key"],
        ),
        (vec![others("keys/signing.key")], ["signing.key", "does not match signing.pub"]),
        (
            vec![others("keys/signing.key"), others("keys/signing.pub")],
            ["signing.key", "this store was made with"],
        ),
        (vec![others("keys/tls.key")], ["tls.key", "does not go with tls.crt"]),
        (
            vec![edited("agents/operator.genesis.json", "inspect:all", "inspect:any")],
            ["operator.genesis.json", "signature"],
        ),
        (
            vec![edited("agents/operator.agent.json", "Acts for", "Rules")],
            ["operator.agent.json", "manifest_signature"],
        ),
        (vec![others("agents/operator.agent.json")], ["operator.agent.json", "pair the right two"]),
        (
            vec![("agtp-server.toml", Some("\n[limits]\nbody_byte = 1".to_owned()))],
            ["agtp-server.toml:3", "did you mean `body_bytes`"],
        ),
        (
            vec![("agtp-server.toml", Some("[limits]\nconnections = 0".to_owned()))],
            ["agtp-server.toml:2", "from 1"],
        ),
    ] {
        let originals: Vec<_> = changes.iter().map(|(file, _)| (file, read(&site, file))).collect();
        for (file, text) in &changes {
            text.as_ref()
                .map_or_else(
                    || fs::remove_file(site.path(file)),
                    |text| fs::write(site.path(file), text),
                )
                .unwrap();
        }
        let ran = try_to_serve(&site);
        assert_says(&ran, 2, &words);
        assert!(!ran.stderr.contains(secret.lines().nth(1).unwrap()));
        originals.iter().for_each(|(file, text)| fs::write(site.path(file), text).unwrap());
    }
    drop(site.serve());
}

#[tokio::test]
async fn a_lost_file_takes_neither_key_nor_kind_from_an_agent() {
    let stage = Stage::new("");
    let bare = format!(
        "AGTP/1.0 REMOVE {NOTE}\r\nAgent-ID: {}\r\nAuthority-Scope: knowledge:write\r\n\r\n",
        stage.id("writer")
    );
    for file in ["writer.agent.json", "echo.host.toml"] {
        fs::remove_file(stage.site.path("agents").join(file)).unwrap();
    }
    let stage = stage.restart();
    assert_eq!(stage.raw(bare).await.gist(), "401 possession-unproven");
    stage.call("writer", "QUERY", ECHOES, json!({"text": ""})).await.ok();
}

#[test]
fn files_saved_by_windows_read_like_clean_ones() {
    let site = cast(Site::new("[server]\noperator = 'Café Ltd'\n"));
    let files = [
        "agtp-server.toml",
        "keys/tls.crt",
        "keys/tls.key",
        "keys/signing.key",
        "agents/notes.genesis.json",
        "agents/notes.host.toml",
    ];
    for (number, file) in files.iter().enumerate() {
        let text = format!(
            "\u{feff}{}",
            fs::read_to_string(site.path(file)).unwrap().replace('\n', " \r\n")
        );
        let utf16 = text.encode_utf16().flat_map(u16::to_le_bytes).collect();
        fs::write(site.path(file), if number % 2 == 0 { utf16 } else { text.into_bytes() })
            .unwrap();
    }
    for litter in ["notes.agent.json~", ".notes.agent.json.swp", "._notes.agent.json", "README.md"]
    {
        fs::write(site.path("agents").join(litter), "litter").unwrap();
    }
    let _host = site.serve();
    assert_eq!(
        site.run(&["call", "DISCOVER", "/", "--dir", "DIR", "--as", "anonymous"]).json()["body"]["server"]
            ["operator"],
        "Café Ltd"
    );
    site.run(&["call", "REMOVE", NOTE, "--dir", "DIR"]).json();
}

#[test]
fn bench_offers_a_fixed_rate_and_can_reconnect() {
    let stage = Stage::new("");
    let flags = ["--dir", "DIR", "-c", "4", "-s", "1", "--rate", "20", "--reconnect"];
    let ran = stage
        .site
        .run(&[&["bench", "QUERY", "/agents/echo/echoes?text=a"], &flags[..]].concat())
        .json();
    assert!((1..=20).contains(&ran["succeeded"].as_u64().unwrap()), "{ran}");
}

#[test]
fn a_call_waits_for_a_host_that_is_starting_and_a_repeated_table_is_named() {
    let site = Site::new("");
    let mut serve = site.command(&["serve", "DIR", "--listen", "127.0.0.1:0", "--log", "off"]);
    let process = serve.stdout(std::process::Stdio::null()).spawn().unwrap();
    let _host = Running { process, address: String::new(), others: Vec::new() };
    while !site.path("data/lock").exists() {
        std::thread::yield_now();
    }
    site.run(&["call", "DESCRIBE", "/", "--dir", "DIR"]).json();
    site.write("agtp-server.toml", "[http]\n[http]\n");
    assert_will_not_serve(&site, &["agtp-server.toml:2", "http is further up"]);
}

#[test]
fn a_text_file_may_be_utf_8_or_utf_16_with_or_without_a_byte_order_mark() {
    let site = Site::new("");
    let owner_of = |name: &str, config: Vec<u8>| {
        fs::write(site.path("agtp-server.toml"), config).unwrap();
        site.agent(name, &[]);
        let genesis = fs::read(site.path(&format!("agents/{name}.genesis.json"))).unwrap();
        serde_json::from_slice::<Value>(&genesis).unwrap()["owner"].take()
    };
    for (number, (mark, end)) in [("", "\r\n"), ("\u{feff}", "\r")].into_iter().enumerate() {
        let text = format!("{mark}[server]{end}operator = 'Café 🌲'{end}");
        let little = text.encode_utf16().flat_map(u16::to_le_bytes).collect();
        let big = text.encode_utf16().flat_map(u16::to_be_bytes).collect();
        for (name, config) in [("little", little), ("big", big), ("narrow", text.into_bytes())] {
            assert_eq!(owner_of(&format!("{name}{number}"), config), "Café 🌲");
        }
    }
    fs::write(site.path("agtp-server.toml"), b"[server]\noperator = 'Caf\xe9'").unwrap();
    let refused = site.run(&["agent", "new", "latin", "--dir", "DIR"]);
    assert_says(&refused, 2, &["agtp-server.toml", "save it as UTF-8"]);
}
