//! The alert rules and the dashboard in `examples/production`.

use std::{collections::BTreeSet, fs, process::Command};

use serde_json::{Value, json};

use crate::harness::*;

const EXAMPLE: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../../examples/production");

const WITNESS: &str = "w.example/1+730d7fb5+BD/qbFw/J/lrUIZ67JuWxGgeyT61Ji7ILl6K0t3qRyJl";

fn promtool(arguments: &[&str]) {
    let ran = Ran::of(Command::new("promtool").args(arguments).current_dir(EXAMPLE));
    assert_eq!(ran.code, Some(0), "{ran:?}");
}

#[test]
fn promtool_accepts_the_alerts_and_the_dashboards_queries_and_sees_each_alert_fire() {
    if !has("promtool", "--version") {
        return;
    }
    promtool(&["check", "rules", "--lint-fatal", "alerts.yml", "../cluster/alerts.yml"]);
    promtool(&["test", "rules", "../../tests/blackbox/alerts.test.yml"]);

    let dashboard: Value =
        serde_json::from_slice(&fs::read(format!("{EXAMPLE}/dashboard.json")).unwrap()).unwrap();
    let panels = dashboard["panels"].as_array().unwrap();
    let queries = panels.iter().flat_map(|panel| panel["targets"].as_array().unwrap());
    let rules = Vec::from_iter(queries.enumerate().map(|(number, query)| {
        let query = query["expr"].as_str().unwrap().replace("$__rate_interval", "1m");
        json!({"record": format!("query_{number}"), "expr": query})
    }));
    assert!(!rules.is_empty());
    let file = tempfile::NamedTempFile::new().unwrap();
    fs::write(&file, json!({"groups": [{"name": "dashboard", "rules": rules}]}).to_string())
        .unwrap();
    promtool(&["check", "rules", file.path().to_str().unwrap()]);
}

fn series_in(text: &str) -> BTreeSet<&str> {
    let words = text.split(|letter: char| !letter.is_ascii_alphanumeric() && letter != '_');
    words.filter(|word| word.starts_with("agtp_")).collect()
}

#[tokio::test]
async fn the_alerts_and_the_dashboard_name_only_series_that_a_host_has() {
    if !has("curl", "--version") {
        return;
    }
    let witness = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    let stage = Stage::new(&format!(
        "[admin]\nlisten = '127.0.0.1:0'\n[[audit.witnesses]]\nurl = 'http://{}'\nkey = '{WITNESS}'",
        witness.local_addr().unwrap()
    ));
    stage.call("reader", "QUERY", ECHOES, json!({"text": "a"})).await.ok();
    stage.site.run(&["tenant", "new", "acme", "--dir", "DIR"]).json();
    let (_, page) = get(&format!("{}/metrics", stage.host.others[0]));
    for file in ["alerts.yml", "dashboard.json"] {
        let text = fs::read_to_string(format!("{EXAMPLE}/{file}")).unwrap();
        let (named, served) = (series_in(&text), series_in(&page));
        assert!(!named.is_empty() && named.is_subset(&served), "{file}: {:?}", &named - &served);
    }
}
