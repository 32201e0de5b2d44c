//! Whether a request costs more among many keys, endpoints or agents than among few.

use serde_json::json;

use crate::{
    measure::*,
    support::{Running, Site, endpoint},
};

const SEARCH: [&str; 4] = ["DISCOVER", "/", "-d", r#"{"criteria":"glassblowing"}"#];

pub(crate) fn run() {
    let [(_host, small), (_other, large)] =
        [(1000, 10), (100_000, 2000)].map(|(agents, endpoints)| fleet(agents, endpoints));
    load(
        &large,
        &["SET", "/agents/memory-0/notes/{n}", "-d", WRITE[3]],
        &["-n", "100000", "--spread", "100000"],
    );
    let write = ["SET", "/agents/memory-0/notes/{n}00", "-d", WRITE[3], "--spread", "1000"];
    for (request, few, many) in [
        (
            &write[..],
            "writes over 1,000 keys of an agent with no others",
            "the same, in an agent with 100,000 keys",
        ),
        (&ECHO, "echo, routed among 10 endpoints", "the same, among 2,000"),
        (&SEARCH, "a search that 5 of 1,000 agents match", "the same, of 100,000"),
    ] {
        let cases = [case(few, &small, request, &[]), case(many, &large, request, &[])];
        print(&cases, &interleave(&cases));
    }
}

/// The endpoints that `echo` gains, half of them templates, are not called.
fn fleet(agents: usize, endpoints: usize) -> (Running, Site) {
    let site = site();
    for number in 1..endpoints {
        let path = format!("{}/shelf-{number}", ["", "/{id}"][number % 2]);
        let changes = json!({
            "agent": "echo",
            "input_schema": {"type": "object", "properties": {"id": true}},
            "errors": agtp_upstream::UPSTREAM_ERRORS,
            "handler": {"type": "external_service", "url": "https://127.0.0.1:1/", "method": "GET"},
        });
        site.write(&format!("endpoints/{number}.json"), endpoint("QUERY", &path, "", changes));
    }
    let host = site.serve();
    register(&site, "memory", 0..agents);
    register(&site, "rare", 0..5);
    let found = site.run(&[&["call"], &SEARCH[..], &["--dir", "DIR"]].concat()).json();
    assert_eq!(found["body"]["result_count"], 5);
    (host, site)
}
