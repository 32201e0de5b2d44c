//! Mixed load, new connections and bad clients, for twenty minutes in the long form.

use std::{
    cell::Cell,
    time::{Duration, Instant},
};

use super::{
    abuse, dice, report, short_or_long,
    workload::{self, Workload},
};
use crate::{
    harness::*,
    support::{kibibytes, open_files},
};

const QUARTERS: usize = 4;

#[tokio::test]
async fn memory_and_files_level_off() {
    let (quarter, deeds) =
        short_or_long((Duration::from_secs(2), 100), (Duration::from_secs(300), 3000));
    let (stage, mut workload) = (Stage::on(workload::site("")), Workload::new(&mut dice()));
    let (process, mut medians) = (stage.host.process.id(), Vec::new());
    abuse::prepare(&stage).await;
    let files_at_rest = open_files(process);
    for _ in 0..QUARTERS {
        let (began, mut memory, mut files) = (Instant::now(), Vec::new(), Vec::new());
        while began.elapsed() < quarter {
            let bad_clients = abuse::misbehave(&stage).await;
            workload.run(&Workload::clients(&stage), &Cell::new(deeds)).await;
            workload.check(&stage).await;
            drop(bad_clients);
            memory.push(kibibytes(process, "VmRSS").unwrap() as usize / 1024);
            files.push(open_files(process));
        }
        medians.push([memory, files].map(|mut readings| {
            readings.sort();
            readings[readings.len() / 2]
        }));
    }
    report(format!(
        "soak: [MiB, files] by quarter {medians:?}; {} acknowledged requests",
        workload.acknowledged
    ));
    // The index has a file for each of its few runs.
    until(async || open_files(process) <= files_at_rest + 12).await;
    // Caches take longer to fill than the short form lasts.
    if short_or_long(false, true) {
        assert!(
            (0..2).all(|kind| medians[3][kind] <= medians[1][kind] * 11 / 10 + 4),
            "{medians:?}"
        );
    }
}
