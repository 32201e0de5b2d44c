//! `.agent` packages, as the `agentpk` tool makes them.

use std::process::Command;

use serde_json::{Value, json};

use crate::harness::*;

const MANIFEST: &str = r#"
spec_version: "1.0"
name: tea-taster
version: 1.2.3
description: Tastes tea, and Zoë's too.
author: Example Ltd
runtime: {language: python, language_version: "3.11", entry_point: agent.py}
execution: {type: on-demand}
capabilities:
  tools: [{id: taste_tea, description: Tastes., scope: read, required: true}]
"#;

/// Copies an archive, with one file given this text.
const REPACK: &str = "
import sys, zipfile
source, target, name = sys.argv[1:]
with zipfile.ZipFile(source) as old, zipfile.ZipFile(target, 'w') as new:
    for each in {*old.namelist(), name}:
        new.writestr(each, 'changed' if each == name else old.read(each))
";

#[tokio::test]
async fn an_agent_takes_its_identity_from_a_package_that_is_whole() {
    let Some(python) = python_with("agentpk") else { return };
    let site = Site::new("");
    site.write("source/manifest.yaml", MANIFEST);
    site.write("source/agent.py", "def main(): pass");
    let run_python = |arguments: &[&str]| {
        let ran = Ran::of(Command::new(&python).arg("-Bc").args(arguments).current_dir(site.dir()));
        assert_eq!(ran.code, Some(0), "{ran:?}");
    };
    run_python(&["from agentpk.cli import cli; cli()", "pack", "source"]);
    let new = |file: &str| {
        site.run(&["agent", "new", "--dir", "DIR", "--package", site.path(file).to_str().unwrap()])
    };
    let packed = "tea-taster-1.2.3.agent";
    for (name, fault) in
        [("agent.py", "is not what"), ("manifest.yaml", "is not what"), ("more.py", "is not in")]
    {
        run_python(&[REPACK, packed, "changed.agent", name]);
        assert!(new("changed.agent").stderr.contains(&format!("\"{name}\"")), "{name}");
        assert!(new("changed.agent").stderr.contains(fault), "{name}");
    }
    assert!(new("source/agent.py").stderr.contains("ZIP"));
    assert_eq!(new(packed).json()["name"], "tea-taster");

    let stage = Stage::on(site);
    let fetch = async |path: &str| stage.call("anonymous", "DISCOVER", path, Value::Null).await;
    let shown = fetch("/agents/tea-taster").await.ok();
    assert_eq!(
        json!([shown["owner_id"], shown["description"], shown["version"], shown["capabilities"]]),
        json!(["Example Ltd", "Tastes tea, and Zoë's too.", "1.2.3", ["taste_tea"]])
    );
    assert_eq!(
        fetch("/agents/tea-taster/genesis").await.ok()["package_ref"],
        shown["package_integrity_hash"]
    );
    stage.site.write("agents/tea-taster.agent", "changed");
    assert_eq!(fetch("/agents/tea-taster").await.gist(), "500 package-integrity-failure");
}
