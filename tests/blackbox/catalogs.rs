//! Other catalogs, deprecation, removal and `catalog diff`.

use serde_json::{Value, json};

use crate::harness::*;

fn catalogs(site: &Site) {
    site.write(
        "old.json",
        json!({"version": "1.0.0", "verbs": {"BOOK": {}, "AUDIT": {}, "FETCH": {}, "RESERVE": {}}}),
    );
    let notice = json!({"deprecated_in": "2.0.0", "removed_in": "3.0.0", "successor": "RESERVE"});
    site.write("new.json",
        json!({"version": "2.0.0", "methods": {"BOOK": notice, "FETCH": {}, "RESERVE": {}, "LODGE": {}}}),
    );
}

#[tokio::test]
async fn a_deprecated_verb_warns_and_a_removed_one_is_skipped() {
    let site = probe_site("[catalog]\npath = 'new.json'\n[policies.methods]\ndisallow = ['AUDIT']");
    catalogs(&site);
    let notice =
        json!({"deprecated_in": "2.1", "successor": {"method": "RESERVE", "path": "/rooms"}});
    mirror(&site, "BOOK", "/room", json!({"deprecated": notice}));
    mirror(&site, "AUDIT", "/books", json!({}));
    let checked = site.run(&["check", "DIR"]);
    assert_eq!((checked.code, checked.stdout.matches("skipped").count()), (Some(1), 2));

    let stage = Stage::on(site);
    for (caller, body, expected) in [
        ("reader", Value::Null, "200"),
        ("reader", json!({"x": 1}), "422 invalid-input"),
        ("anonymous", Value::Null, "401 agent-unauthenticated"),
    ] {
        let reply = stage.call(caller, "BOOK", "/room", body).await;
        assert_eq!(
            [
                &reply.gist(),
                reply.header("AGTP-Catalog-Warning"),
                reply.header("AGTP-Endpoint-Warning")
            ],
            [
                expected,
                "deprecated; successor=RESERVE; removed_in=3.0.0",
                "deprecated; successor=RESERVE /rooms"
            ]
        );
    }
    let removed = stage.call("reader", "AUDIT", "/books", Value::Null).await;
    assert_eq!(
        (removed.gist().as_str(), &removed.body()["catalog_version"]),
        ("459 method-violation", &json!("2.0.0"))
    );
    assert_eq!(
        stage.call("reader", "FETCH", "/lodge", Value::Null).await.gist(),
        "460 endpoint-violation"
    );
    let manifest = stage.call("anonymous", "DISCOVER", "/", Value::Null).await.ok();
    assert_eq!(manifest["catalog_versions_supported"], json!(["2.0.0"]));
    until(async || stage.site.log().contains("AUDIT-books.json")).await;
}

#[test]
fn a_diff_exits_with_one_only_for_what_breaks() {
    let site = Site::new("");
    catalogs(&site);
    let diff = |more: &[&str]| {
        Ran::of(
            site.command(&[&["catalog", "diff", "old.json", "new.json", "--json"], more].concat())
                .current_dir(site.dir()),
        )
    };
    let against = ["--against-deployment", "DIR"];
    let plain = diff(&against).json();
    assert_eq!(
        [&plain["added"], &plain["removed"], &plain["newly_deprecated"]],
        [&json!(["LODGE"]), &json!(["AUDIT"]), &json!(["BOOK"])]
    );

    mirror(&site, "audit", "/books", json!({}));
    mirror(&site, "FETCH", "/lodge", json!({}));
    site.write("agtp-server.toml", "[policies.methods]\nallow = ['AUDIT']");
    let broken = diff(&against);
    let report: Value = serde_json::from_str(&broken.stdout).unwrap();
    let counts = ["endpoint", "path", "policy"]
        .map(|kind| report[format!("{kind}_conflicts")].as_array().unwrap().len());
    assert_eq!((broken.code, counts, diff(&[]).code), (Some(1), [1; 3], Some(0)));
    site.write("new.json", "{");
    assert_eq!(diff(&[]).code, Some(2));
}

#[test]
fn the_verbs_are_listed_by_category() {
    let listed = Site::new("").run(&["catalog", "list"]).json();
    assert!(listed["transaction"].as_array().unwrap().contains(&json!("BUY")), "{listed}");
}
