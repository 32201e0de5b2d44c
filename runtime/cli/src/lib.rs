//! The `agtp-host` command line, as a library, so that a program can add its own kinds of agent.
//!
//! ```no_run
//! # fn shop() -> Result<agtp_host::Kind, agtp_host::Invalid> { agtp_host::Kind::named::<()>("shop").build() }
//! fn main() -> Result<std::process::ExitCode, agtp_host::Invalid> {
//!     Ok(agtp_host::Cli::new().kind(shop()?).run())
//! }
//! ```

mod commands;
mod connect;
mod output;
mod stop;

use std::{process::ExitCode, sync::Arc};

pub use agtp_agent::{
    Context, DeclaredError, Endpoint, HandlerError, Kind, KindBuilder, NoError, Outcome, State,
    StateError, declare_errors,
};
pub use agtp_model::{AgentId, Authority, Invalid};
use clap::Parser;

use crate::{commands::Command, output::Output};

/// Hosts AI agents over the Agent Transfer Protocol, with a signed receipt for every response.
#[derive(Parser)]
#[command(name = "agtp-host", version)]
struct Arguments {
    /// Print JSON in place of text
    #[arg(long, global = true)]
    json: bool,
    #[command(subcommand)]
    command: Command,
}

/// The whole command line: `init`, `serve`, `call` and the rest.
#[derive(Debug)]
#[must_use]
pub struct Cli {
    kinds: Vec<Arc<Kind>>,
}

impl Cli {
    /// The command line with the stock kinds, `echo` and `memory`.
    pub fn new() -> Self {
        Self { kinds: agtp_agent::stock::kinds().into_iter().map(Arc::new).collect() }
    }

    /// Adds a kind, in place of any other of that name.
    pub fn kind(mut self, kind: Kind) -> Self {
        self.kinds.retain(|other| other.name() != kind.name());
        self.kinds.push(Arc::new(kind));
        self
    }

    /// Runs the command that the process was given. The status is 0 for success, 1 for a refusal
    /// or a failed check, and 2 for wrong usage or unreadable input.
    pub fn run(self) -> ExitCode {
        let Arguments { json, command } = Arguments::parse();
        let output = Output::new(json);
        command
            .run(self.kinds, output)
            .map_or_else(|stop| stop.report(output), |()| ExitCode::SUCCESS)
    }
}

impl Default for Cli {
    fn default() -> Self {
        Self::new()
    }
}
