//! `agtp-host new` and `agtp-host dev`.

use std::fs::{self, File};

use rustix::process::{Pid, Signal, kill_process};
use serde_json::json;

use crate::harness::*;

/// `dev` on the folder `shop`, with all that it prints in `host.log`.
fn dev(site: &Site) -> Running {
    let log = File::create(site.path("host.log")).unwrap();
    let mut command = site.command(&["dev", "shop", "--listen", "127.0.0.1:0"]);
    command.current_dir(site.dir()).stdout(log.try_clone().unwrap()).stderr(log);
    Running { process: command.spawn().unwrap(), address: String::new(), others: Vec::new() }
}

async fn printed(site: &Site, words: &str, times: usize) {
    until(async || site.log().matches(words).count() >= times).await;
}

fn buy(site: &Site, agent: &str) -> serde_json::Value {
    let path = format!("/agents/{agent}/tickets");
    let dir = site.path("shop").display().to_string();
    site.run(&["call", "BUY", &path, "-d", r#"{"count": 1}"#, "--dir", &dir]).json()
}

#[tokio::test]
async fn dev_makes_what_is_missing_reloads_on_save_and_outlasts_faults() {
    if !has("python3", "-V") {
        return;
    }
    let site = Site::new("");
    let host = dev(&site);
    printed(&site, "listening on agtp://", 1).await;
    assert!(site.log().contains("console at http://127.0.0.1:"));
    let reply = buy(&site, "shop");
    assert_eq!(reply["body"], 99);
    printed(
        &site,
        &format!("200 BUY /agents/shop/tickets  {}", reply["audit_id"].as_str().unwrap()),
        1,
    )
    .await;

    let source = fs::read_to_string(site.path("shop/handlers/shop.py")).unwrap();
    site.write("shop/handlers/shop.py", source.replace("TICKETS = 100", "TICKETS = oops"));
    printed(&site, "still serving", 1).await;
    assert!(site.log().contains("error: shop/handlers/shop.py:6: "), "{}", site.log());
    assert_eq!(buy(&site, "shop")["body"], 98);

    site.write("shop/handlers/shop.py", source.replace("return left", "return -left"));
    site.write("shop/handlers/kiosk.py", source.replace("\"shop\")", "\"kiosk\")"));
    printed(&site, "Made the agent kiosk", 1).await;
    let reloads =
        site.log().split("Made the agent kiosk").next().unwrap().matches("Reloaded.").count();
    printed(&site, "Reloaded.", reloads + 1).await;
    assert_eq!(json!([buy(&site, "shop")["body"], buy(&site, "kiosk")["body"]]), json!([-97, 99]));
    drop(host);

    // A fault at the start, and a clone that has an agent's settings but none of its keys.
    site.write("shop/handlers/shop.py", "import agtp_host  # Kind\n(");
    site.write("shop/agents/stall.host.toml", "kind = 'kiosk'\n");
    let mut host = dev(&site);
    printed(&site, "Save a file", 1).await;
    site.write("shop/handlers/shop.py", &source);
    printed(&site, "listening on agtp://", 1).await;
    assert_eq!(json!([buy(&site, "shop")["body"], buy(&site, "stall")["body"]]), json!([96, 99]));
    kill_process(Pid::from_child(&host.process), Signal::INT).unwrap();
    assert!(host.process.wait().unwrap().success());
}

#[test]
fn new_overwrites_nothing() {
    let site = Site::new("");
    site.write("Cargo.toml", "mine");
    let ran = site.run(&["new", "DIR", "--rust"]);
    assert!(ran.code == Some(1) && ran.stderr.contains("Cargo.toml already exists"), "{ran:?}");
    assert!(!site.path("src").exists());
}

#[test]
fn a_declared_kind_needs_no_secret_to_get_an_agent_and_its_fault_is_named() {
    if !has("python3", "-V") {
        return;
    }
    let site = Site::new("[python]\nenv = { KEY = '${AGTP_TEST_UNSET}' }");
    let source = "import os, agtp_host\nos.environ['KEY']\nagtp_host.Kind('shop').on('BUY', '/a')(lambda: 1)\n";
    site.write("handlers/shop.py", source);
    site.agent("one", &["--kind", "shop"]);
    assert_will_not_serve(&site, &["AGTP_TEST_UNSET"]);
    site.write("handlers/shop.py", format!("{source}1 / 0"));
    let ran = site.run(&["agent", "new", "two", "--kind", "shop", "--dir", "DIR"]);
    assert!(
        ran.stderr.contains("shop.py:4") && ran.stderr.contains("ZeroDivisionError"),
        "{ran:?}"
    );
}

/// The Rust project that `new` writes, with its test.
#[path = "../../runtime/cli/src/commands/new/rust/shop.rs"]
#[expect(dead_code, reason = "its main is not called here")]
mod rust_project;
