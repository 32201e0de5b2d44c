//! The loads of `kills` and `run_kills` on three nodes, while the leader, a follower, the database or a
//! remote worker fails.

use std::{
    cell::Cell,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
    time::Duration,
};

use futures_util::future::join_all;
use rand::{RngExt, SeedableRng, rngs::SmallRng};
use rustix::process::Signal;
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::{TcpListener, TcpStream},
};

use super::{
    SMALL_EPOCHS,
    conversation::{Caller, REMOTE_AGENT},
    dice, report,
    run_kills::{self, AGENTS, CALLERS},
    short_or_long,
    workload::{self, Workload},
};
use crate::{
    cluster::{LONG_LEASE, Nodes, postgres, set_database, signal},
    harness::*,
    support::{RemoteWorker, Team, children},
};

#[derive(Clone, Copy, Debug)]
enum Fault {
    KillLeader,
    FreezeLeader,
    CutCommit,
    RestartDatabase,
    WipeFollower,
    LoseWorker,
}

const FAULTS: [Fault; 5] = [
    Fault::KillLeader,
    Fault::FreezeLeader,
    Fault::CutCommit,
    Fault::RestartDatabase,
    Fault::WipeFollower,
];
/// Of each load, with one seed.
const LONG_ROUNDS: usize = 63;

struct Campaign {
    /// Each is attached by way of the node at its place.
    workers: Vec<RemoteWorker>,
    nodes: Nodes,
    /// While set, the next commit reaches the database, and its answer does not come back.
    cuts_a_commit: Arc<AtomicBool>,
}

impl Campaign {
    fn new(site: Site) -> Option<Self> {
        let database = postgres()?;
        let cuts_a_commit = Arc::default();
        let port = start_relay(database.port, Arc::clone(&cuts_a_commit));
        set_database(&site, &database.url_at(port), LONG_LEASE);
        Some(Self { workers: Vec::new(), nodes: Nodes::on(database, site, 3), cuts_a_commit })
    }

    /// Makes a tenant whose handlers run on two remote workers.
    fn add_tenant(&mut self) {
        let site = &self.nodes.all[0].site;
        let team = Team::of_new_tenant(site, "far", &["--scope", "*:*"]);
        run_kills::write_scribe(|file, text| team.write(file, text));
        team.run(&["deploy"]).json();
        team.run(&["agent", "new", REMOTE_AGENT, "--kind", "scribe"]).json();
        RemoteWorker::add_key(site, "far", "fleet");
        self.workers = vec![self.start_worker(0), self.start_worker(1)];
    }

    fn start_worker(&self, place: usize) -> RemoteWorker {
        let profile = self.nodes.all[0].site.path("fleet.profile");
        RemoteWorker::start(&self.nodes.all[place].host.address, &profile, &[])
    }

    /// Kills one that has a process, and starts another.
    async fn lose_worker(&mut self) {
        let mut found = None;
        until(async || {
            found = self.workers.iter().position(|it| !children(it.process.id()).is_empty());
            found.is_some()
        })
        .await;
        self.workers[found.unwrap()] = self.start_worker(found.unwrap());
    }

    async fn inject(&mut self, fault: Fault) {
        let nodes = &mut self.nodes;
        let (leader, term) = (nodes.leader().await, nodes.term());
        match fault {
            Fault::KillLeader => nodes.restart(leader, async |_| {}).await,
            Fault::FreezeLeader => signal(&nodes.all[leader], Signal::STOP),
            Fault::CutCommit => {
                self.cuts_a_commit.store(true, Relaxed);
                return until(async || !self.cuts_a_commit.load(Relaxed)).await;
            }
            Fault::LoseWorker => return self.lose_worker().await,
            Fault::RestartDatabase => return nodes.database.start(&[]),
            Fault::WipeFollower => {
                let wipe = async |site: &Site| std::fs::remove_dir_all(site.path("data")).unwrap();
                return nodes.restart((leader + 1) % 3, wipe).await;
            }
        }
        // As if its time were up, though a frozen leader will believe that it is not.
        let expire =
            format!("UPDATE agtp_host.cluster SET lease_until = '-infinity' WHERE term = {term}");
        until(async || nodes.database.ask(&expire).is_empty() && nodes.term() > term).await;
        signal(&nodes.all[leader], Signal::CONT);
    }

    /// Any node, once the cluster answers through it.
    async fn any_node(&self, dice: &mut SmallRng) -> &Stage {
        let node = &self.nodes.all[dice.random_range(0..3)];
        let question = call("DESCRIBE", "/", serde_json::Value::Null);
        until(async || node.client("anonymous").send(&question).await.is_ok()).await;
        node
    }
}

/// Passes connections on to the database, on a thread that ends with the process.
fn start_relay(to: u16, cuts_a_commit: Arc<AtomicBool>) -> u16 {
    let listener = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    let port = listener.local_addr().unwrap().port();
    listener.set_nonblocking(true).unwrap();
    let accept = async move {
        let listener = TcpListener::from_std(listener).unwrap();
        while let Ok((node, _)) = listener.accept().await {
            tokio::spawn(relay(node, to, Arc::clone(&cuts_a_commit)));
        }
    };
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
    std::thread::spawn(move || runtime.block_on(accept));
    port
}

async fn relay(mut node: TcpStream, to: u16, cuts: Arc<AtomicBool>) -> std::io::Result<()> {
    let mut database = TcpStream::connect(("127.0.0.1", to)).await?;
    node.set_nodelay(true).and(database.set_nodelay(true))?;
    let (mut from_node, mut to_node) = node.split();
    let (mut from_database, mut to_database) = database.split();
    let answers = async {
        let mut buffer = vec![0; 64 * 1024];
        loop {
            let length = from_database.read(&mut buffer).await?;
            let answer = &buffer[..length];
            // Only a commit's answer has both a row of one integer and this tag.
            let is_a_commit = answer.starts_with(b"2\0\0\0\x04D\0\0\0\x0e")
                && answer.windows(10).any(|it| it == b"INSERT 0 1");
            if answer.is_empty() || (is_a_commit && cuts.swap(false, Relaxed)) {
                return Ok(());
            }
            to_node.write_all(answer).await?;
        }
    };
    tokio::select! {
        copied = tokio::io::copy(&mut from_node, &mut to_database) => copied.map(drop),
        ended = answers => ended,
    }
}

#[tokio::test]
async fn nothing_acknowledged_is_lost_and_nothing_happens_twice() {
    let Some(mut campaign) = Campaign::new(workload::site(SMALL_EPOCHS)) else { return };
    let (rounds, mut dice) = (short_or_long(FAULTS.len(), LONG_ROUNDS), dice());
    let mut workload = Workload::new(&mut dice);
    for fault in FAULTS.into_iter().cycle().take(rounds) {
        let clients = Workload::clients(campaign.any_node(&mut dice).await);
        let (left, deeds) = (Cell::new(u64::MAX), dice.random_range(1..100));
        let inject = async {
            until(async || left.get() <= u64::MAX - deeds).await;
            campaign.inject(fault).await;
            left.set(0);
        };
        tokio::join!(workload.run(&clients, &left), inject);
        workload.check(campaign.any_node(&mut dice).await).await;
    }
    let totals = workload.check_everything(campaign.any_node(&mut dice).await).await;
    report(format!("cluster: {rounds} faults, {} terms; {totals}", campaign.nodes.term()));
}

#[tokio::test]
async fn no_stored_step_runs_twice_and_every_run_ends() {
    if !has("python3", "-V") {
        return;
    }
    let site = run_kills::site();
    let own = AGENTS.map(|(name, _)| name);
    site.write(
        "agents/bank.host.toml",
        format!("kind = 'bank'\ncallers = {:?}", [&own[..], &["far"]].concat()),
    );
    let Some(mut campaign) = Campaign::new(site) else { return };
    campaign.add_tenant();
    let faults = [&FAULTS[..], &[Fault::LoseWorker]].concat();
    let (rounds, mut dice) = (short_or_long(faults.len(), LONG_ROUNDS), dice());
    let model = StandIn::start(Duration::from_millis(5));
    let agents = own.into_iter().cycle().take(CALLERS).chain([REMOTE_AGENT; 3]);
    let new_caller = |(number, agent)| Caller::new(number, agent, SmallRng::from_rng(&mut dice));
    let mut callers = Vec::from_iter(agents.enumerate().map(new_caller));
    for fault in faults.into_iter().cycle().take(rounds) {
        let client = campaign.any_node(&mut dice).await.client("operator+cert");
        let is_over = Cell::new(false);
        let converse = join_all(callers.iter_mut().map(async |caller| {
            while caller.finish(&client, &model).await.is_some() && !is_over.get() {
                caller.begin();
            }
        }));
        let count = model.count() + dice.random_range(1..60);
        let inject = async {
            until(async || model.count() >= count).await;
            campaign.inject(fault).await;
            is_over.set(true);
        };
        tokio::join!(converse, inject);

        let node = campaign.any_node(&mut dice).await;
        let client = node.client("operator+cert");
        soon(join_all(callers.iter_mut().map(|caller| caller.finish(&client, &model)))).await;
        run_kills::check_totals(node, &callers).await;
    }
    let runs: u64 = callers.iter().map(|caller| caller.tally.runs).sum();
    let verified = campaign.any_node(&mut dice).await.verify(&["--whole"]);
    assert!(verified["verdict"] == "intact" && verified["runs"] == runs, "{verified}");
    report(format!("cluster runs: {rounds} faults, {} terms; {runs} runs", campaign.nodes.term()));
}
