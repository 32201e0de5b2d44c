//! `kill -9` under mixed load, and again while the host starts and recovers.

use std::{
    cell::Cell,
    process::Stdio,
    time::{Duration, Instant},
};

use rand::RngExt;

use super::{
    SMALL_EPOCHS, dice, report, short_or_long,
    workload::{self, Workload},
};
use crate::harness::*;

#[tokio::test]
async fn nothing_acknowledged_is_lost_and_nothing_happens_twice() {
    let (rounds, mut dice) = (short_or_long(8, 250), dice());
    let (mut stage, mut workload) =
        (Stage::on(workload::site(SMALL_EPOCHS)), Workload::new(&mut dice));
    let (mut start_time, mut early_kills) = (Duration::from_millis(100), 0);
    for _ in 0..rounds {
        let (clients, left) = (Workload::clients(&stage), Cell::new(u64::MAX));
        let (Stage { host, site }, deeds) = (stage, dice.random_range(1..200));
        let kill = async {
            until(async || left.get() <= u64::MAX - deeds).await;
            drop(host);
        };
        tokio::join!(workload.run(&clients, &left), kill);

        while dice.random_bool(0.5) {
            let mut serve = site.command(&["serve", "DIR", "--listen", "127.0.0.1:0"]);
            let mut host = serve.stdout(Stdio::null()).stderr(Stdio::null()).spawn().unwrap();
            // The moment is the fault: some come before it is ready, and some as it takes up its runs.
            tokio::time::sleep(start_time.mul_f64(dice.random_range(0.0..1.3))).await;
            host.kill().unwrap();
            assert_eq!(host.wait().unwrap().code(), None, "it would not start");
            early_kills += 1;
        }
        let began = Instant::now();
        stage = Stage::on(site);
        start_time = began.elapsed();
        workload.check(&stage).await;
    }
    let totals = workload.check_everything(&stage).await;
    assert!(!totals.ends_with(" 0 revocations"));
    report(format!("kills: {rounds} under load, {early_kills} while starting; {totals}"));
}
