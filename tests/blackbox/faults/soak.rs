//! Mixed load, new connections and bad clients, for eight minutes in the long form.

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
/// The index keeps a file open for each of its few runs.
const INDEX_FILES_MAX: usize = 12;

#[tokio::test]
async fn memory_and_files_level_off() {
    let (quarter, deeds) =
        short_or_long((Duration::from_secs(2), 100), (Duration::from_secs(120), 3000));
    let (stage, mut workload) = (Stage::on(workload::site("")), Workload::new(&mut dice()));
    let (process, mut medians) = (stage.host.process.id(), Vec::new());
    abuse::prepare(&stage).await;
    let files_at_rest = open_files(process);
    for _ in 0..QUARTERS {
        let (began, mut memory) = (Instant::now(), Vec::new());
        while began.elapsed() < quarter {
            let bad_clients = abuse::misbehave(&stage).await;
            workload.run(&Workload::clients(&stage), &Cell::new(deeds)).await;
            workload.check(&stage).await;
            drop(bad_clients);
            until(async || open_files(process) <= files_at_rest + INDEX_FILES_MAX).await;
            memory.push(kibibytes(process, "VmRSS").unwrap() / 1024);
        }
        memory.sort();
        medians.push(memory[memory.len() / 2]);
    }
    report(format!(
        "soak: MiB by quarter {medians:?}; {files_at_rest} files at first and {} at last; {} acknowledged requests",
        open_files(process),
        workload.acknowledged
    ));
    // Caches take longer to fill than the short form lasts.
    if short_or_long(false, true) {
        assert!(medians[3] <= medians[1] * 11 / 10, "{medians:?}");
    }
}
