//! OpenAPI 3.0 and 3.1 into endpoint declarations, and endpoints into OpenAPI 3.1.

mod export;
mod import;
mod input;
mod naming;
mod schemas;

pub use export::{export, export_for_gateway};
pub use import::{Converted, Import, LeftOut, Options, import};
pub use naming::scope_domain;
