//! OpenAPI 3 and Swagger 2.0 into endpoint declarations, and endpoints into OpenAPI 3.1.

mod export;
mod import;
mod naming;

pub use export::{export, export_for_gateway};
pub use import::{Converted, Import, Label, LeftOut, Options, ReadFile, import};
pub use naming::scope_domain;
