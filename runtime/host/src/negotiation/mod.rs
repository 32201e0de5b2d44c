//! Endpoints that nobody declared: finding a recipe for one, and holding it as a contract.

mod attempts;
pub(crate) mod contracts;
pub(crate) mod gate;
mod held;
mod proposals;
mod settings;
mod synthesis;
mod tools;

pub(crate) use attempts::Attempts;
pub(crate) use held::{Compiled, Held, presented, resolve};
pub(crate) use proposals::{defer, evaluate, resume_all};
pub(crate) use settings::{OnChange, RcnsSection, SynthesisSection};
pub(crate) use tools::Offers;
