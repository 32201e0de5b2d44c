//! Fuzzes the target that `FUZZ_TARGET` names, after putting its seeds in `FUZZ_CORPUS`.

#![no_main]

use std::{env, fs, sync::LazyLock};

use agtp_fuzz::{TARGETS, Target};

static CHOSEN: LazyLock<&Target> = LazyLock::new(|| {
    let name = env::var("FUZZ_TARGET").expect("FUZZ_TARGET is set");
    TARGETS.iter().find(|target| target.name == name).expect("FUZZ_TARGET names a target")
});

fn sow() {
    let corpus = env::var("FUZZ_CORPUS").expect("FUZZ_CORPUS is set");
    for (number, seed) in (CHOSEN.seeds)().iter().enumerate() {
        fs::write(format!("{corpus}/seed-{number}"), seed).expect("the corpus can be written");
    }
}

libfuzzer_sys::fuzz_target!(init: sow(), |input: &[u8]| {
    (CHOSEN.check)(input);
});
