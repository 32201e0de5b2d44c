//! From a name to the addresses of its AGTP host: DNS, `/.well-known/agtp`, and registries of agents.
//!
//! A name may come from a caller. With a [`Guard`], every address is checked after DNS has answered, and
//! only those addresses are dialled. So neither a record nor a redirect leads into a private network.

mod dns;
mod guard;
mod pattern;
mod resolver;

pub use dns::Dns;
pub use guard::Guard;
pub use ipnet::IpNet;
pub use pattern::DomainPattern;
pub use resolver::Resolver;
