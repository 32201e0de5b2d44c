//! What must hold of each parser, whatever its input. `tests/fuzz/run` looks for an input of which it does not.

// A broken promise is reported by a panic.
#![allow(clippy::unwrap_used)]

mod targets;

pub use targets::TARGETS;

/// One parser.
pub struct Target {
    /// That of its file.
    pub name: &'static str,
    /// Good inputs to start from.
    pub seeds: fn() -> Vec<Vec<u8>>,
    /// Panics at a broken promise, and otherwise returns whether the input was accepted.
    pub check: fn(&[u8]) -> bool,
}

#[test]
fn each_target_accepts_its_seeds_and_refuses_noise() {
    for Target { name, seeds, check } in &TARGETS {
        for seed in seeds() {
            assert!(check(&seed), "{name}: {}", String::from_utf8_lossy(&seed));
        }
        assert!(!check(b"\xff\0 {noise"), "{name}");
    }
}
