//! `cargo bench`: the host beside the limit, in interleaved rounds of one run.
//!
//! The limit is TLS and one signed record per response on one thread, with no actor, check or
//! store. Both take their load from `agtp-host bench`, on the same machine.

// A benchmark that cannot be set up should stop where it fails.
#![allow(clippy::unwrap_used)]

#[path = "../support/mod.rs"]
mod support;

mod search;
mod verify;

use std::{sync::mpsc, thread};

use agtp_wire::Response;
use serde_json::Value;
use support::{Ran, Running, Site, bare_host};

const ROUNDS: usize = 5;
const SECONDS: &str = "5";

/// A 16-byte body.
const ECHO: [&str; 4] = ["QUERY", "/agents/echo/echoes", "-d", r#"{"text":"hello"}"#];
const WRITE: [&str; 4] = ["SET", "/agents/notes/notes/greeting", "-d", r#"{"value":"hello"}"#];

/// Both write 1,000 keys in turn, which the second agent has among 100,000.
const WRITE_TO_EMPTY: [&str; 4] =
    ["SET", "/agents/empty/notes/{n}00", "-d", r#"{"value":"hello"}"#];
const WRITE_TO_FULL: [&str; 4] = ["SET", "/agents/full/notes/{n}00", "-d", r#"{"value":"hello"}"#];

const RECIPE: [&str; 4] = ["SUBMIT", "/greetings", "-d", WRITE[3]];
const AMONG_FEW: [&str; 4] = ["QUERY", "/agents/few/echoes", "-d", ECHO[3]];
const AMONG_MANY: [&str; 4] = ["QUERY", "/agents/many/echoes", "-d", ECHO[3]];

/// `cargo bench -- requests` and `cargo bench -- verify` each run one half.
fn main() {
    let wanted = std::env::args().skip(1).find(|word| !word.starts_with('-'));
    for (name, half) in [("requests", requests as fn()), ("verify", verify::run)] {
        if wanted.as_ref().is_none_or(|wanted| wanted == name) {
            half();
        }
    }
}

fn requests() {
    let site = Site::new("");
    site.agent("echo", &["--kind", "echo"]);
    for name in ["notes", "empty", "full"] {
        site.agent(name, &["--kind", "memory"]);
    }
    site.agent("caller", &["--scope", "knowledge:write"]);
    compose(&site);
    mount(&site, "few", 10);
    mount(&site, "many", 2000);
    let (host, limit): (Running, _) = (site.serve(), start_limit(&site));

    let fill = [
        "bench",
        "SET",
        "/agents/full/notes/{n}",
        "-d",
        WRITE[3],
        "--dir",
        "DIR",
        "-n",
        "100000",
        "--spread",
        "100000",
    ];
    site.run(&fill).json();

    let (small, large) = (search::fleet(1000), search::fleet(100_000));
    let usual = |name, request| (name, (&site, &host.address), request, "certificate", "64");
    let cases = [
        ("the limit", (&site, &limit), ECHO, "certificate", "64"),
        usual("echo", ECHO),
        ("echo, each request signed", (&site, &host.address), ECHO, "signature", "64"),
        usual("memory writes to one agent", WRITE),
        usual("a recipe of three such writes", RECIPE),
        usual("writes over 1,000 keys of an agent with no others", WRITE_TO_EMPTY),
        usual("the same, in an agent with 100,000 keys", WRITE_TO_FULL),
        usual("echo, routed among 10 endpoints", AMONG_FEW),
        usual("echo, routed among 2,000 endpoints", AMONG_MANY),
        (
            "a search that 5 of 1,000 agents match",
            (&small.1, &small.0.address),
            search::REQUEST,
            "certificate",
            "64",
        ),
        (
            "a search that 5 of 100,000 agents match",
            (&large.1, &large.0.address),
            search::REQUEST,
            "certificate",
            "64",
        ),
        ("echo, one connection", (&site, &host.address), ECHO, "certificate", "1"),
    ];
    let mut results = cases.map(|_| Vec::new());
    for _ in 0..ROUNDS {
        for ((_, (site, address), request, proof, connections), results) in
            cases.iter().zip(&mut results)
        {
            let flags = [
                "--dir",
                "DIR",
                "--as",
                "caller",
                "--host",
                address,
                "--proof",
                proof,
                "-c",
                connections,
                "-s",
                SECONDS,
                "--spread",
                "1000",
            ];
            let ran: Ran = site.run(&[&["bench"], &request[..], &flags].concat());
            results.push(ran.json());
        }
    }

    let limit = median(&results[0], "/requests_per_second");
    println!("| Work | Requests/s | Of the limit | p50 | p99 |\n|---|---|---|---|---|");
    for ((name, ..), results) in cases.iter().zip(&results) {
        let [rate, p50, p99] = ["/requests_per_second", "/latency_ms/p50", "/latency_ms/p99"]
            .map(|figure| median(results, figure));
        println!(
            "| {name} | {rate:.0} | {:.0}% | {p50:.1} ms | {p99:.1} ms |",
            100.0 * rate / limit
        );
    }
}

fn compose(site: &Site) {
    let step = serde_json::json!({"method": WRITE[0], "path": WRITE[1], "input": "$input"});
    let recipes = serde_json::json!({"recipe": [{"name": "thrice", "steps": [step, step, step]}]});
    let endpoint = serde_json::json!({
        "method": RECIPE[0], "path": RECIPE[1], "description": "Writes three times.",
        "semantic": {"intent": "i", "actor": "agent", "outcome": "o", "capability": "modification", "confidence": 1, "impact": "reversible", "is_idempotent": true},
        "input_schema": {"type": "object", "properties": {"value": true}}, "output_schema": true,
        "required_scopes": ["knowledge:write"], "errors": ["composition_failed"],
        "handler": {"type": "composition", "recipe": "thrice"},
    });
    std::fs::create_dir_all(site.path("endpoints")).unwrap();
    std::fs::write(site.path("agtp-recipes.toml"), toml::to_string(&recipes).unwrap()).unwrap();
    std::fs::write(site.path("endpoints/thrice.json"), endpoint.to_string()).unwrap();
}

/// An echo agent with this many endpoints. The added ones, half of them templates, are not called.
fn mount(site: &Site, agent: &str, count: usize) {
    site.agent(agent, &["--kind", "echo"]);
    std::fs::create_dir_all(site.path("endpoints")).unwrap();
    for number in 1..count {
        let path = if number % 2 == 0 {
            format!("/shelf-{number}")
        } else {
            format!("/{{id}}/shelf-{number}")
        };
        let endpoint = serde_json::json!({
            "agent": agent, "method": "QUERY", "path": path, "description": "One among many.",
            "semantic": {"intent": "i", "actor": "agent", "outcome": "o", "capability": "retrieval", "confidence": 1, "impact": "informational", "is_idempotent": true},
            "input_schema": {"type": "object", "properties": {"id": true}}, "output_schema": true,
            "errors": agtp_upstream::UPSTREAM_ERRORS,
            "handler": {"type": "external_service", "url": "https://127.0.0.1:1/", "method": "GET"},
        });
        std::fs::write(
            site.path(&format!("endpoints/{agent}-{number}.json")),
            endpoint.to_string(),
        )
        .unwrap();
    }
}

fn start_limit(site: &Site) -> String {
    let (dir, (started, address)) = (site.dir().to_owned(), mpsc::channel());
    let signer = bare_host::signer(&dir);
    thread::spawn(move || {
        tokio::runtime::Builder::new_current_thread().enable_io().build().unwrap().block_on(
            async {
                let echo = move |request: &_| {
                    Some(bare_host::with_receipt(
                        request,
                        Response::new(200, request.body.clone()),
                        &signer,
                    ))
                };
                started.send(bare_host::start(&dir, echo).await).unwrap();
                std::future::pending::<()>().await;
            },
        );
    });
    address.recv().unwrap()
}

fn median(results: &[Value], figure: &str) -> f64 {
    let mut values: Vec<_> =
        results.iter().map(|result| result.pointer(figure).unwrap().as_f64().unwrap()).collect();
    values.sort_by(f64::total_cmp);
    values[values.len() / 2]
}
