//! What HTTP's clients take for granted.

use serde_json::{Value, json};

use super::{HTTP, NO_TOKEN, curl};
use crate::harness::*;

#[tokio::test]
async fn a_plus_in_a_query_is_a_space_and_a_condition_is_honoured_or_refused() {
    if !has("curl", "--version") {
        return;
    }
    let stage = Stage::new(HTTP);
    let get = |path, headers: &[&str]| curl(&stage, ("GET", path), headers, Value::Null);
    assert_eq!(get("/agents/echo/echoes?text=1+%2B+1", &[]).body()["text"], "1 + 1");
    assert_eq!(
        stage.call("writer", "QUERY", "/agents/echo/echoes?text=1+1", Value::Null).await.ok()["text"],
        "1+1"
    );

    let note = "/agents/notes/notes/a+b";
    let set = |value, condition| {
        curl(&stage, ("PUT", note), &["AGTP-Method: SET", condition], json!({"value": value}))
    };
    assert_eq!(set(1, "X-Any: 1").gist(), "200");
    for condition in [
        "If-Match: \"1\"",
        "If-None-Match: *",
        "If-Unmodified-Since: Sun, 01 Mar 2026 09:30:00 GMT",
    ] {
        assert_eq!(set(2, condition).gist(), "412 condition-unsupported");
    }
    assert_eq!(get("/agents/notes/notes/a%2Bb", &["If-None-Match: \"1\""]).body()["value"], 1);

    let tag = get("/?format=manifest", &[]).header("etag").to_owned();
    assert_eq!(get("/?format=manifest", &[&format!("If-None-Match: {tag}")]).status, 304);
}

#[tokio::test]
async fn with_no_gateway_agent_a_get_finds_the_public_list() {
    if has("curl", "--version") {
        let stage = Stage::new("[http]\nlisten = '127.0.0.1:0'\n");
        let listed = curl(&stage, ("GET", "/agents"), &[NO_TOKEN], Value::Null);
        assert!(listed.status == 200 && listed.text.contains("notes"), "{listed:?}");
    }
}

#[test]
fn a_browser_gets_an_identity_card_in_which_users_text_stays_text() {
    if !has("curl", "--version") {
        return;
    }
    let stage = Stage::new(HTTP);
    stage.site.agent("odd", &["--kind", "echo", "--description", "</pre><script>a&b</script>"]);
    let browse = |path| {
        let headers = ["Accept: text/html,application/xhtml+xml,*/*;q=0.8", NO_TOKEN];
        curl(&stage, ("GET", path), &headers, Value::Null)
    };
    let page = browse("/agents/odd");
    assert!(page.header("content-security-policy").contains("default-src 'none'"), "{page:?}");
    for words in
        ["Tier 2", "&lt;script&gt;a&amp;b", "manifest_signature", &stage.id("odd").to_string()]
    {
        assert!(page.text.contains(words), "{words} {page:?}");
    }
    assert!(!page.text.contains("<script"));
    assert_eq!(browse("/agents/nobody").gist(), "404 agent-not-found");
    assert_eq!(curl(&stage, ("GET", "/agents/odd"), &[], Value::Null).body()["name"], "odd");
    stage.site.write("agtp-server.toml", format!("{HTTP}[policies]\nanonymous_discovery = false"));
    let stage = stage.restart();
    let closed =
        curl(&stage, ("GET", "/agents/odd"), &["Accept: text/html", NO_TOKEN], Value::Null);
    assert!(!closed.text.contains("script"), "{closed:?}");
}
