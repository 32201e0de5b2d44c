//! `[policies.methods]`, wildcard consent and the override of built-ins.

use serde_json::{Value, json};

use crate::harness::*;

const POLICY: &str = r#"
[policies.methods]
disallow = ["REMOVE", "PATCH"]
legacy = ["get", "DELETE", "POST"]
custom = ["FROBNICATE"]
aliases = { PEEK = "QUERY" }
redirects = [{ from_method = "BOOK", from_path = "/room", to_method = "RESERVE", to_path = "/rooms" }]
"#;

#[tokio::test]
async fn verbs_are_aliased_redirected_and_refused_as_the_policy_says() {
    let site = probe_site(POLICY);
    for (method, path) in
        [("RESERVE", "/rooms"), ("QUERY", "/room"), ("FROBNICATE", "/room"), ("REMOVE", "/room")]
    {
        mirror(&site, method, path, json!({}));
    }
    let stage = Stage::on(site);
    for (method, path, expected, dispatched) in [
        ("BOOK", "/room", "200", "RESERVE /rooms"),
        ("PEEK", "/room", "200", "QUERY /room"),
        ("GET", "/room", "200", "QUERY /room"),
        ("GET", NOTE, "422 note_not_found", "FETCH /agents/notes/notes/a"),
        ("FROBNICATE", "/room", "200", "FROBNICATE /room"),
        ("REMOVE", "/room", "405 method-not-allowed", "REMOVE /room"),
        ("DELETE", "/room", "405 method-not-allowed", "REMOVE /room"),
        ("PATCH", "/nowhere", "405 method-not-allowed", "PATCH /nowhere"),
        ("PUT", "/room", "459 method-violation", "PUT /room"),
        ("BOOK", "/elsewhere", "404 endpoint-not-found", "BOOK /elsewhere"),
    ] {
        let reply = stage.call("writer", method, path, Value::Null).await;
        let record = reply.record();
        let seen = format!("{} {}", record.method.as_ref().unwrap(), record.path.as_ref().unwrap());
        assert_eq!((reply.gist().as_str(), seen.as_str()), (expected, dispatched));
        assert_eq!(
            record.requested_method.as_deref(),
            Some(method).filter(|_| !dispatched.starts_with(method))
        );
    }
    let refused = stage.call("writer", "SET", "/room", Value::Null).await.body();
    assert_eq!(
        [&refused["allowed_methods_for_path"], &refused["redirects_for_path"]],
        [&json!(["FROBNICATE", "QUERY"]), &json!({"BOOK": "RESERVE"})]
    );

    let manifest = stage.call("anonymous", "DISCOVER", "/", Value::Null).await.ok();
    let methods = &manifest["policies"]["methods"];
    assert_eq!(
        [&manifest["custom_methods"], &methods["legacy"], &methods["aliases"]["PEEK"]],
        [&json!(["FROBNICATE"]), &json!(["GET", "DELETE", "POST"]), &json!("QUERY")]
    );
    assert!(
        manifest["endpoints"].as_array().unwrap().iter().all(|each| each["method"] != "REMOVE")
    );
}

#[tokio::test]
async fn an_allow_list_keeps_the_floor_and_nothing_else() {
    let stage =
        Stage::new("[policies]\nwildcards_accepted = true\nmethods.allow = ['FETCH', 'BOOK']");
    for (method, path, expected) in [
        ("DESCRIBE", "/", "200"),
        ("FETCH", NOTE, "422 note_not_found"),
        ("SET", NOTE, "405 method-not-allowed"),
        ("BOOK", "/room", "262 wildcards-required"),
    ] {
        assert_eq!(stage.call("writer", method, path, Value::Null).await.gist(), expected);
    }
}

#[test]
fn a_policy_that_contradicts_itself_is_refused() {
    for (policy, words) in [
        ("aliases = { PEEK = 'LOOK', LOOK = 'QUERY' }", "cannot chain"),
        ("aliases = { PEEK = 'GET' }", "cannot chain"),
        ("legacy = ['BOOK']", "no legacy verb"),
        ("custom = ['no-verb']", "3 to 32 letters"),
        ("allow = 'QUERY'", "a list"),
        ("disallow = ['REMOVEE']", "did you mean REMOVE?"),
    ] {
        assert_will_not_serve(
            &Site::new(&format!("[policies.methods]\n{policy}")),
            &["agtp-server.toml:2", words],
        );
    }
}

#[tokio::test]
async fn a_reserved_path_is_served_by_a_file_only_where_the_policy_says() {
    let site = probe_site("");
    let semantic = endpoint("QUERY", "/", "", json!({}))["semantic"].take();
    mirror(&site, "DISCOVER", "/tools", json!({"semantic": semantic}));
    assert_will_not_serve(&site, &["DISCOVER-tools.json:1", "keeps this path"]);
    site.write("agtp-server.toml", "[policies.builtins]\noverride = ['/tools']");
    let body = json!({"value": "mine"});
    assert_eq!(Stage::on(site).call("reader", "DISCOVER", "/tools", body.clone()).await.ok(), body);
}
