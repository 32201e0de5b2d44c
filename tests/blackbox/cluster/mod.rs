//! Several nodes on a PostgreSQL of their own. Their fault campaign is in `faults`.

mod operations;
mod settings;
mod takeovers;

use std::{process::Command, time::Instant};

use rustix::process::{Pid, Signal, kill_process};
use serde_json::Value;

use crate::{backup::empty_site, harness::*, support::postgres::Postgres};

/// No test waits for a lease of this length, and no slow machine loses it.
pub(crate) const LONG_LEASE: u32 = 60;

pub(crate) struct Nodes {
    // First, so that they end before their database.
    pub(crate) all: Vec<Stage>,
    pub(crate) database: Postgres,
}

/// `None` if the test is skipped.
pub(crate) fn postgres() -> Option<Postgres> {
    let found = Postgres::new();
    if found.is_none() {
        skip("PostgreSQL");
    }
    found
}

/// Gives a deployment's settings a `[cluster]` table, in place of any that they have.
pub(crate) fn set_database(site: &Site, database: &str, lease_seconds: u32) {
    let table = format!("\n[cluster]\ndatabase = '{database}'\nlease_seconds = {lease_seconds}\n");
    site.write("agtp-server.toml", without_cluster(site) + &table);
}

fn without_cluster(site: &Site) -> String {
    let settings = std::fs::read_to_string(site.path("agtp-server.toml")).unwrap();
    settings.split("\n[cluster]").next().unwrap().to_owned()
}

/// The folder as another machine gets it: with no store.
pub(crate) fn copy_of(site: &Site) -> Site {
    let copy = empty_site(site);
    assert!(
        Command::new("cp").arg("-a").args([site.dir(), copy.dir()]).status().unwrap().success()
    );
    std::fs::remove_dir_all(copy.path("data")).unwrap();
    copy
}

/// What `serve` says as it refuses.
fn refusal(site: &Site) -> String {
    let earlier = std::fs::read(site.path("host.log")).map_or(0, |log| log.len());
    assert!(site.try_to_start(site.command(&["serve", "DIR", "--listen", "127.0.0.1:0"])).is_err());
    site.log().split_off(earlier)
}

pub(crate) fn signal(node: &Stage, signal: Signal) {
    kill_process(Pid::from_child(&node.host.process), signal).unwrap();
}

impl Nodes {
    pub(crate) fn new(site: Site, count: usize) -> Option<Self> {
        let database = postgres()?;
        set_database(&site, &database.url(), LONG_LEASE);
        Some(Self::on(database, site, count))
    }

    /// For a deployment whose settings name the database.
    pub(crate) fn on(database: Postgres, site: Site, count: usize) -> Self {
        site.run(&["cluster", "init", "DIR"]).json();
        let copies = Vec::from_iter((1..count).map(|_| copy_of(&site)));
        let all = [site].into_iter().chain(copies).map(Stage::on).collect();
        let nodes = Self { all, database };
        nodes.wait_until_all_have_reported();
        nodes
    }

    /// A node listens before the database knows that it serves or follows.
    pub(crate) fn wait_until_all_have_reported(&self) {
        let sql = "SELECT count(*) FROM agtp_host.nodes n, agtp_host.cluster WHERE is_serving AND n.next_serial >= 0";
        let deadline = Instant::now() + PATIENCE;
        while self.database.ask(sql) != self.all.len().to_string() {
            assert!(Instant::now() < deadline, "{}", self.status());
        }
    }

    pub(crate) fn status(&self) -> Value {
        self.all[0].site.run(&["cluster", "status", "DIR"]).json()
    }

    /// Waits for a leader, and returns its place.
    pub(crate) async fn leader(&self) -> usize {
        let mut found = None;
        until(async || {
            let sql = "SELECT leader FROM agtp_host.cluster WHERE lease_until > clock_timestamp()";
            let leader = self.database.ask(sql);
            found = self.all.iter().position(|node| node.host.address == leader);
            found.is_some()
        })
        .await;
        found.unwrap()
    }

    pub(crate) async fn follower(&self) -> usize {
        (self.leader().await + 1) % self.all.len()
    }

    pub(crate) fn term(&self) -> u64 {
        self.database.ask("SELECT term FROM agtp_host.cluster").parse().unwrap()
    }

    /// `kill -9`, and a new start at the same address once `meanwhile` has ended.
    pub(crate) async fn restart(&mut self, place: usize, meanwhile: impl AsyncFnOnce(&Site)) {
        let Stage { host, site } = self.all.remove(place);
        let serve = site.command(&["serve", "DIR", "--listen", &host.address]);
        drop(host);
        meanwhile(&site).await;
        self.all.insert(place, Stage { host: site.start(serve), site });
    }

    /// Stops them all, and takes the last one's folder out of the cluster.
    fn leave(self) -> Site {
        let Self { all, database } = self;
        all.iter().for_each(Stage::terminate);
        let stop = |mut node: Stage| {
            assert!(node.host.process.wait().unwrap().success(), "{}", node.site.log());
            node.site
        };
        let site = Vec::from_iter(all.into_iter().map(stop)).pop().unwrap();
        site.run(&["cluster", "leave", "DIR"]).json();
        assert_eq!(
            database.ask("SELECT count(*) FROM pg_tables WHERE schemaname = 'agtp_host'"),
            "0"
        );
        site.write("agtp-server.toml", without_cluster(&site));
        site
    }
}
