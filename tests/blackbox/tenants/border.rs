//! Who can call whom, and whose names are whose.

use super::*;

const VISITS: &str = "/agents/acme-app/visits";
const REFUSED: &str = "403 caller-not-allowed";

fn relay(team: &Team, agent: &str, (method, path): (&str, &str), on_behalf: bool) -> Value {
    team.call(
        "RELAY",
        &format!("/agents/{agent}/onward"),
        json!({"method": method, "path": path, "on_behalf": on_behalf}),
    )
    .1
}

#[tokio::test]
async fn a_call_crosses_a_border_only_where_it_is_allowed() {
    if !has("python3", "--version") {
        return;
    }
    let stage = Stage::new("");
    let [acme, other] = ["acme", "other"].map(|name| team(&stage, name, &["--scope", "*:*"]));
    let echo = json!({"text": "a"});
    assert_eq!(gist(&other, "COUNT", VISITS, json!({})), REFUSED);
    assert_eq!(gist(&other, "QUERY", "/agents/acme-app/nothing", json!({})), REFUSED);
    assert_eq!(
        gist(&other, "NOTIFY", "/", json!({"recipient": "acme-app", "content": 1})),
        REFUSED
    );
    assert_eq!(gist(&other, "DESCRIBE", "/agents/acme-app", json!({})), "404 agent-not-found");
    assert_eq!(gist(&other, "QUERY", ECHOES, echo.clone()), REFUSED);
    assert_eq!(relay(&other, "other-app", ("COUNT", VISITS), false), 403);
    assert_eq!(stage.call("writer", "COUNT", VISITS, json!({})).await.gist(), REFUSED);
    let genesis = json!({"agent_id": acme.run(&["agent", "show", "acme-app"]).json()["agent_id"]});
    let quote = json!({"method": "COUNT", "path": VISITS});
    for (method, path, body) in [("DISCOVER", "/genesis", genesis), ("QUOTE", "/", quote)] {
        assert_eq!(gist(&acme, method, path, body.clone()), "200");
        assert!(gist(&other, method, path, body).starts_with('4'), "{method}");
    }
    for listing in ["/agents", "/methods", "/tools", "/?format=manifest"] {
        let shown = other.call("DISCOVER", listing, json!({})).1.to_string();
        let to_strangers =
            stage.call("anonymous", "DISCOVER", listing, Value::Null).await.body().to_string();
        assert!(!shown.contains("acme") && !to_strangers.contains("acme"), "{listing}");
    }
    assert!(other.call("DISCOVER", "/agents", json!({})).1.to_string().contains("other-app"));

    // An operator may call, but lends its power to no tenant's code.
    for (method, path) in [
        ("COUNT", VISITS),
        ("INSPECT", "/agents/acme-app/state"),
        ("INSPECT", "/agents/notes/state"),
    ] {
        let onward = json!({"method": method, "path": path, "on_behalf": true});
        assert_eq!(
            stage.call("operator", "RELAY", "/agents/other-app/onward", onward).await.ok(),
            403,
            "{path}"
        );
    }
    assert_eq!(relay(&other, "other-app", ("INSPECT", "/hosting/tenants/other"), true), 403);

    acme.run(&["agent", "set", "acme-app", "--callers", "other,writer"]).json();
    visit(&other, "acme-app");
    assert_eq!(relay(&other, "other-app", ("COUNT", VISITS), false), 200);
    stage.call("writer", "COUNT", VISITS, json!({})).await.ok();
    assert_eq!(stage.call("reader", "COUNT", VISITS, json!({})).await.gist(), REFUSED);
    acme.run(&["agent", "set", "acme-app", "--callers", ""]).json();
    assert_eq!(gist(&other, "COUNT", VISITS, json!({})), REFUSED);

    stage.site.write("agents/echo.host.toml", "kind = 'echo'\ncallers = ['other']");
    stage.reload().await;
    assert_eq!(
        [gist(&other, "QUERY", ECHOES, echo.clone()), gist(&acme, "QUERY", ECHOES, echo)],
        ["200", REFUSED]
    );
}

fn add_recipe(team: &Team, step: Value) {
    let [method, path] = ["method", "path"].map(|field| &step[field]);
    team.write("agtp-recipes.toml", format!("[[recipe]]\nname = 'trip'\nversion = '1'\n[[recipe.steps]]\nmethod = {method}\npath = {path}\n"));
    let handler = json!({"errors": ["composition_failed"], "handler": {"type": "composition", "recipe": "trip"}});
    team.write("endpoints/trip.json", endpoint("SUBMIT", "/trips", "", handler));
}

#[tokio::test]
async fn a_tenants_recipe_sends_nothing_to_a_host_that_its_tenant_may_not_call() {
    let Some(stage) = empty_stage("[reach]\ndomains = ['seller.example']") else { return };
    let acme = team(&stage, "acme", &[]);
    add_recipe(&acme, json!({"method": "NOTIFY", "path": "/"}));
    let step = "method = 'NOTIFY'\npath = '/'\ninput = { recipient = 'agtp://seller.example/agents/a', content = 'x' }";
    let recipe = format!("[[recipe]]\nname = 'trip'\nversion = '1'\n[[recipe.steps]]\n{step}");
    acme.write("agtp-recipes.toml", recipe);
    acme.deploy(APP).json();
    let reply = stage.call("operator", "SUBMIT", "/agents/acme/trips", json!({})).await;
    assert_eq!(reply.body()["cause"]["reason"], "peer-call-forbidden", "{}", reply.body());
}

#[tokio::test]
async fn kinds_and_recipes_of_one_name_are_each_tenants_own() {
    let Some(stage) = empty_stage("") else { return };
    let [acme, other] = ["acme", "other"].map(|name| team(&stage, name, &[]));
    for (team, name) in [(&acme, "acme"), (&other, "other")] {
        add_recipe(team, json!({"method": "COUNT", "path": format!("/agents/{name}-app/visits")}));
        team.deploy(&app(name)).json();
    }
    for (team, name) in [(&acme, "acme"), (&other, "other")] {
        let (status, body) = team.call("SUBMIT", &format!("/agents/{name}/trips"), json!({}));
        assert!(
            status == 200 && body.to_string().contains(&format!("\"version\":\"{name}\"")),
            "{body}"
        );
    }

    // Not even for an operator does a recipe reach over the border.
    add_recipe(&other, json!({"method": "COUNT", "path": VISITS}));
    assert_eq!(other.run(&["deploy"]).json()["warnings"][0]["file"], "agtp-recipes.toml");
    assert_eq!(
        stage.call("operator", "SUBMIT", "/agents/other/trips", json!({})).await.gist(),
        "422 composition_failed"
    );
    assert_eq!(visit(&acme, "acme-app")["visits"], 2);
    for name in ["acme-app", "acme", "operator", "gateway"] {
        assert_refused(other.run(&["agent", "new", name]), "choose another");
    }
}

#[tokio::test]
async fn a_tenant_grants_only_its_own_scope_and_is_bound_when_that_narrows() {
    let stage = Stage::on(Site::new(""));
    assert_refused(
        stage.site.run(&["tenant", "new", "all", "--dir", "DIR", "--scope", "inspect:all"]),
        "inspect:all",
    );
    let acme = Team::of_new_tenant(&stage.site, "acme", &["--scope", "knowledge:*"]);
    acme.run(&["agent", "new", "notes", "--kind", "memory"]).json();
    for scope in ["*:*", "inspect:all", "knowledge:query,shop:buy"] {
        assert_refused(acme.run(&["agent", "new", "wide", "--scope", scope]), "cannot grant");
        assert_refused(acme.run(&["agent", "replace", "notes", "--scope", scope]), "cannot grant");
    }
    assert_refused(
        acme.run(&["tenant", "set", "acme", "--scope", "*:*"]),
        "administrator of the host",
    );
    assert_eq!(gist(&acme, "SET", NOTE, json!({"value": 1})), "200");
    stage.site.run(&["tenant", "set", "acme", "--dir", "DIR", "--scope", "knowledge:query"]).json();
    assert_eq!(
        [gist(&acme, "SET", NOTE, json!({"value": 2})), gist(&acme, "FETCH", NOTE, json!({}))],
        ["455 scope-exceeded", "200"]
    );
}

#[tokio::test]
async fn the_approval_in_a_hosts_recipe_goes_to_the_operator_and_not_to_the_callers_tenant() {
    let escalate = json!({"method": "ESCALATE", "path": "/", "input": {"task_id": "t", "reason": "scope_limit", "context": {}}});
    let stage = crate::recipes::stage_with("", json!([{"name": "trip", "steps": [escalate]}]));
    let acme = Team::of_new_tenant(&stage.site, "acme", &["--scope", "*:*"]);
    start_run(&acme, "/trip");
    assert_eq!(acme.run(&["escalation", "list"]).json(), json!([]));
    let pending = stage.site.run(&["escalation", "list", "--dir", "DIR"]).json();
    let decision = json!({"target_id": pending[0]["escalation_id"], "status": "accepted"});
    assert_eq!(gist(&acme, "CONFIRM", "/", decision), "403 not-the-recipient");
}

#[tokio::test]
async fn a_tenants_code_gains_nothing_by_a_callers_scope_or_an_auditors_key() {
    if !has("python3", "--version") {
        return;
    }
    let stage = Stage::new("");
    let acme = team(&stage, "acme", &[]);
    let auditor = agtp_model::SecretKey::generate().public_key();
    let config = std::fs::read_to_string(stage.site.path("agtp-server.toml")).unwrap();
    let listed =
        format!("{config}\n[audit]\nread_acl_operator_keys = ['{}']", auditor.fingerprint());
    stage.site.write("agtp-server.toml", listed);
    stage.site.write("agents/notes.host.toml", "kind = 'memory'\ncallers = ['acme', 'writer']");
    stage.reload().await;
    let hosted = "/hosting/agents/acme-app";
    assert_eq!(gist(&acme, "ROTATE", hosted, json!({"public_key": auditor})), "200");
    assert_eq!(relay(&acme, "acme-app", ("INSPECT", "/agents/echo?target=chain"), false), 403);

    acme.run(&["agent", "set", "acme-app", "--callers", "writer"]).json();
    stage.call("writer", "SET", NOTE, json!({"value": 1})).await.ok();
    let onward = json!({"method": "FETCH", "path": NOTE, "on_behalf": true});
    let read = async || {
        stage.call("writer", "RELAY", "/agents/acme-app/onward", onward.clone()).await.ok()
    };
    assert_eq!(read().await, 455);
    stage.site.run(&["tenant", "set", "acme", "--dir", "DIR", "--scope", "knowledge:query"]).json();
    assert_eq!(read().await, 200);
}
