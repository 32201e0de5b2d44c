//! OpenAPI documents in, and out.

mod calls;
mod documents;

use serde_json::{Value, json};

use crate::{
    harness::*,
    upstreams::{Backend, TRUST},
};

fn import(site: &Site, document: &std::path::Path, url: &str) -> Ran {
    let (document, out) = (document.to_str().unwrap(), site.path("endpoints"));
    site.run(&[
        "openapi",
        "import",
        document,
        "--out",
        out.to_str().unwrap(),
        "--base-url",
        url,
        "--no-scope",
    ])
}

#[tokio::test]
async fn the_pet_store_is_imported_served_and_called() {
    let Some(vectors) = vectors() else { return };
    let site = cast(Site::new(TRUST));
    let backend = Backend::start(&site, |line| match line {
        "GET /v1/pets?limit=2 HTTP/1.1" => Some((200, r#"[{"id":1,"name":"Rex"}]"#.to_owned())),
        "POST /v1/pets HTTP/1.1" => Some((200, r#"{"id":2,"name":"Tom"}"#.to_owned())),
        "DELETE /v1/pets/2 HTTP/1.1" => Some((204, String::new())),
        _ => Some((500, String::new())),
    })
    .await;
    import(&site, &vectors.join("openapi/petstore-expanded.yaml"), &format!("{}/v1", backend.url))
        .json();
    site.run(&["check", "DIR"]).json();
    let stage = Stage::on(site);
    assert_eq!(
        stage.call("writer", "QUERY", "/pets?limit=2", Value::Null).await.ok()[0]["name"],
        "Rex"
    );
    assert_eq!(stage.call("writer", "CREATE", "/pets", json!({"name": "Tom"})).await.ok()["id"], 2);
    assert!(backend.last().ends_with(r#"{"name":"Tom"}"#));
    assert_eq!(
        stage.call("writer", "CREATE", "/pets", json!({})).await.gist(),
        "422 invalid-input"
    );
    stage.call("writer", "REMOVE", "/pets/2", Value::Null).await.ok();

    for sample in ["petstore.json", "link-example.yaml", "callback-example.yaml"] {
        let site = Site::new("");
        import(&site, &vectors.join("openapi").join(sample), &backend.url).json();
        site.run(&["check", "DIR"]).json();
    }
}

#[tokio::test]
async fn an_awkward_document_is_converted_as_far_as_it_can_be_and_exported_again() {
    let site = cast(Site::new(TRUST));
    let backend = Backend::start(&site, |_| Some((200, "OK".to_owned()))).await;
    let body =
        |schema| json!({"required": true, "content": {"application/json": {"schema": schema}}});
    let (node, ok) =
        (json!({"$ref": "#/components/schemas/Node"}), json!({"200": {"description": "ok"}}));
    let parameter = |name, place| json!({"name": name, "in": place, "required": true, "schema": {"type": "string"}});
    let document = json!({
        "openapi": "3.0.3", "info": {"title": "t", "version": "1"},
        "paths": {
            "/trees": {"post": {"requestBody": body(json!({"type": "array", "items": node})), "responses": ok}},
            "/trees/{id}/cancel": {"post": {
                "parameters": [parameter("id", "path"), parameter("why", "query"), {"name": "who", "in": "query", "explode": false, "schema": {"type": "array"}}, parameter("X-Trace", "header")],
                "requestBody": body(json!({"allOf": [node, {"properties": {"note": {"type": "string", "nullable": true, "default": null}}}]})),
                "responses": ok,
            }},
            "/photos": {"post": {"parameters": [parameter("visit", "cookie")], "responses": ok}},
        },
        "components": {"schemas": {"Node": {"type": "object", "properties": {"children": {"type": "array", "items": node}}}}},
    });
    site.write("api.json", document);
    let report = import(&site, &site.path("api.json"), &backend.url).json();
    assert_eq!(report["left_out"][0]["operation"], "POST /photos");
    let stage = Stage::on(site);

    let input = json!({"who": [1, 2], "why": "a b", "X_Trace": "t1", "note": null, "children": [{"children": []}]});
    stage.call("writer", "CANCEL", "/trees/7", input).await.ok();
    let sent = backend.last();
    assert!(
        ["POST /trees/7/cancel?", "who=1,2", "why=a%20b"].iter().all(|part| sent.contains(part))
            && sent.contains("x-trace: t1\r\n")
            && sent.contains(r#""note":null"#),
        "{sent}"
    );
    stage.call("writer", "CREATE", "/trees", json!({"body": [{"children": [{}]}]})).await.ok();
    assert!(backend.last().ends_with(r#"[{"children":[{}]}]"#));
    assert_eq!(
        stage.call("writer", "CREATE", "/trees", json!({"body": [{"children": [1]}]})).await.gist(),
        "422 invalid-input"
    );

    let reviewed = std::path::Path::new(report["converted"][0]["file"].as_str().unwrap());
    std::fs::write(
        reviewed,
        std::fs::read_to_string(reviewed).unwrap().replace("REVIEW", "Checked"),
    )
    .unwrap();
    assert_eq!(import(&stage.site, &stage.site.path("api.json"), &backend.url).code, Some(1));

    let exported = stage.site.run(&["openapi", "export", "DIR"]).json();
    let operations = exported["paths"]
        .as_object()
        .unwrap()
        .values()
        .flat_map(|item| item.as_object().unwrap().values());
    let mut verbs: Vec<_> =
        operations.filter_map(|operation| operation["x-agtp-method"].as_str()).collect();
    verbs.sort_unstable();
    assert_eq!(
        (&exported["openapi"], verbs.join(" ").as_str()),
        (&json!("3.1.0"), "CANCEL CREATE FETCH QUERY QUERY REMOVE SET")
    );
    assert!(!exported.to_string().contains(&backend.url));
}

#[tokio::test]
async fn an_import_needs_a_scope_from_its_title_unless_told_otherwise() {
    let site = cast(Site::new(TRUST));
    let backend = Backend::start(&site, |_| Some((200, "{}".to_owned()))).await;
    let scopes = |title: &str, out: &str| {
        let paths = json!({"/pets": {"get": {"responses": {"200": {"description": "ok"}}}}});
        site.write(
            "api.json",
            json!({"openapi": "3.1.0", "info": {"title": title}, "paths": paths}),
        );
        let mut import = site.command(&[
            "openapi",
            "import",
            "api.json",
            "--json",
            "--out",
            out,
            "--base-url",
            &backend.url,
        ]);
        Ran::of(import.current_dir(site.dir())).json()["scopes"].take()
    };
    assert_eq!(
        scopes("Pet Store API (v2)", "endpoints"),
        json!(["pet-store-v2-api:read", "pet-store-v2-api:write"])
    );
    assert_eq!(scopes("Knowledge", "first")[1], "knowledge-api:write");
    assert_ne!(scopes("宠物", "second"), scopes("银行", "third"));
    site.agent("keeper", &["--scope", "pet-store-v2-api:read"]);
    let stage = Stage::on(site);
    for (caller, gist) in [("writer", "455 scope-exceeded"), ("keeper", "200")] {
        assert_eq!(stage.call(caller, "QUERY", "/pets", Value::Null).await.gist(), gist);
    }
}
