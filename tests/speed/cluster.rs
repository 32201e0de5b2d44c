//! A cluster's writes, takeovers and handovers, and the size of its database.

use std::{
    cell::Cell,
    fs,
    process::Command,
    time::{Duration, Instant},
};

use agtp_client::{Call, Client, Credentials, Error};
use agtp_server::Deployment;
use futures_util::future::join_all;
use rustix::process::{Pid, Signal, kill_process};
use serde_json::json;

use crate::{
    measure::*,
    support::{Running, Site, postgres::Postgres},
};

const FLEET: usize = 100_000;
const CALLERS: usize = 9;

struct Cluster {
    nodes: Vec<(Running, Site)>,
    database: Postgres,
}

pub(crate) fn run() {
    let Some(mut three) = Cluster::new(3) else { return println!("It needs PostgreSQL.") };
    let (alone, one) = (site(), Cluster::new(1).unwrap());
    let _host = alone.serve();
    let sites = [&alone, &one.nodes[0].1, &three.nodes[three.leader()].1];
    sites.iter().for_each(|site| register(site, "memory", 0..1000));
    let names = ["Writes, with its own store", "One node", "Three nodes"];
    let cases = Vec::from_iter(
        names.iter().zip(sites).map(|(name, site)| case(name, site, &WRITE_TO_MANY, &[])),
    );
    print(&cases, &interleave(&cases));
    drop(cases);

    print_sizes(&one);
    drop(one);
    register(&three.nodes[0].1, "memory", 1000..FLEET);
    let pauses = [(); 3].map(|()| {
        let leader = three.leader();
        three.wait_until_level();
        let (survivor, began) = (three.client((leader + 1) % 3), Instant::now());
        three.stop(leader, Signal::KILL);
        while !runtime().block_on(survivor.send(&write())).is_ok_and(|it| it.success().is_ok()) {}
        let pause = began.elapsed().as_secs_f64();
        three.start(leader);
        pause
    });
    println!("From kill -9 to the next success, with {FLEET} agents: {pauses:.1?} s");
    under_load(&mut three, "Five handovers", |cluster| {
        (0..5).for_each(|_| _ = cluster.nodes[0].1.run(&["cluster", "handover", "DIR"]).json());
    });
    under_load(&mut three, "A restart of each node", |cluster| {
        for place in 0..3 {
            cluster.stop(place, Signal::TERM);
            cluster.start(place);
        }
    });
}

/// Each round writes the same thousand values of 4 KiB again.
fn print_sizes(cluster: &Cluster) {
    let value =
        json!({"value": Vec::from_iter((0..200).map(|_| rand::random::<u64>()))}).to_string();
    let overwrite = [&WRITE_TO_MANY[..3], &[&value], &WRITE_TO_MANY[4..]].concat();
    for round in 1..=8 {
        load(&cluster.nodes[0].1, &overwrite, &["-n", "25000"]);
        let sizes = "SELECT log >> 20, (pg_database_size('postgres') - log) >> 20 FROM pg_total_relation_size('agtp_host.log_chunks') log";
        let sizes = cluster.database.ask(sizes).replace('|', " MiB of log, and ");
        println!("After {} MiB of overwrites, the database has {sizes} MiB besides", round * 100);
    }
}

/// The callers send writes with no idempotency key. One whose node takes no connection goes on to the next.
fn under_load(cluster: &mut Cluster, name: &str, change: impl FnOnce(&mut Cluster) + Send) {
    cluster.wait_until_level();
    let clients = [0, 1, 2].map(|place| cluster.client(place));
    let (sent, failed, longest) = (Cell::new(0), Cell::new(0), Cell::new(Duration::ZERO));
    std::thread::scope(|scope| {
        let changing = scope.spawn(|| change(cluster));
        runtime().block_on(join_all((0..CALLERS).map(async |mut place| {
            let mut began = Instant::now();
            while !changing.is_finished() {
                match clients[place % 3].send(&write()).await.and_then(|it| it.success()) {
                    Err(Error::Unreachable(..)) => place += 1,
                    outcome => {
                        sent.set(sent.get() + 1);
                        failed.set(failed.get() + u32::from(outcome.is_err()));
                        longest.set(longest.get().max(began.elapsed()));
                        began = Instant::now();
                    }
                }
            }
        })));
    });
    let longest = longest.get().as_secs_f64();
    println!(
        "{name}: {} of {} requests failed, and the slowest took {longest:.2} s",
        failed.get(),
        sent.get()
    );
}

fn write() -> Call {
    Call::new(WRITE[0], WRITE[1].parse().unwrap()).json(&json!({"value": "hello"}))
}

fn runtime() -> tokio::runtime::Runtime {
    tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap()
}

impl Cluster {
    fn new(count: usize) -> Option<Self> {
        let (database, first) = (Postgres::new()?, site());
        let settings = fs::read_to_string(first.path("agtp-server.toml")).unwrap();
        first.write(
            "agtp-server.toml",
            format!("{settings}[cluster]\ndatabase = '{}'", database.url()),
        );
        first.run(&["cluster", "init", "DIR"]).json();
        let copy = |_| {
            let copy = Site::new("");
            fs::remove_dir_all(copy.dir()).unwrap();
            assert!(
                Command::new("cp")
                    .arg("-a")
                    .args([first.dir(), copy.dir()])
                    .status()
                    .unwrap()
                    .success()
            );
            copy
        };
        let nodes = (0..count).map(copy).map(|site| (site.serve(), site)).collect();
        Some(Self { nodes, database })
    }

    fn leader(&self) -> usize {
        loop {
            let leader = self.nodes[0].1.run(&["cluster", "status", "DIR"]).json()["leader"].take();
            if let Some(place) = self.nodes.iter().position(|(host, _)| leader == *host.address) {
                return place;
            }
        }
    }

    fn wait_until_level(&self) {
        let behind = "SELECT count(*) FROM agtp_host.nodes n, agtp_host.cluster c WHERE n.next_serial < c.next_serial";
        while self.database.ask(behind) != "0" {}
    }

    fn stop(&mut self, place: usize, signal: Signal) {
        let process = &mut self.nodes[place].0.process;
        kill_process(Pid::from_child(process), signal).unwrap();
        process.wait().unwrap();
    }

    fn start(&mut self, place: usize) {
        let (host, site) = &mut self.nodes[place];
        *host = site.start(site.command(&["serve", "DIR", "--listen", &host.address]));
    }

    fn client(&self, place: usize) -> Client {
        let (host, site) = &self.nodes[place];
        let (deployment, name) = (Deployment::open(site.dir()).unwrap(), "caller".parse().unwrap());
        let profile = deployment.agent(&name).unwrap().profile;
        let key = deployment.agent_key(&name).unwrap();
        Client::builder()
            .home(host.address.parse().unwrap())
            .trust(&deployment.tls_certificate().unwrap())
            .signing_key(deployment.signing_public_key().unwrap())
            .credentials(Credentials::signing(profile.id, profile.grant, &key))
            .build()
            .unwrap()
    }
}
