//! `check`, and a folder that comes from the reference implementation.

use serde_json::{Value, json};

use crate::harness::*;

const LISTED: &str = r#"[endpoint]
method = "book"
path = "/rooms/{id}"
description = "Réserve une chambre."
errors = { list = ["sold_out"] }

[endpoint.semantic]
intent = "i"
actor = "a guest's agent"
outcome = "o"
capability = "transaction"
confidence_guidance = 0.9
impact_tier = "reversible"
is_idempotent = false

[[endpoint.input.required]]
name = "id"
type = "integer"

[[endpoint.input.optional]]
name = "mail"
type = "string"
format = "email"

[[endpoint.output]]
name = "id"
type = "integer"

[endpoint.handler]
type = "registered_function"
reference = "mirror"
"#;

#[test]
fn every_fault_is_reported_at_once_with_its_file_and_line() {
    let site = probe_site("");
    assert_eq!(site.run(&["check", "DIR"]).json()["ok"], true);
    site.write("agtp-server.toml", "[limits]\nbody_byte = 1\ncall_depth = 0\n");
    let spoiled = LISTED
        .replace("/rooms/", "/reserve/")
        .replace("\"reversible\"", "\"mild\"")
        .replace("description", "descripton");
    site.write("endpoints/a.toml", spoiled);
    site.write(
        "endpoints/b.toml",
        LISTED.replace("\"mirror\"", "\"nowhere\"").replace("reference", "function"),
    );
    site.write("endpoints/c.json", "{\n\"method\": }");
    let outside =
        json!({"type": "object", "properties": {"a": {"$ref": "file:///no/such/schema.json"}}});
    site.write(
        "endpoints/d.json",
        endpoint("QUERY", "/d", "mirror", json!({"input_schema": outside})),
    );
    site.write("agents/echo.host.toml", "kind = 'ekko'");
    std::fs::remove_file(site.path("keys/tls.crt")).unwrap();

    let checked = site.run(&["check", "DIR"]);
    let report: Value = serde_json::from_str(&checked.stdout).unwrap();
    let place = |fault: &Value| {
        format!("{}:{}", fault["file"].as_str().unwrap().rsplit('/').next().unwrap(), fault["line"])
    };
    let mut places: Vec<_> = report["faults"].as_array().unwrap().iter().map(place).collect();
    places.sort();
    let expected = "a.toml:1 a.toml:13 a.toml:3 a.toml:4 agtp-server.toml:2 agtp-server.toml:3 b.toml:31 c.json:2 d.json:1 echo.host.toml:1 tls.crt:null";
    assert_eq!((checked.code, places.join(" ").as_str()), (Some(1), expected), "{report:#}");
    assert_will_not_serve(&site, &["a.toml:4", "did you mean `description`"]);
}

#[tokio::test]
async fn a_reference_folder_is_completed_by_init_and_serves() {
    let site = probe_site("");
    for folder in ["keys", "agents"] {
        std::fs::remove_dir_all(site.path(folder)).unwrap();
    }
    let config = "[server]\nissuer = 'old.example'\n[policy]\nnegotiable = true\n[signing]\nenabled = false\n[audit]\npath = 'audit'";
    site.write("agtp-server.toml", config);
    site.write("agents/lone.agent.json", "{}");
    site.write("endpoints/book.toml", format!("\u{feff}{}", LISTED.replace('\n', "  \r\n")));
    for backup in ["book.toml~", "book.toml.bak", ".book.toml.swp", "#book.toml#", "~$book.toml"] {
        site.write(&format!("endpoints/{backup}"), LISTED);
    }
    site.write("endpoints/notepad.toml.txt", LISTED);
    assert_will_not_serve(&site, &["tls.crt", "agtp-host init"]);
    site.run(&["init", "DIR"]).json();
    assert_eq!(site.run(&["check", "DIR"]).json()["warnings"].as_array().unwrap().len(), 5);

    let stage = Stage::on(site);
    let booked = stage.call("operator", "BOOK", "/rooms/7", Value::Null).await;
    assert_eq!((booked.ok(), booked.header("Server-ID")), (json!({"id": 7}), "old.example"));
    let refused =
        stage.call("operator", "BOOK", "/rooms/x", json!({"mail": "none", "pet": 1})).await.body();
    assert_eq!(refused["errors"].as_array().unwrap().len(), 3, "{refused}");

    stage.site.write("endpoints/book - Copy.toml", LISTED);
    assert_will_not_serve(&stage.site, &["book.toml:3", "book - Copy.toml"]);
    stage.site.write(
        "agtp-server.toml",
        format!("{config}\n[policies.oauth]\nenabled = true\nvalidator = 'noop'"),
    );
    assert!(stage.site.run(&["check", "DIR"]).stdout.contains("unknown variant `noop`"));
}

#[test]
fn settings_that_are_unfit_for_a_public_address_get_warnings_only_there() {
    let site = cast(Site::new(
        "[policies]\ncaller_proof = 'optional'\n[audit]\nlifecycle_auth = 'open'\nread_acl = 'public'\n[storage]\ndurability = 'process'",
    ));
    assert_eq!(site.run(&["check", "DIR"]).json()["warnings"], json!([]));
    let warnings =
        site.run(&["check", "DIR", "--listen", "0.0.0.0:4480"]).json()["warnings"].take();
    assert_eq!((&warnings[0]["line"], &warnings[1]["line"]), (&json!(2), &json!(4)));
    for about in [
        "caller_proof",
        "lifecycle_auth",
        "read_acl",
        "durability",
        "agent_requests_per_second",
        "connections_per_agent",
        "tls.crt",
        "guest.genesis.json",
    ] {
        assert!(warnings.to_string().contains(about), "{about}: {warnings}");
    }

    site.write("agtp-server.toml", include_str!("../../examples/production/agtp-server.toml"));
    let left = each(&site.run(&["check", "DIR"]).json()["warnings"], "file");
    assert_eq!(left, json!([site.path("keys/tls.crt"), site.path("agents/guest.genesis.json")]));
}

#[test]
fn check_refuses_what_serve_refuses_whether_or_not_a_host_is_running() {
    let rename = |site: &Site| {
        for part in ["genesis.json", "agent.json", "host.toml", "key"] {
            let [old, new] =
                ["echo", "parrot"].map(|name| site.path(&format!("agents/{name}.{part}")));
            std::fs::rename(old, new).unwrap();
        }
    };
    let replace_registrar = |site: &Site| {
        site.write("keys/registrar.key", agtp_model::SecretKey::generate().to_pem());
    };
    type Harm = fn(&Site);
    let harms: [(Harm, &str); 4] = [
        (rename, "already that of echo"),
        (replace_registrar, "not the key that this store was made with"),
        (
            |site| site.write("agtp-server.toml", "[gateway]\nsocket = ''"),
            "choose another [gateway] socket",
        ),
        (
            |site| site.write("agtp-server.toml", "[gateway]\nsocket = 'no/such.sock'"),
            "folder is missing",
        ),
    ];
    for (harm, words) in harms {
        let Stage { host, site } = Stage::new("");
        harm(&site);
        let assert_refused = || {
            let checked = site.run(&["check", "DIR"]);
            assert!(checked.code == Some(1) && checked.stdout.contains(words), "{checked:?}");
        };
        assert_refused();
        drop(host);
        let before = files_below(&site.path("data"));
        assert_refused();
        assert!(files_below(&site.path("data")) == before);
        assert_will_not_serve(&site, &[words]);
    }
}

#[test]
fn a_socket_for_modules_hides_no_misspelt_python() {
    if !has("python3", "-V") {
        return;
    }
    let site = Site::new("[gateway]\nsocket = 'modules.sock'");
    site.write("handlers/shop.py", "def buy(cx): pass");
    let declare =
        |function| site.write("endpoints/a.json", endpoint("BUY", "/things", function, json!({})));
    for misspelt in ["shpo.buy", "shops.buy", "shop.by"] {
        declare(misspelt);
        assert_eq!(site.run(&["check", "DIR"]).code, Some(1), "{misspelt}");
        assert_will_not_serve(&site, &["a.json", "correct its name"]);
    }
    declare("billing.charge");
    let warnings = site.run(&["check", "DIR"]).json()["warnings"].to_string();
    assert!(warnings.contains("until a module that has it attaches"), "{warnings}");
}
