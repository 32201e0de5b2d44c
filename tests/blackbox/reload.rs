//! SIGHUP.

use serde_json::{Value, json};

use crate::harness::*;

#[tokio::test]
async fn a_reload_switches_everything_or_nothing_and_drops_no_connection() {
    let site = probe_site("");
    mirror(&site, "QUERY", "/old", json!({}));
    let stage = Stage::on(site);
    let (mut connection, credentials) =
        (stage.connect("writer+cert").await, stage.credentials("writer+cert"));
    let mut survey = async || {
        let mut statuses = Vec::new();
        for (method, path) in
            [("QUERY", "/old"), ("QUERY", "/new"), ("FETCH", NOTE), ("DESCRIBE", "/agents/late")]
        {
            let request = call(method, path, Value::Null).to_request(&credentials).unwrap();
            statuses.push(connection.exchange(&request).await.unwrap().status);
        }
        statuses
    };
    let version = async || {
        stage.call("anonymous", "DISCOVER", "/", Value::Null).await.ok()["document_version"]
            .as_str()
            .unwrap()
            .parse::<u64>()
            .unwrap()
    };
    let first = version().await;
    stage.reload().await;
    assert_eq!(version().await, first);

    let other = Site::new("");
    other.agent("late", &[]);
    let copy = |file| {
        std::fs::copy(other.path(file), stage.site.path(file)).unwrap();
    };
    ["agents/late.genesis.json", "agents/late.agent.json"].into_iter().for_each(copy);
    std::fs::remove_file(stage.site.path("endpoints/QUERY-old.json")).unwrap();
    mirror(&stage.site, "QUERY", "/new", json!({}));
    stage.site.write("agtp-server.toml", "policies.methods.disallow = ['FETCH']");
    crate::trust::trust(&stage.site, &other);
    stage.site.write("endpoints/broken.toml", "[endpoint");
    assert!(stage.reload().await.contains("broken.toml:1"));
    assert_eq!((survey().await, version().await), (vec![200, 404, 422, 404], first));

    std::fs::remove_file(stage.site.path("endpoints/broken.toml")).unwrap();
    ["keys/tls.crt", "keys/tls.key"].into_iter().for_each(copy);
    stage.reload().await;
    assert_eq!(survey().await, [404, 200, 405, 200]);
    // This client trusts only the new certificate.
    assert_eq!(version().await, first + 1);
}

#[tokio::test]
async fn python_edits_wait_for_a_reload_and_a_faulty_one_never_serves() {
    if !has("python3", "-V") {
        return;
    }
    let site = cast(Site::new(""));
    let code = |word| {
        format!(
            "import os\ndef say(cx):\n    if cx.input: os._exit(1)\n    return ['{word}', os.getpid()]\n"
        )
    };
    site.write("handlers/words.py", code("old"));
    site.write("endpoints/say.json", endpoint("QUERY", "/word", "words.say", json!({})));
    let stage = Stage::on(site);
    let ask = async |body| stage.call("reader", "QUERY", "/word", body).await;

    stage.site.write("handlers/words.py", "def say(cx:\n");
    assert!(stage.reload().await.contains("SyntaxError"));
    assert_eq!(ask(json!({"value": "die"})).await.gist(), "500 internal-error");
    let old = ask(Value::Null).await.ok();
    assert_eq!(old[0], "old");

    stage.site.write("handlers/words.py", code("new"));
    stage.reload().await;
    assert_eq!(ask(Value::Null).await.ok()[0], "new");
    until(async || !std::path::Path::new(&format!("/proc/{}/cwd", old[1])).exists()).await;
}

#[tokio::test]
async fn describe_shows_an_endpoint_that_a_reload_has_added() {
    let stage = Stage::on(probe_site(""));
    let has_it = async || {
        let described = stage.call("reader", "DESCRIBE", "/agents/notes", Value::Null).await;
        described.ok().to_string().contains("RESERVE")
    };
    assert!(!has_it().await);
    mirror(&stage.site, "RESERVE", "/shelf", json!({"kind": "memory"}));
    stage.reload().await;
    assert!(has_it().await);
}
