//! One file for each parser.

use agtp_model::SecretKey;

use crate::Target;

macro_rules! targets {
    ($($name:ident),*) => {
        /// Every target.
        pub static TARGETS: [Target; 8] = [$(Target { name: stringify!($name), seeds: $name::seeds, check: $name::check }),*];
    };
}

mod bodies;
mod exports;
mod frames;
mod recipes;
mod scopes;
mod tokens;
mod uris;
mod worker_frames;

targets!(bodies, exports, frames, recipes, scopes, tokens, uris, worker_frames);

fn texts(seeds: &[&str]) -> Vec<Vec<u8>> {
    seeds.iter().map(|seed| seed.as_bytes().to_vec()).collect()
}

/// The same in every run, so that a corpus stays good.
fn key() -> SecretKey {
    let seed = "A".repeat(42);
    SecretKey::from_pem(&format!(
        "-----BEGIN PRIVATE KEY-----\nMC4CAQAwBQYDK2VwBCIEIA{seed}\n-----END PRIVATE KEY-----\n"
    ))
    .unwrap()
}
