//! Versions: what is refused, what is kept, and which code a turn or a run gets.

use std::fs;

use agtp_model::base64url;
use flate2::{Compression, write::GzEncoder};

use super::*;

#[tokio::test]
async fn a_faulty_deploy_names_its_file_and_line_and_changes_nothing() {
    let Some(stage) = empty_stage("") else { return };
    let acme = team(&stage, "acme", &[]);
    let before = acme.run(&["versions"]).json();
    assert_refused(acme.deploy("x = 1\nimport nowhere\n"), "handlers/app.py:2: ");
    assert_refused(acme.deploy("x = 1\n"), "lacks the kind app, which the agent acme-app has");
    acme.write("handlers/_later.py", "def broken(:");
    assert_refused(acme.deploy(APP), "handlers/_later.py:1: SyntaxError");
    fs::remove_file(acme.path("handlers/_later.py")).unwrap();
    acme.write("endpoints/a.toml", "[endpoint]\nmethod = \n");
    let refused = acme.deploy(&app("v2"));
    assert!(!refused.stderr.contains(".tenants"), "{refused:?}");
    assert_refused(refused, "endpoints/a.toml:2: ");
    fs::remove_dir_all(acme.path("endpoints")).unwrap();
    acme.write("endpoints/b.json", endpoint("QUERY", "/b", "handlers.app.absent", json!({})));
    assert_refused(acme.run(&["deploy"]), "handlers.app.absent");
    fs::remove_dir_all(acme.path("endpoints")).unwrap();
    std::os::unix::fs::symlink("../own.profile", acme.path("handlers/link.py")).unwrap();
    assert_refused(acme.run(&["deploy"]), "link.py is a link");
    assert_eq!(acme.run(&["versions"]).json(), before);
    assert_eq!(visit(&acme, "acme-app")["version"], "v1");
}

fn archive(path: &str, kind: tar::EntryType, bytes: usize) -> String {
    let mut header = tar::Header::new_old();
    header.as_old_mut().name[..path.len()].copy_from_slice(path.as_bytes());
    header.set_entry_type(kind);
    header.set_size(bytes as u64);
    header.set_cksum();
    let mut tar = tar::Builder::new(GzEncoder::new(Vec::new(), Compression::fast()));
    tar.append(&header, &*vec![b'#'; bytes]).unwrap();
    base64url::encode(tar.into_inner().unwrap().finish().unwrap())
}

#[tokio::test]
async fn the_host_refuses_an_archive_that_leads_out_has_a_link_or_is_too_large() {
    use tar::EntryType::{Link, Regular, Symlink};
    let Some(stage) = empty_stage("") else { return };
    stage.site.run(&["tenant", "new", "acme", "--dir", "DIR"]).json();
    let deploy = async |archive: String| {
        stage
            .call(
                "registrar",
                "DEPLOY",
                "/hosting/tenants/acme/versions",
                json!({"archive": archive}),
            )
            .await
    };
    for (archive, words) in [
        (archive("handlers/../../a.py", Regular, 1), "leads out"),
        (archive("/handlers/a.py", Regular, 1), "leads out"),
        (archive("handlers/a.py", Symlink, 0), "is a link"),
        (archive("handlers/a.py", Link, 0), "is a link"),
        (archive("keys/a.key", Regular, 1), "a deploy has only"),
        (archive("handlers/a.py", Regular, 33 << 20), "32 MiB"),
        (base64url::encode("plain text"), "no whole .tar.gz"),
    ] {
        let refused = deploy(archive).await;
        assert_eq!(refused.gist(), "422 invalid-archive");
        refused.assert_names(words);
    }
    deploy(archive("handlers/a.py", Regular, 1)).await.ok();
}

#[tokio::test]
async fn a_waiting_run_keeps_its_version_through_deploys_and_a_restart() {
    let Some(stage) = empty_stage("") else { return };
    let acme = team(&stage, "acme", &[]);
    let old = start_run(&acme, "/agents/acme-app/orders");
    for version in 2..=12 {
        acme.deploy(&app(&format!("v{version}"))).json();
    }
    let versions = acme.run(&["versions"]).json();
    assert_eq!(each(&versions, "number"), json!([12, 11, 10, 9, 8, 7, 6, 5, 4, 3, 1]));
    assert_eq!(versions[10]["open_runs"], 1);
    assert!(versions[0]["deployed_by"].as_str().unwrap().starts_with("admin:acme-admin/"));

    fs::remove_dir_all(stage.site.path(".tenants")).unwrap();
    let stage = stage.restart_in_place();
    assert!(crate::support::children(stage.host.process.id()).is_empty());
    let new = start_run(&acme, "/agents/acme-app/orders");
    for (run, version) in [(&old, "v1"), (&new, "v12")] {
        acme.run(&["run", "signal", run, "go"]).json();
        assert_eq!(run_with_status(&acme, run, "completed").await["result"], version);
    }

    let digest = versions[7]["version"].as_str().unwrap();
    for (flags, version) in
        [(&[][..], "v11"), (&[], "v10"), (&["--to", "3"], "v3"), (&["--to", &digest[..12]], "v5")]
    {
        acme.run(&[&["rollback"], flags].concat()).json();
        assert_eq!(visit(&acme, "acme-app")["version"], version);
    }
    assert_refused(acme.run(&["rollback", "--to", "2"]), "no version");
    assert_eq!(events(&stage, "acme").await[0]["version"], digest);
}

#[tokio::test]
async fn a_turn_ends_on_the_code_that_it_began_with() {
    let Some(stage) = empty_stage("") else { return };
    let acme = team(&stage, "acme", &[]);
    let waiting = format!(
        "{APP}\nimport time\n@app.on('RESERVE', '/door')\ndef hold(cx):\n    'Waits.'\n    gate = Path.home() / 'gate'\n    gate.touch()\n    while gate.exists(): time.sleep(0.01)\n    return VERSION\n"
    );
    acme.deploy(&waiting).json();
    let client = stage.client("operator");
    let held = tokio::spawn(async move {
        client.send(&call("RESERVE", "/agents/acme-app/door", json!({}))).await
    });
    let gate = || {
        files_below(&stage.site.path(".tenants")).into_keys().find(|path| path.ends_with("gate"))
    };
    until(async || gate().is_some()).await;
    acme.deploy(&app("v2")).json();
    fs::remove_file(stage.site.path(".tenants").join(gate().unwrap())).unwrap();
    assert_eq!(soon(held).await.unwrap().unwrap().ok(), "v1");
    assert_eq!(visit(&acme, "acme-app")["version"], "v2");
}

#[tokio::test]
async fn code_that_will_not_start_gets_503_and_stops_no_reload_start_or_neighbour() {
    let Some(stage) = empty_stage("") else { return };
    let [acme, other] = ["acme", "other"].map(|name| team(&stage, name, &[]));
    assert!(acme.set_secret("TOKEN", "a-secret") && !acme.set_secret("LD_PRELOAD", "a"));
    acme.deploy(&format!("{APP}\nos.environ['TOKEN']\n")).json();
    acme.run(&["secret", "remove", "TOKEN"]).json();
    assert!(stage.reload().await.contains("INFO reloaded"));
    let stage = stage.restart_in_place();
    assert_eq!(
        gist(&acme, "COUNT", "/agents/acme-app/visits", json!({})),
        "503 worker-unavailable"
    );
    assert!(logs(&acme).contains("KeyError"), "{}", logs(&acme));
    visit(&other, "other-app");
    assert!(acme.set_secret("TOKEN", "a-secret"));
    visit(&acme, "acme-app");

    fs::remove_file(stage.site.path("keys/secrets.key")).unwrap();
    let _stage = stage.restart_in_place();
    assert_eq!(gist(&acme, "COUNT", "/agents/acme-app/visits", json!({})), "503 agent-unavailable");
    assert!(
        acme.run(&["tenant", "show", "acme"]).json()["fault"].as_str().unwrap().contains("TOKEN")
    );
    assert!(acme.set_secret("TOKEN", "another-secret"));
    assert_eq!(visit(&acme, "acme-app")["visits"], 2);
}

#[tokio::test]
async fn a_backup_has_a_tenants_code_secrets_and_state() {
    let Some(stage) = empty_stage("") else { return };
    let acme = team(&stage, "acme", &[]);
    assert!(acme.set_secret("TOKEN", "a-secret"));
    visit(&acme, "acme-app");
    let file = acme.path("backup").display().to_string();
    let made = stage.site.run(&["backup", "DIR", "--out", &file]).json();
    assert_eq!(made["left_out"], json!([]));
    let Stage { host, site } = stage;
    let address = host.address.clone();
    drop(host);
    fs::remove_dir_all(site.dir()).unwrap();
    site.run(&["restore", &file, "DIR", "--accept-loss"]).json();
    let _host = site.start(site.command(&["serve", "DIR", "--listen", &address]));
    assert_eq!(visit(&acme, "acme-app"), json!({"version": "v1", "visits": 2, "token_length": 8}));
}

#[tokio::test]
async fn a_schema_that_would_stall_or_crash_the_host_is_refused() {
    let Some(stage) = empty_stage("") else { return };
    let acme = team(&stage, "acme", &[]);
    let to = |n: usize| json!({"$ref": format!("#/$defs/d{n}")});
    let mut chain =
        Value::from_iter((0..20_000).map(|n| (format!("d{n}"), json!({"allOf": [to(n + 1)]}))));
    chain["d20000"] = json!({});
    let schema = json!({"type": "object", "properties": {"a": to(0)}, "$defs": chain});
    acme.write("endpoints/schemas/all.json", &schema);
    let shared =
        json!({"type": "object", "properties": {"a": {"$ref": "schemas/all.json#/$defs/d0"}}});
    for fields in [
        json!({"input_schema": schema}),
        json!({"output_schema": schema}),
        json!({"input_schema": shared}),
        json!({"approval": {"when": schema}}),
    ] {
        acme.write("endpoints/a.json", endpoint("QUERY", "/a", "handlers.app.visit", fields));
        assert_refused(acme.run(&["deploy"]), "too large or too deep for a tenant");
    }
    visit(&acme, "acme-app");
}

#[tokio::test]
async fn a_rollback_goes_to_what_last_served_and_a_version_keeps_its_number() {
    let Some(stage) = empty_stage("") else { return };
    let acme = team(&stage, "acme", &[]);
    let deploy = |version| acme.deploy(&app(version)).json()["number"].take();
    let roll_back = || acme.run(&["rollback"]).json()["number"].take();
    assert_eq!([deploy("bad"), roll_back(), deploy("worse"), roll_back()], [2, 1, 3, 1]);
    assert_eq!([deploy("bad"), deploy("bad"), roll_back()], [2, 2, 1]);
}

#[tokio::test]
async fn a_secret_that_an_endpoint_file_names_stays_and_the_operators_packages_are_not_there() {
    let Some(stage) = empty_stage("") else { return };
    let acme = team(&stage, "acme", &[]);
    let errors =
        ["timeout", "connection_error", "malformed_response", "authentication_failed", "error"]
            .map(|name| format!("upstream_{name}"));
    let handler = json!({"type": "external_service", "url": "https://localhost:1/a", "method": "GET", "headers": {"Key": "${KEY}"}});
    acme.write(
        "endpoints/a.json",
        endpoint("QUERY", "/a", "", json!({"handler": handler, "errors": errors})),
    );
    assert_refused(acme.run(&["deploy"]), "secret set");
    assert!(acme.set_secret("KEY", "a-secret"));
    acme.deploy(&format!(
        "{APP}\nimport sys\nassert not any('site-packages' in path for path in sys.path)\n"
    ))
    .json();
    assert_refused(acme.run(&["secret", "remove", "KEY"]), "endpoints/a.json");
    visit(&acme, "acme-app");
}
