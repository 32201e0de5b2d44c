//! Endpoint files, bound to Rust functions.

use agtp_host::{Context, Library, Outcome, TestHost, declare_errors};
use serde::Deserialize;
use serde_json::{Value, json};

use crate::harness::*;

declare_errors! {
    enum AddError { TooMuch = "it is over ten" }
}

#[derive(Deserialize)]
struct Amount {
    value: u32,
}

async fn add(Amount { value }: Amount, cx: &Context) -> Outcome<u32, AddError> {
    let total = cx.state().get("total")?.unwrap_or(0) + value;
    cx.state().put("total", &total)?;
    if total > 10 { Err(AddError::TooMuch.into()) } else { Ok(total) }
}

#[tokio::test]
async fn files_in_three_formats_mount_on_an_agent_a_kind_or_the_host() {
    let folder = Site::new("");
    let adding = |mut changes: Value| {
        changes["errors"] = json!(["too_much"]);
        changes["input_schema"] =
            json!({"type": "object", "properties": {"value": {"type": "integer"}}});
        changes["output_schema"] = json!({"maximum": 9});
        endpoint("count", "/totals/{value}", "add", changes)
    };
    folder.write("endpoints/a.json", adding(json!({"agent": "notes"})));
    folder.write(
        "endpoints/b.YML",
        String::from_utf8(agtp_wire::body::Format::Yaml.encode(&adding(json!({"kind": "till"}))))
            .unwrap(),
    );
    folder.write(
        "endpoints/c.toml",
        toml::to_string(&json!({"endpoint": adding(json!({"required_scopes": ["a:b"]}))})).unwrap(),
    );
    for litter in ["c.toml~", ".#c.toml", "c.toml.bak"] {
        folder.write(&format!("endpoints/{litter}"), "litter");
    }
    let builder =
        TestHost::builder().library(Library::default().function("add", add)).files(folder.dir());
    let host = builder.agent("notes", "memory").agent("one", "till").agent("two", "till").start();
    let operator = host.caller("operator");
    let count = async |path: &str| {
        operator.send("COUNT", path, Value::Null).await.map_err(|error| error.reason().to_owned())
    };
    for mount in ["/agents/notes", "/agents/one", "/agents/two", ""] {
        assert_eq!(count(&format!("{mount}/totals/4")).await, Ok(json!(4)), "{mount}");
    }
    assert_eq!(count("/totals/7").await, Err("too_much".to_owned()));
    assert_eq!(
        count("/totals/6").await,
        Err("internal-error".to_owned()),
        "its output breaks the schema"
    );
    assert_eq!(count("/totals/1").await, Ok(json!(5)));
    operator.send("REMOVE", NOTE, Value::Null).await.unwrap();
    let methods = operator.send("DISCOVER", "/methods", Value::Null).await.unwrap().to_string();
    assert!(
        methods.contains(r#""/totals/{value}""#) && methods.contains("/agents/two/totals/{value}")
    );
}

#[test]
fn a_faulty_file_is_named_with_its_remedy() {
    let site = cast(Site::new(""));
    for (changes, words) in [
        (json!({}), "no handlers folder"),
        (json!({"agent": "nobody"}), "agent new nobody"),
        (json!({"method": "POST"}), "use CREATE"),
        (json!({"path": "/agents/x"}), "set agent"),
        (json!({"path": "/a/{id}"}), "no field for {id}"),
        (json!({"agent": "notes", "path": "/notes/{value}"}), "can match the same request"),
        (json!({"descripton": ""}), "did you mean `description`"),
        (
            json!({"input_schema": {"type": "object", "additionalProperties": true}}),
            "refuse unknown fields",
        ),
        (json!({"output_schema": {"$ref": "file:///etc/hostname"}}), "output_schema"),
        (json!({"timeout_seconds": 0}), "timeout_seconds"),
    ] {
        site.write("endpoints/e.json", endpoint("SET", "/a", "f", changes));
        assert_will_not_serve(&site, &["e.json", words]);
    }
}

#[test]
fn run_must_name_a_procedure() {
    let site = probe_site("[policies.methods]\ncustom = ['RUN']");
    mirror(&site, "RUN", "/jobs", json!({}));
    assert_will_not_serve(&site, &["procedure_id"]);
}
