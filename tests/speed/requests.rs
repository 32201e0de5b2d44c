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
    support::{Site, bare_host, endpoint},
};

/// Long enough for the store's rarer work to fall in each round.
const PACED_SECONDS: u64 = 10;
const RECIPE: [&str; 4] = ["SUBMIT", "/greetings", "-d", WRITE[3]];
const PYTHON: [&str; 4] = ["SET", "/agents/echo/greeting", "-d", WRITE[3]];

pub(crate) fn run() {
    let site = site();
    let host = site.serve();
    register(&site, "memory", 0..1000);
    drop(host);
    add_recipe_and_python(&site);
    let (_host, limit, restate) = (site.serve(), start_limit(&site), restate::start());
    let at_the_limit = ["--host", &limit];
    let mut cases = vec![
        case("the limit", &site, &ECHO, &at_the_limit),
        case("echo", &site, &ECHO, &[]),
        case("writes over 1,000 agents", &site, &WRITE_TO_MANY, &[]),
        case("writes to one agent", &site, &WRITE, &[]),
    ];
    if let Some(restate) = &restate {
        cases.push((
            "Restate: writes over 1,000 objects",
            Box::new(|| restate.load(SET_NOTE, WRITE[3], 1000)),
        ));
        cases.push((
            "Restate: writes to one object",
            Box::new(|| restate.load(SET_NOTE, WRITE[3], 1)),
        ));
    }
    cases.extend([
        case("a Python handler's writes", &site, &PYTHON, &[]),
        case("a recipe of three writes", &site, &RECIPE, &[]),
        case("echo, each request signed", &site, &ECHO, &["--proof", "signature"]),
        case("echo, a new connection each", &site, &ECHO, &["--reconnect"]),
        case("echo, one connection", &site, &ECHO, &["-c", "1"]),
    ]);
    let figures = interleave(&cases);
    print(&cases, &figures);
    if restate.is_some() {
        println!(
            "Against Restate: {:.1}× over 1,000, and {:.1}× on one.\n",
            figures[2].rate / figures[4].rate,
            figures[3].rate / figures[5].rate
        );
    }
    let names = Vec::from_iter(cases.into_iter().map(|(name, _)| name.to_owned()));
    chart::write(names.iter().zip(&figures).map(|(name, figures)| (name.as_str(), figures.rate)));
    drop(restate);

    // The limit's row shows the machine's own pauses.
    let at_half = |case: usize, request: Vec<_>| -> Case<'_> {
        let (site, rate) = (&site, figures[case].rate.round() as u64 / 2);
        let [count, rate] = [PACED_SECONDS * rate, rate].map(|number| number.to_string());
        (&names[case], Box::new(move || load(site, &request, &["--rate", &rate, "-n", &count])))
    };
    let paced = [
        at_half(0, [&ECHO[..], &at_the_limit].concat()),
        at_half(1, ECHO.into()),
        at_half(2, WRITE_TO_MANY.into()),
    ];
    println!("| At half of its peak | Requests/s | p50 | p99 | p99 ÷ p50 |\n|---|---|---|---|---|");
    for ((name, _), Figures { rate, p50, p99 }) in paced.iter().zip(interleave(&paced)) {
        println!("| {name} | {rate:.0} | {p50:.2} ms | {p99:.2} ms | {:.1}× |", p99 / p50);
    }
    let (before, began) = (children_seconds(), std::time::Instant::now());
    load(&site, &ECHO, &at_the_limit);
    println!(
        "\nAt the limit, the load generator is busy {:.0}% of the time.",
        100.0 * (children_seconds() - before) / began.elapsed().as_secs_f64()
    );
}

fn add_recipe_and_python(site: &Site) {
    let step = json!({"method": WRITE[0], "path": WRITE[1], "input": "$input"});
    let recipes = json!({"recipe": [{"name": "thrice", "steps": [step, step, step]}]});
    let composition = json!({"handler": {"type": "composition", "recipe": "thrice"}, "errors": ["composition_failed"]});
    site.write("agtp-recipes.toml", toml::to_string(&recipes).unwrap());
    site.write("endpoints/thrice.json", endpoint(RECIPE[0], RECIPE[1], "", composition));
    site.write(
        "endpoints/keep.json",
        endpoint(PYTHON[0], "/greeting", "notes.keep", json!({"agent": "echo"})),
    );
    site.write(
        "handlers/notes.py",
        "def keep(cx):\n    cx.state.put('greeting', cx.input['value'])\n",
    );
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
