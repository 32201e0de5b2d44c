//! Templates with `create_on_call`: an agent for each conversation or user.

use futures_util::future::join_all;
use serde_json::{Value, json};

use crate::harness::*;

const TEMPLATE: &str =
    "[templates.chats]\nkind = 'memory'\nname_prefix = 'chat-'\nquota = 2\ncreate_on_call = true\n";

async fn set(stage: &Stage, caller: &str, agent: &str) -> String {
    stage.call(caller, "SET", &format!("/agents/{agent}/notes/a"), json!({"value": 1})).await.gist()
}

async fn names(stage: &Stage, caller: &str) -> Vec<String> {
    let listed = stage.call(caller, "DISCOVER", "/agents", Value::Null).await.ok();
    serde_json::from_value(each(&listed, "name")).unwrap()
}

#[tokio::test]
async fn racing_calls_make_one_agent_which_serves_only_the_first_caller() {
    let site = cast(Site::new(TEMPLATE));
    site.agent("rival", &["--scope", "knowledge:write,knowledge:query", "--owner", "Example Ltd"]);
    let stage = Stage::on(site);
    let callers = ["writer", "rival"].repeat(8);
    let gists = join_all(callers.iter().map(|caller| set(&stage, caller, "chat-1"))).await;
    let (holder, other) = if gists[0] == "200" { ("writer", "rival") } else { ("rival", "writer") };
    for (caller, gist) in callers.iter().zip(gists) {
        assert_eq!(gist, if *caller == holder { "200" } else { "403 caller-not-allowed" });
    }

    let stage = stage.restart();
    assert_eq!(set(&stage, holder, "chat-1").await, "200");
    let notice = json!({"recipient": "chat-1", "content": "hello"});
    for stranger in [other, "operator"] {
        assert_eq!(set(&stage, stranger, "chat-1").await, "403 caller-not-allowed");
        assert_eq!(
            stage.call(stranger, "NOTIFY", "/", notice.clone()).await.gist(),
            "403 caller-not-allowed"
        );
    }
    let search = stage.call(other, "QUERY", "/agents/chat-1", json!({"intent": "a"})).await;
    assert_eq!(search.gist(), "403 caller-not-allowed");
    stage.call(holder, "NOTIFY", "/", notice).await.ok();
    assert_eq!(
        names(&stage, "operator").await.iter().filter(|name| name.starts_with("chat-")).count(),
        1
    );
    assert_eq!(
        names(&stage, other).await,
        ["echo", "guest", "notes", "operator", "reader", "rival", "writer"]
    );
    assert_eq!(stage.verify(&[])["verdict"], "intact");
}

#[tokio::test]
async fn only_a_call_that_may_be_made_takes_a_name_and_the_quota_holds() {
    let site = cast(Site::new(TEMPLATE));
    site.agent("sponsor", &["--scope", "agents:register,knowledge:write"]);
    site.agent("bare", &["--scope", "knowledge:write", "--keyless"]);
    let stage = Stage::on(site);
    assert_eq!(set(&stage, "reader", "chat-0").await, "455 scope-exceeded");
    assert!(set(&stage, "bare", "chat-0").await.starts_with("401"));
    assert!(set(&stage, "anonymous", "chat-0").await.starts_with("401"));
    assert_eq!(set(&stage, "writer", "talk-0").await, "404 agent-not-found");
    for (method, path) in [("DESCRIBE", "/agents/chat-0"), ("SET", "/agents/chat-0/nothing")] {
        assert_eq!(
            stage.call("writer", method, path, Value::Null).await.gist(),
            "404 agent-not-found"
        );
    }
    let key = agtp_model::SecretKey::generate().public_key();
    let applicant = json!({"template": "chats", "name": "chat-0", "public_key": key});
    let refused = stage.call("sponsor", "REGISTER", "/agents", applicant).await;
    assert_eq!(refused.gist(), "422 invalid-input");
    assert!(!names(&stage, "operator").await.contains(&"chat-0".to_owned()));

    let agents = ["chat-1", "chat-2", "chat-3", "chat-4"];
    let mut gists = join_all(agents.map(|agent| set(&stage, "writer", agent))).await;
    gists.sort();
    assert_eq!(gists, ["200", "200", "403 quota-exceeded", "403 quota-exceeded"]);
    assert_eq!(set(&stage, "operator", "chat-5").await, "200");
}

#[tokio::test]
#[cfg(feature = "http")]
async fn each_principal_of_one_caller_has_its_own() {
    if !has("curl", "--version") {
        return;
    }
    let stage =
        Stage::new(&format!("{TEMPLATE}[http]\nlisten = '127.0.0.1:0'\nagent = 'writer'\n"));
    let status = |principal: &str| {
        let mut curl = std::process::Command::new("curl");
        curl.args([
            "-s",
            "--noproxy",
            "*",
            "-o",
            "/dev/null",
            "-w",
            "%{http_code}",
            "-X",
            "SET",
            "--json",
            r#"{"value": 1}"#,
        ]);
        curl.arg("--oauth2-bearer").arg(stage.gateway_token(&["--principal", principal]));
        Ran::of(curl.arg(format!("{}/agents/chat-ada/notes/a", stage.host.others[0]))).stdout
    };
    assert_eq!(["ada", "bob", "ada"].map(status), ["200", "403", "200"]);
    assert_eq!(set(&stage, "writer", "chat-ada").await, "403 caller-not-allowed");
}

#[test]
fn a_template_for_calls_needs_a_prefix() {
    let site = Site::new(&TEMPLATE.replace("name_prefix = 'chat-'\n", ""));
    assert_will_not_serve(&site, &["agtp-server.toml:4", "name_prefix"]);
}
