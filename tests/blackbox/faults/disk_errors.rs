//! A write or a sync fails. The host must stop, and have lost nothing that it acknowledged.

use std::{cell::Cell, fs};

use rand::RngExt;

use super::{
    SMALL_EPOCHS, dice, report, serve_traced, short_or_long,
    workload::{self, Workload},
};
use crate::harness::*;

/// Each with the files that it falls on, and how many calls a thread may make before it.
const FAULTS: [(&str, &[&str], u32); 8] = [
    ("fdatasync:error=EIO", &["live/journal-0", "live/journal-1"], 60),
    ("pwrite64:error=ENOSPC", &["live/journal-0", "live/journal-1"], 60),
    ("fdatasync:error=EIO", &["live/db"], 8),
    ("pwrite64:error=ENOSPC", &["live/db"], 5),
    ("sync_file_range:error=EIO", &["live/db"], 5),
    ("fdatasync:error=EIO", &["tree"], 3),
    ("fsync:error=EIO", &[], 20),
    ("rename:error=EIO", &[], 6),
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
    for (fault, files, most) in FAULTS.into_iter().cycle().take(rounds) {
        let Stage { host, site } = stage;
        drop(host);
        fs::remove_file(site.path("host.log")).unwrap();
        // It fails once, so a host that went on would find the disk in order.
        let injection = format!("inject={fault}:when={}", dice.random_range(1..=most));
        let traced = format!("trace={}", fault.split(':').next().unwrap());
        let files = Vec::from_iter(
            files
                .iter()
                .map(|file| format!("--trace-path={}", site.path("data").join(file).display())),
        );
        let flags = ["-o", "/dev/null", "-e", &traced, "-e", &injection]
            .into_iter()
            .chain(files.iter().map(String::as_str));
        let command = serve_traced(&site, &Vec::from_iter(flags));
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
