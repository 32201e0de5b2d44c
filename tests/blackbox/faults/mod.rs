//! The fault campaigns of docs/reliability.md. `AGTP_FAULTS=long` runs them at full length, and
//! `AGTP_SEED` chooses other faults.

mod abuse;
mod auditor;
mod cluster;
mod conversation;
mod costly_inputs;
mod damage;
mod disk_errors;
mod kills;
mod power_loss;
mod run_kills;
mod soak;
mod traced_disk;
mod workload;

use std::{ffi::OsStr, io::Write, process::Command};

use rand::{SeedableRng, rngs::SmallRng};

pub(crate) use self::power_loss::cut_a_start;
use crate::harness::*;

/// So that faults also fall on the sealing of epochs and the merging of their index.
const SMALL_EPOCHS: &str = "[storage]\nepoch_entries = 128\n";

pub(crate) fn short_or_long<T>(short: T, long: T) -> T {
    if std::env::var("AGTP_FAULTS").is_ok_and(|length| length == "long") { long } else { short }
}

pub(crate) fn dice() -> SmallRng {
    SmallRng::seed_from_u64(std::env::var("AGTP_SEED").map_or(1, |seed| seed.parse().unwrap()))
}

/// In the long form, says what a campaign did. The test runner would hide what `println!` prints.
fn report(what: String) {
    short_or_long(None, Some(what))
        .inspect(|what| std::io::stderr().write_all(format!("{what}\n").as_bytes()).unwrap());
}

/// `serve`, run by another program.
fn serve_under(
    site: &Site,
    program: &str,
    flags: impl IntoIterator<Item = impl AsRef<OsStr>>,
) -> Command {
    let mut command = Command::new(program);
    command
        .args(flags)
        .arg(&site.program)
        .arg("serve")
        .arg(site.dir())
        .args(["--listen", "127.0.0.1:0"]);
    command
}

/// With -D the host is our child, so dropping it ends both.
fn serve_traced(site: &Site, flags: &[&str]) -> Command {
    serve_under(site, "strace", ["-D", "-f", "-qq", "--seccomp-bpf"].iter().chain(flags))
}
