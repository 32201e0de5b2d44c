//! The host beside the limit, and beside Restate.
//!
//! The limit is TLS and one signed record per response on one thread, with no actor, check or
//! store. It takes the same load generator as the host, on the same machine.

use std::{sync::mpsc, thread};

use agtp_wire::Response;
use serde_json::json;

use crate::{
    chart,
    measure::*,
    restate::{self, SET_NOTE},
    support::{Running, Site, bare_host, endpoint},
};

/// Long enough for the store's rarer work to fall in each round.
const PACED_SECONDS: u64 = 10;
const RECIPE: [&str; 4] = ["SUBMIT", "/greetings", "-d", WRITE[3]];
const PYTHON: [&str; 4] = ["SET", "/agents/echo/greeting", "-d", WRITE[3]];
const ASYNC_PYTHON: [&str; 6] =
    ["SET", "/agents/python-{n}/greeting", "-d", WRITE[3], "--spread", "1000"];
const DESCRIBE: [&str; 2] = ["DESCRIBE", "/agents/echo"];
const IN_SESSIONS: [&str; 4] = ["-H", "Session-ID: talk-{n}", "--spread", "64"];

/// A host with all that the suites call, and the address of the limit.
fn start() -> (Running, Site, String) {
    let site = site();
    add_python(&site);
    let host = site.serve();
    register(&site, "memory", 0..1000);
    register(&site, "python", 0..1000);
    drop(host);
    add_recipe(&site);
    let limit = start_limit(&site);
    (site.serve(), site, limit)
}

pub(crate) fn rates() {
    let (host, site, limit) = start();
    let (restate, at_the_limit) = (restate::start(), ["--host", &limit]);
    let mut cases = vec![
        case("the limit", &site, &ECHO, &at_the_limit),
        case("echo", &site, &ECHO, &[]),
        case("writes over 1,000 agents", &site, &WRITE_TO_MANY, &[]),
        case("writes to one agent", &site, &WRITE, &[]),
        case("echo in 64 sessions", &site, &ECHO, &IN_SESSIONS),
        case("DESCRIBE", &site, &DESCRIBE, &[]),
        case("a Python async handler's writes", &site, &ASYNC_PYTHON, &[]),
        case("a plain Python handler's writes", &site, &PYTHON, &[]),
        case("a recipe of three writes", &site, &RECIPE, &[]),
        case("echo, each request signed", &site, &ECHO, &["--proof", "signature"]),
        case("echo, a new connection each", &site, &ECHO, &["--reconnect"]),
        case("echo, one connection", &site, &ECHO, &["-c", "1"]),
    ];
    if let Some(restate) = &restate {
        for (name, objects) in
            [("Restate: writes over 1,000 objects", 1000), ("Restate: writes to one object", 1)]
        {
            cases.push((name, Box::new(move || restate.load(SET_NOTE, WRITE[3], objects))));
        }
    }
    let figures = interleave(&cases);
    print(&cases, &figures);
    let ratio = |one: usize, other: usize| figures[one].rate / figures[other].rate;
    println!(
        "Of echo: {:.0}% in sessions, and DESCRIBE {:.0}%.",
        100.0 * ratio(4, 1),
        100.0 * ratio(5, 1)
    );
    if restate.is_some() {
        println!(
            "Against Restate: {:.1}× over 1,000, and {:.1}× on one.",
            ratio(2, 12),
            ratio(3, 13)
        );
    }
    let host_seconds = || usage(host.process.id()).unwrap().0;
    let micros_for_an_echo = |_| {
        let before = host_seconds();
        let requests = load(&site, &ECHO, &[])["requests"].as_f64().unwrap();
        1e6 * (host_seconds() - before) / requests
    };
    let micros = median((0..ROUNDS).map(micros_for_an_echo));
    println!("An echo takes {micros:.0} µs of the host's processor time.");
    let (before, began) = (children_seconds(), std::time::Instant::now());
    load(&site, &ECHO, &at_the_limit);
    println!(
        "At the limit, the load generator is busy {:.0}% of the time.",
        100.0 * (children_seconds() - before) / began.elapsed().as_secs_f64()
    );
    chart::write(cases.iter().zip(&figures).map(|((name, _), figures)| (*name, figures.rate)));
}

/// The limit's row shows the machine's own pauses.
pub(crate) fn latency() {
    let (_host, site, limit) = start();
    let loads = [
        ("the limit", [&ECHO[..], &["--host", &limit]].concat()),
        ("echo", ECHO.into()),
        ("writes over 1,000 agents", WRITE_TO_MANY.into()),
    ];
    let paced = loads.map(|(name, request)| -> Case<'_> {
        let peak = |_| load(&site, &request, &[])["requests_per_second"].as_f64().unwrap();
        let (site, rate) = (&site, median((0..3).map(peak)) as u64 / 2);
        let [count, rate] = [PACED_SECONDS * rate, rate].map(|number| number.to_string());
        (name, Box::new(move || load(site, &request, &["--rate", &rate, "-n", &count])))
    });
    println!("| At half of its peak | Requests/s | p50 | p99 | p99 ÷ p50 |\n|---|---|---|---|---|");
    for ((name, _), Figures { rate, p50, p99 }) in paced.iter().zip(interleave(&paced)) {
        println!("| {name} | {rate:.0} | {p50:.2} ms | {p99:.2} ms | {:.1}× |", p99 / p50);
    }
}

/// Its agent must exist already.
fn add_recipe(site: &Site) {
    let step = json!({"method": WRITE[0], "path": WRITE[1], "input": "$input"});
    let recipes = json!({"recipe": [{"name": "thrice", "steps": [step, step, step]}]});
    let composition = json!({"handler": {"type": "composition", "recipe": "thrice"}, "errors": ["composition_failed"]});
    site.write("agtp-recipes.toml", toml::to_string(&recipes).unwrap());
    site.write("endpoints/thrice.json", endpoint(RECIPE[0], RECIPE[1], "", composition));
}

fn add_python(site: &Site) {
    site.write(
        "endpoints/keep.json",
        endpoint(PYTHON[0], "/greeting", "notes.keep", json!({"agent": "echo"})),
    );
    site.write(
        "endpoints/keep_async.json",
        endpoint(PYTHON[0], "/greeting", "notes.keep_async", json!({"kind": "python"})),
    );
    let body = "(cx):\n    cx.state.put('greeting', cx.input['value'])\n";
    site.write("handlers/notes.py", format!("def keep{body}async def keep_async{body}"));
    let settings = std::fs::read_to_string(site.path("agtp-server.toml")).unwrap();
    site.write("agtp-server.toml", settings + "[templates.python]\nkind = 'python'\nquota = 1000");
}

fn start_limit(site: &Site) -> String {
    let (dir, (started, address)) = (site.dir().to_owned(), mpsc::channel());
    let signer = bare_host::signer(&dir);
    let echo = move |request: &_| {
        Some(bare_host::with_receipt(request, Response::new(200, request.body.clone()), &signer))
    };
    thread::spawn(move || {
        tokio::runtime::Builder::new_current_thread().enable_io().build().unwrap().block_on(
            async {
                started.send(bare_host::start(&dir, echo).await).unwrap();
                std::future::pending::<()>().await;
            },
        );
    });
    address.recv().unwrap()
}
