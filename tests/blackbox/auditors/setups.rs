//! Which code answered: `setup_digest`, and the host's own events.

use agtp_model::Digest;
use serde_json::{Value, json};

use super::{audit, find};
use crate::{harness::*, tenants::Team};

async fn digest(stage: &Stage) -> Value {
    json!(stage.call("anonymous", "DESCRIBE", "/", Value::Null).await.record().setup_digest)
}

fn host_events(stage: &Stage) -> Vec<Value> {
    let mut events = find(stage, &["--events"]).as_array().unwrap().clone();
    events.retain(|event| event["event_type"].as_str().unwrap().starts_with("host-"));
    events
}

#[tokio::test]
async fn each_start_and_reload_says_what_its_digest_is_made_of() {
    let stage = Stage::on(probe_site(""));
    let first = digest(&stage).await;
    mirror(&stage.site, "QUERY", "/mirrors", json!({}));
    stage.reload().await;
    let second = digest(&stage).await;
    assert_ne!(first, second);
    stage.site.write("endpoints/broken.json", "{");
    assert!(stage.reload().await.contains("refused"));
    assert_eq!(digest(&stage).await, second);
    std::fs::remove_file(stage.site.path("endpoints/broken.json")).unwrap();
    let stage = stage.restart();
    assert_eq!(digest(&stage).await, second);

    let events = json!(host_events(&stage));
    assert_eq!(
        each(&events, "event_type"),
        json!(["host-started", "host-reloaded", "host-started"])
    );
    assert_eq!(each(&events, "setup_digest"), json!([first, second, second]));
    let parts = events[1]["setup_parts"].as_object().unwrap();
    let file = "endpoints/QUERY-mirrors.json";
    let line = format!("{}  {file}\n", Digest::of(std::fs::read(stage.site.path(file)).unwrap()));
    assert_eq!(parts["endpoints/"], json!(Digest::of(line)));
    let lines = parts.iter().map(|(name, hash)| format!("{}  {name}\n", hash.as_str().unwrap()));
    assert_eq!(json!(Digest::of(String::from_iter(lines))), second);
    assert_eq!(stage.site.run(&["audit", "setup", "DIR"]).json()["setup_digest"], second);
    let answered = find(&stage, &["--setup", first.as_str().unwrap(), "--method", "DESCRIBE"]);
    assert_eq!(each(&answered, "setup_digest"), json!([first]));
}

#[tokio::test]
async fn a_tenants_record_names_its_deploy_and_a_new_administrator_is_an_event() {
    if !has("python3", "--version") {
        return;
    }
    let stage = Stage::on(Site::new(""));
    let team = Team::of_new_tenant(&stage.site, "red", &[]);
    let version = team.deploy(crate::tenants::APP).json()["version"].take();
    team.run(&["agent", "new", "red-app", "--kind", "app"]).json();
    assert_eq!(team.call("COUNT", "/agents/red-app/visits", json!({})).0, 200);

    let found = team.run(&["audit", "find", "--method", "COUNT"]).json();
    let record = &found[0]["payload"];
    assert_eq!(
        [&record["setup_digest"], &record["host_setup_digest"]],
        [&version, &digest(&stage).await]
    );
    let types = each(&json!(host_events(&stage)), "event_type");
    assert_eq!(types, json!(["host-started", "host-administrators-changed", "host-deployed"]));
    let story = audit(&stage, &["explain", found[0]["audit_id"].as_str().unwrap()]).json();
    let deploy = &story["setups"][0]["payload"];
    assert_eq!(deploy["setup_digest"], version);
    assert!(deploy["authorized_by"].as_str().unwrap().starts_with("admin:red-"), "{deploy}");
    assert!(deploy["setup_parts"].to_string().contains("handlers/"), "{deploy}");
}
