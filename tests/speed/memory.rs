//! What idle connections, awake agents and a million sleeping ones cost.

use std::{
    fs, thread,
    time::{Duration, Instant},
};

use agtp_client::{Call, Client, Credentials};
use agtp_server::Deployment;
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};

use crate::{
    measure::*,
    support::{Running, Site, kibibytes},
};

const CONNECTIONS: usize = 10_000;
const WOKEN: usize = 9000;
/// A cap on awake agents that leaves room for those with a request in hand.
const FEW: usize = 200;
const FLEET: usize = 1_000_000;
/// For the allocator to give back what it will.
const REST: Duration = Duration::from_secs(2);

pub(crate) fn of_each() {
    println!("Per idle connection: {:.1} KiB", median((0..3).map(|_| per_connection())));
    let [awake, asleep] =
        [WOKEN + FEW, FEW].map(|cap| median((0..3).map(|_| per_woken_agent(cap))));
    println!("Per agent woken: {awake:.1} KiB if it stays awake, and {asleep:.1} KiB if not");
}

pub(crate) fn of_a_million() {
    let site = site();
    let (mut host, mut began) = (site.serve(), Instant::now());
    thread::scope(|threads| {
        threads.spawn(|| register(&site, "memory", FLEET / 2..FLEET));
        register(&site, "memory", 0..FLEET / 2);
    });
    println!(
        "Registering {FLEET} agents: {:.0} a second",
        FLEET as f64 / began.elapsed().as_secs_f64()
    );
    let with_a_thousand_awake = |host: &Running, when: &str| {
        let rate = load(&site, &WRITE_TO_MANY, &[])["requests_per_second"].as_f64().unwrap();
        let (now, peak) = (resident(host) / 1024.0, usage(host.process.id()).unwrap().1 / 1024);
        println!(
            "With 1,000 awake, {when}: {now:.0} MiB resident, {peak} MiB at the peak, {rate:.0} writes a second"
        );
    };
    with_a_thousand_awake(&host, "in the host that registered them");
    for start in ["first", "second"] {
        drop(host);
        began = Instant::now();
        host = site.serve();
        println!("Ready after the {start} kill -9: {:.1} s", began.elapsed().as_secs_f64());
        with_a_thousand_awake(&host, "after that");
    }

    let scattered = ["SET", "/agents/memory-9{n}9/notes/a", "-d", WRITE[3], "--spread", "3000"];
    for agents in ["asleep", "awake"] {
        let latency = load(&site, &scattered, &["-c", "1", "-n", "3000"])["latency_ms"].take();
        println!(
            "One write to an agent that is {agents}: p50 {} ms, p99 {} ms",
            latency["p50"], latency["p99"]
        );
    }
}

fn resident(host: &Running) -> f64 {
    thread::sleep(REST);
    kibibytes(host.process.id(), "VmRSS").unwrap() as f64
}

/// The log's buffers are filled first, so that they are not counted.
fn warm_host(site: &Site) -> Running {
    let host = site.serve();
    load(site, &ECHO, &["-n", "50000"]);
    host
}

/// Each has proven itself by certificate, and made a call.
fn per_connection() -> f64 {
    let most = getrlimit(Resource::Nofile).maximum;
    setrlimit(Resource::Nofile, Rlimit { current: most, maximum: most }).unwrap();
    let site = site();
    let (host, deployment, name) =
        (warm_host(&site), Deployment::open(site.dir()).unwrap(), "caller".parse().unwrap());
    let profile = deployment.agent(&name).unwrap().profile;
    let credentials =
        Credentials::certificate(profile.id, profile.grant, deployment.agent_key(&name).unwrap());
    let client = Client::builder()
        .home(host.address.parse().unwrap())
        .trust(&deployment.tls_certificate().unwrap());
    let (client, before) = (client.credentials(credentials).build().unwrap(), resident(&host));
    let call = Call::new(ECHO[0], format!("{}?text=hello", ECHO[1]).parse().unwrap());
    tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap().block_on(async {
        let mut open = Vec::new();
        for _ in 0..CONNECTIONS {
            let mut connection = client.connect(call.uri()).await.unwrap();
            assert_eq!(
                connection
                    .exchange(&call.to_request(client.credentials()).unwrap())
                    .await
                    .unwrap()
                    .status,
                200
            );
            open.push(connection);
        }
        let after = resident(&host);
        assert!(crate::support::open_files(host.process.id()) > CONNECTIONS);
        (after - before) / CONNECTIONS as f64
    })
}

/// With its row in the directory's cache, and the blocks that the store has read for it. Those stay
/// when the cap puts it to sleep again.
fn per_woken_agent(awake_max: usize) -> f64 {
    let site = site();
    let config = fs::read_to_string(site.path("agtp-server.toml")).unwrap();
    site.write("agtp-server.toml", format!("{config}[limits]\nawake_agents = {awake_max}\n"));
    let host = site.serve();
    register(&site, "echo", 0..WOKEN);
    drop(host);
    let (host, count) = (warm_host(&site), WOKEN.to_string());
    let before = resident(&host);
    load(
        &site,
        &["QUERY", "/agents/echo-{n}/echoes", "-d", ECHO[3]],
        &["--spread", &count, "-n", &count],
    );
    let after = resident(&host);
    let agents = site.run(&["agent", "list", "--dir", "DIR"]).json();
    let awake = agents.as_array().unwrap().iter().filter(|agent| agent["awake"] == true).count();
    assert_eq!(awake >= WOKEN, awake_max >= WOKEN, "{awake} are awake");
    assert!(awake <= awake_max, "{awake} are awake");
    (after - before) / WOKEN as f64
}
