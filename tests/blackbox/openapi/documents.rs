//! Documents as they are published, and imports that are made again.

use std::fs;

use serde_json::{Value, json};

use super::import;
use crate::{
    harness::*,
    upstreams::{Backend, TRUST},
};

fn import_with(site: &Site, options: &[&str]) -> Ran {
    let mut command = site.command(&[
        "openapi",
        "import",
        "api.json",
        "--json",
        "--out",
        "endpoints",
        "--base-url",
        "https://api.example",
    ]);
    Ran::of(command.args(options).current_dir(site.dir()))
}

#[tokio::test]
async fn wide_bounds_other_files_and_the_hosts_own_paths_are_taken() {
    let site = cast(Site::new(TRUST));
    let backend = Backend::start(&site, |_| Some((200, "{}".to_owned()))).await;
    let post = |to| {
        format!(
            "{{post: {{requestBody: {{content: {{application/json: {{schema: {{$ref: '{to}'}}}}}}}}}}}}"
        )
    };
    let bounds = "{type: integer, minimum: -9223372036854776000, maximum: 18446744073709552000, default: 9223372036854776000}";
    let paths = [
        format!(
            "/notifications: {{get: {{parameters: [{{name: n, in: query, schema: {bounds}}}]}}}}"
        ),
        "/crates: {$ref: 'parts/crates.yaml'}".to_owned(),
        format!("/lost: {}", post("lost.yaml#/Thing")),
        format!("/outside: {}", post("../agtp-server.toml")),
    ];
    site.write(
        "api/main.yaml",
        format!("openapi: 3.0.0\nSize: {{type: integer}}\npaths:\n  {}", paths.join("\n  ")),
    );
    site.write("api/parts/crates.yaml", post("the%20types.json#/Crate"));
    site.write("api/parts/the types.json", json!({"Crate": {"properties": {"size": {"$ref": "#/Size"}}}, "Size": {"$ref": "../main.yaml#/Size"}}));
    let report = import(&site, &site.path("api/main.yaml"), &backend.url).json();
    let whys = each(&report["left_out"], "why").to_string();
    assert!(whys.contains("lost.yaml") && whys.contains("outside the document's folder"), "{whys}");

    let stage = Stage::on(site);
    stage
        .call("writer", "QUERY", "/api/notifications?n=9223372036854775807", Value::Null)
        .await
        .ok();
    assert!(backend.last().starts_with("GET /notifications?n=9223372036854775807 "));
    stage.call("writer", "CREATE", "/crates", json!({"size": 2})).await.ok();
    assert_eq!(
        stage.call("writer", "CREATE", "/crates", json!({"size": "two"})).await.gist(),
        "422 invalid-input"
    );
}

#[tokio::test]
async fn swagger_is_imported() {
    let site = cast(Site::new(TRUST));
    let backend = Backend::start(&site, |_| Some((200, "{}".to_owned()))).await;
    let ids = json!({"name": "ids", "in": "query", "type": "array", "items": {"type": "integer"}});
    site.write("api.json", json!({
        "swagger": "2.0",
        "parameters": {"ids": ids},
        "definitions": {"Hat": {"properties": {"size": {"type": "integer", "x-nullable": true}}}},
        "paths": {"/hats": {
            "parameters": [{"$ref": "#/parameters/ids"}],
            "post": {"parameters": [{"name": "hat", "in": "body", "schema": {"$ref": "#/definitions/Hat"}}]},
            "put": {"parameters": [{"name": "photo", "in": "formData", "type": "file"}]},
            "patch": {"parameters": [{"name": "tags", "in": "formData", "type": "array", "collectionFormat": "multi"}]},
        }},
    }));
    import(&site, &site.path("api.json"), &backend.url).json();
    let stage = Stage::on(site);
    for (method, input, parts) in [
        (
            "CREATE",
            json!({"ids": [1, 2], "size": null}),
            ["POST /hats?ids=1,2 ", r#"{"size":null}"#],
        ),
        ("REPLACE", json!({"photo": "x"}), ["multipart/form-data", "filename=\"photo\""]),
        ("MODIFY", json!({"tags": ["a", "b"]}), ["urlencoded", "tags=a&tags=b"]),
    ] {
        stage.call("writer", method, "/hats", input).await.ok();
        assert!(parts.iter().all(|part| backend.last().contains(part)), "{}", backend.last());
    }
}

#[test]
fn definitions_that_all_lead_to_each_other_are_written_once() {
    let site = Site::new("");
    let to = |n: usize| json!({"$ref": format!("#/components/schemas/Room{}", n % 60)});
    let room = |n: usize| json!({"properties": {"left": to(n + 1), "right": to(n * 5), "name": {"description": "x".repeat(300)}}});
    let content = |n| json!({"content": {"application/json": {"schema": to(n)}}});
    let path = |n| json!({"post": {"requestBody": content(n), "responses": {"200": content(n)}}});
    let rooms = Value::from_iter((0..60).map(|n| (format!("Room{n}"), room(n))));
    let paths = Value::from_iter((0..60).map(|n| (format!("/rooms{n}"), path(n))));
    let document =
        json!({"openapi": "3.1.0", "paths": paths, "components": {"schemas": rooms}}).to_string();
    site.write("api.json", &document);
    import_with(&site, &[]).json();
    site.run(&["check", "DIR"]).json();
    let files =
        ["endpoints", "endpoints/schemas"].map(|folder| fs::read_dir(site.path(folder)).unwrap());
    let written: u64 =
        files.into_iter().flatten().map(|file| file.unwrap().metadata().unwrap().len()).sum();
    assert!(written < 8 * document.len() as u64, "{written}");
}

#[test]
fn operations_are_picked_and_a_second_import_shows_what_changed() {
    let site = Site::new("");
    let write = |operations: &[(&str, &str)]| {
        let get = |(path, summary): &(&str, &str)| {
            (format!("/{path}"), json!({"get": {"summary": summary, "tags": [&path[..1]]}}))
        };
        site.write(
            "api.json",
            json!({"openapi": "3.0.0", "paths": Value::from_iter(operations.iter().map(get))}),
        );
    };
    write(&[
        ("ants", "old"),
        ("apes", "old"),
        ("asps", "old"),
        ("auks", "old"),
        ("axes", "old"),
        ("bees", "old"),
    ]);
    assert_eq!(import_with(&site, &["--include", "/cows"]).code, Some(2));
    let picks = ["--include", "a", "--exclude", "GET /ax*"];
    assert_eq!(
        each(&import_with(&site, &picks).json()["converted"], "path"),
        json!(["/ants", "/apes", "/asps", "/auks"])
    );
    assert_eq!(import_with(&site, &picks).json()["changes"], json!([]));

    let file = |name: &str| site.path(&format!("endpoints/{name}"));
    let read = |name| fs::read_to_string(file(name)).unwrap();
    for edited in ["apes-query.toml", "asps-query.toml"] {
        fs::write(
            file(edited),
            read(edited).replace("timeout_seconds = 30", "timeout_seconds = 9"),
        )
        .unwrap();
    }
    write(&[("ants", "new"), ("apes", "old"), ("asps", "new"), ("axes", "old")]);
    let shown = import_with(&site, &picks);
    let changes = serde_json::from_str::<Value>(&shown.stdout).unwrap()["changes"].take();
    assert_eq!(
        (shown.code, each(&changes, "change")),
        (Some(1), json!(["changed", "edited", "conflict", "gone"]))
    );
    assert_eq!(changes[1]["differences"], json!(["handler.timeout_seconds"]));
    assert!(read("ants-query.toml").contains("\"old\"") && file("auks-query.toml").exists());

    import_with(&site, &["--update"]);
    assert!(!file("axes-query.toml").exists(), "what was excluded stays out");
    assert!(read("ants-query.toml").contains("\"new\"") && !file("auks-query.toml").exists());
    assert!(
        ["apes-query.toml", "asps-query.toml"]
            .iter()
            .all(|name| read(name).contains("timeout_seconds = 9"))
    );
    assert!(read("asps-query.toml.new").contains("\"new\""));
}

#[test]
fn an_operation_that_the_host_would_refuse_is_left_out() {
    let site = Site::new("");
    let header = |required| json!({"get": {"parameters": [{"in": "header", "name": "x-{any} thing", "required": required}]}});
    let paths = json!({
        "/fine": header(false),
        "/needy": header(true),
        "/odd/{a": {"get": {}},
        "/accented": {"get": {"responses": {"200": {"content": {"text/é\n": {}}}}}},
        "/tenanted": {"get": {"security": [{"each": []}]}},
    });
    let flows =
        json!({"clientCredentials": {"tokenUrl": "https://{tenant}.example/token", "scopes": {}}});
    let components = json!({"securitySchemes": {"each": {"type": "oauth2", "flows": flows}}});
    site.write("api.json", json!({"openapi": "3.0.0", "paths": paths, "components": components}));
    assert_eq!(each(&import_with(&site, &[]).json()["converted"], "path"), json!(["/fine"]));
    site.run(&["check", "DIR"]).json();
}
