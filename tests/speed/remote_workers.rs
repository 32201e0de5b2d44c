//! Handlers that are bound by their workers, with more and more remote workers.

use serde_json::Value;

use crate::{
    measure::*,
    support::{RemoteWorker, Site, Team},
};

const APP: &str = include_str!("../blackbox/tenants/app.py");
const AGENTS: usize = 32;

/// A handler takes 20 ms, and each remote worker runs four at once.
pub(crate) fn run() {
    let site = Site::new("");
    let host = site.serve();
    let tenants = [("One remote worker", 1), ("Two", 2), ("Four", 4)].map(|(label, count)| {
        let name = format!("with-{count}");
        let team = Team::of_new_tenant(&site, &name, &["--requests-per-second", "100000"]);
        team.deploy(APP).json();
        for number in 0..AGENTS {
            team.run(&["agent", "new", &format!("{name}-{number}"), "--kind", "app"]).json();
        }
        let profile = RemoteWorker::add_key(&site, &name, &name);
        let start = |_| RemoteWorker::start(&host.address, &profile, &["--workers", "4"]);
        let workers = Vec::from_iter((0..count).map(start));
        while !workers.iter().all(|worker| worker.log().contains("ready for version")) {}
        (label, format!("/agents/{name}-{{n}}/moment"), team, workers)
    });
    let cases = tenants.each_ref().map(|(label, path, team, _)| -> Case<'_> {
        let round = move || -> Value {
            let [seconds, agents] = [SECONDS.to_string(), AGENTS.to_string()];
            let flags = ["-s", &seconds, "-c", &agents, "--spread", &agents];
            team.run(&[&["bench", "MONITOR", path], &flags[..]].concat()).json()
        };
        // The first starts the processes.
        round();
        (label, Box::new(round))
    });
    print(&cases, &interleave(&cases));
}
