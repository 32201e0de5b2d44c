//! The Python and Node packages: their own test suites, their clients, and the frameworks.

mod clients;
mod frameworks;

use std::{
    path::{Path, PathBuf},
    process::Command,
};

use crate::harness::*;

pub(crate) fn in_checkout(path: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("../..").join(path)
}

/// The packages that `npm ci` has installed, or those in `AGTP_NODE_MODULES`, if Node is new enough.
pub(crate) fn node_modules() -> Option<PathBuf> {
    let folder = std::env::var_os("AGTP_NODE_MODULES")
        .map_or(in_checkout("agents/workers/node/node_modules"), PathBuf::from);
    let strips_types = Command::new("node").args(["-p", "process.features.typescript"]).output();
    let is_there = folder.exists() && strips_types.is_ok_and(|output| output.stdout == b"strip\n");
    if !is_there {
        skip("Node 22.18, and `npm ci` in agents/workers/node");
    }
    is_there.then_some(folder)
}

#[track_caller]
fn assert_passes(suite: &mut Command) {
    let ran = Ran::of(suite.env("AGTP_HOST", env!("CARGO_BIN_EXE_agtp-host")));
    assert!(ran.code == Some(0), "{}{}", ran.stdout, ran.stderr);
}

fn pytest(modules: &str, paths: &[&str]) {
    let Some(python) = python_with(modules) else { return };
    let mut pytest = Command::new(python);
    pytest.args(["-B", "-m", "pytest", "-q", "-p", "no:cacheprovider"]);
    // The checkout's plugin, in place of any that the interpreter has installed.
    pytest.args(["-p", "no:agtp_host", "-p", "agtp_host.testing.pytest_plugin"]);
    pytest
        .env("PYTHONPATH", in_checkout("agents/workers/python"))
        .current_dir(in_checkout("tests/python"));
    assert_passes(pytest.args(paths));
}

#[test]
fn the_python_package_passes_its_suite() {
    pytest("pytest, pydantic, cryptography", &["test_kinds.py", "test_client.py"]);
}

#[test]
fn the_pydantic_ai_adapter_passes_the_suite_for_durable_engines() {
    pytest("pytest, pydantic_ai, cryptography", &["pydantic_ai_suite"]);
}

#[test]
fn a_replay_restores_what_a_framework_keeps_beside_its_steps() {
    pytest("pytest, langgraph, agents, cryptography", &["replays"]);
}

#[test]
fn the_node_package_passes_its_suite() {
    if node_modules().is_some() {
        assert_passes(
            Command::new("npm").arg("test").current_dir(in_checkout("agents/workers/node")),
        );
    }
}

#[test]
fn a_node_that_is_missing_is_named_with_the_remedy() {
    let site = Site::new("[node]\ninterpreter = 'no-node'");
    site.write("handlers/shop.ts", "import { Kind } from 'agtp-host';");
    assert_will_not_serve(&site, &["agtp-server.toml:2", "install Node 22.18"]);
}

#[test]
fn the_authors_guide_declares_the_same_shop_in_both_languages() {
    let Some(packages) = node_modules().filter(|_| has("python3", "-V")) else { return };
    for language in ["py", "ts"] {
        let site = Site::new("");
        std::os::unix::fs::symlink(&packages, site.path("node_modules")).unwrap();
        let source = crate::pages::fenced(include_str!("../../../docs/agents.md"), language)[0];
        site.write(&format!("handlers/shop.{language}"), source);
        site.agent("shop", &["--kind", "shop"]);
        let _host = site.serve();
        let buy = || {
            site.run(&[
                "call",
                "BUY",
                "/agents/shop/tickets",
                "-d",
                r#"{"count": 2}"#,
                "--dir",
                "DIR",
            ])
        };
        assert_eq!(buy().json()["body"], 1);
        assert!(buy().stdout.contains("sold_out"));
    }
}
