//! A write or a sync fails. The host must stop, and have lost nothing that it acknowledged.

use std::{cell::Cell, fs};

use rand::RngExt;

use super::{
    SMALL_EPOCHS, dice, report, serve_traced, short_or_long,
    workload::{self, Workload},
};
use crate::harness::*;

/// Each with the most calls that a thread may make before it.
const FAULTS: [(&str, u32); 5] = [
    ("fdatasync:error=EIO", 60),
    ("pwrite64:error=ENOSPC", 60),
    ("pwrite64:error=EIO", 60),
    ("fsync:error=EIO", 20),
    ("rename:error=EIO", 6),
];
/// By then each kind of call has been made often enough.
const DEEDS_MAX: u64 = 20_000;

#[tokio::test]
async fn a_failed_write_or_sync_stops_the_host_and_loses_nothing() {
    if !has("strace", "-V") {
        return;
    }
    let (rounds, mut dice) = (short_or_long(FAULTS.len(), 100), dice());
    let (mut stage, mut workload) =
        (Stage::on(workload::site(SMALL_EPOCHS)), Workload::new(&mut dice));
    for (fault, most) in FAULTS.into_iter().cycle().take(rounds) {
        let Stage { host, site } = stage;
        drop(host);
        fs::remove_file(site.path("host.log")).unwrap();
        // It fails once, so a host that went on would find the disk in order.
        let injection = format!("inject={fault}:when={}", dice.random_range(1..=most));
        let command = serve_traced(
            &site,
            &[
                "-o",
                "/dev/null",
                "-e",
                &format!("trace={}", fault.split(':').next().unwrap()),
                "-e",
                &injection,
            ],
        );
        let site = match site.try_to_start(command) {
            Some(host) => {
                let mut stage = Stage { host, site };
                workload.run(&Workload::clients(&stage), &Cell::new(DEEDS_MAX)).await;
                until(async || stage.host.process.try_wait().unwrap().is_some()).await;
                assert_eq!(stage.host.process.wait().unwrap().code(), Some(1), "{injection}");
                stage.site
            }
            None => site,
        };
        assert!(site.log().contains("error: "), "{injection}: {}", site.log());
        stage = Stage::on(site);
        workload.check(&stage).await;
    }
    report(format!("disk errors: {rounds}; {}", workload.check_everything(&stage).await));
}
