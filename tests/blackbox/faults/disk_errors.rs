//! A write or a sync fails. The host must stop, and have lost nothing that it acknowledged.

use std::{cell::Cell, collections::BTreeSet, fs, path::PathBuf};

use rand::RngExt;

use super::{
    SMALL_EPOCHS, dice, report, serve_traced, short_or_long,
    workload::{self, Workload},
};
use crate::harness::*;

/// Each with the files that it falls on, and how many calls a thread may make before it.
const FAULTS: [(&str, &[&str], u32); 14] = [
    ("fdatasync:error=EIO", &["state/journal-0", "state/journal-1"], 60),
    ("pwrite64:error=ENOSPC", &["state/journal-0", "state/journal-1"], 60),
    ("pwrite64:error=EIO", &["state/reached"], 60),
    ("fdatasync:error=EIO", &["state/{n}.changes"], 2),
    ("pwrite64:error=ENOSPC", &["state/{n}.changes"], 20),
    ("fdatasync:error=EIO", &["state/{n}.table"], 1),
    ("pwrite64:error=ENOSPC", &["state/{n}.table"], 20),
    ("fsync:error=EIO", &["state/manifest.partial"], 3),
    ("fdatasync:error=EIO", &["tree"], 3),
    ("pwrite64:error=ENOSPC", &["tree"], 3),
    ("write:error=ENOSPC", &["epochs/{n}.partial"], 3),
    ("write:error=ENOSPC", &["index/{n}-{n+1}.partial"], 3),
    ("fsync:error=EIO", &[], 20),
    ("rename:error=EIO", &[], 6),
];
/// By then each kind of call has been made often enough.
const DEEDS_MAX: u64 = 20_000;

/// A name with `{n}` stands for the next few files of its folder.
fn paths(site: &Site, name: &str) -> BTreeSet<PathBuf> {
    let folder = if name.starts_with("state/") { "data/state" } else { "data/epochs" };
    let number = |path: PathBuf| path.file_stem()?.to_str()?.parse::<usize>().ok();
    let files = fs::read_dir(site.path(folder)).unwrap();
    let next = files.filter_map(|file| number(file.unwrap().path())).max().unwrap_or(0);
    let numbered = |n: usize| {
        name.replace("{n}", &format!("{n:010}")).replace("{n+1}", &format!("{:010}", n + 1))
    };
    (next..next + 20).map(|n| site.path("data").join(numbered(n))).collect()
}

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
                .flat_map(|file| paths(&site, file))
                .map(|path| format!("--trace-path={}", path.display())),
        );
        let flags = ["-o", "/dev/null", "-e", &traced, "-e", &injection]
            .into_iter()
            .chain(files.iter().map(String::as_str));
        let command = serve_traced(&site, &Vec::from_iter(flags));
        let (site, status) = match site.try_to_start(command) {
            Ok(host) => {
                let mut stage = Stage { host, site };
                workload.run(&Workload::clients(&stage), &Cell::new(DEEDS_MAX)).await;
                until(async || stage.host.process.try_wait().unwrap().is_some()).await;
                (stage.site, stage.host.process.wait().unwrap())
            }
            Err(status) => (site, status),
        };
        assert_eq!(status.code(), Some(1), "{injection}");
        assert!(site.log().contains("error: "), "{injection}: {}", site.log());
        stage = Stage::on(site);
        workload.check(&stage).await;
    }
    report(format!("disk errors: {rounds}; {}", workload.check_everything(&stage).await));
}
