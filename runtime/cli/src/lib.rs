//! Write durable, supervised agents, test them, and serve them over the Agent Transfer Protocol.
//!
//! Declare an [`Endpoint`], bind it to an async function in a [`Kind`], try it on a [`TestHost`],
//! and add the kind to the [`Cli`]. docs/agents.md goes through it step by step.

mod commands;
mod connect;
mod output;
mod profile;
mod reaper;
mod stop;
mod telemetry;

use std::process::ExitCode;

pub use agtp_agent::{
    CallError, Caller, Context, Decision, DeclaredError, Endpoint, Fired, HandlerError, Kind,
    KindBuilder, Library, NOTIFICATIONS, NoError, OldState, Outcome, RunError, Schedule, State,
    StateError, Step, StepResult, declare_errors,
};
pub use agtp_client::Run;
pub use agtp_model::{
    AgentId, Authority, Cost, Deadline, Escalation, EscalationReason, Failure, Guarantee, Invalid,
    Notice, Notification, Priority, Question, RunStatus, ScopeSet, SideEffects, Timestamp, Topic,
    Urgency,
};
pub use agtp_server::{KillMoment, TestCaller, TestHost, TestHostBuilder};
pub use agtp_wire::signed::Record;
use clap::Parser;

use crate::{commands::Command, output::Output, stop::Stop};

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
#[derive(Debug, Default)]
#[must_use]
pub struct Cli {
    library: Library,
}

impl Cli {
    /// The command line with the stock kinds, `echo` and `memory`.
    pub fn new() -> Self {
        Self::default()
    }

    /// The command line with a library's kinds and functions.
    pub fn with(library: Library) -> Self {
        Self { library }
    }

    /// Adds a kind, in place of any other of that name.
    pub fn kind(self, kind: Kind) -> Self {
        Self::with(self.library.kind(kind))
    }

    /// Runs the command that the process was given. The status is 0 for success, 1 for a refusal
    /// or a failed check, and 2 for wrong usage or unreadable input.
    pub fn run(self) -> ExitCode {
        let Arguments { json, command } = Arguments::parse();
        let output = Output::new(json);
        if command.starts_processes() && reaper::inherits_orphans() {
            return reaper::run_above_the_host().unwrap_or_else(|cause| {
                let advice =
                    "start the container with an init process, as `docker run --init` does";
                Stop::Failed(format!("the host cannot run as PID 1 ({cause}); {advice}"))
                    .report(output)
            });
        }
        command
            .run(self.library, output)
            .map_or_else(|stop| stop.report(output), |()| ExitCode::SUCCESS)
    }
}

#[cfg(doctest)]
#[doc = include_str!("../../../docs/agents.md")]
#[doc = include_str!("../../../docs/runs.md")]
struct AuthorsGuide;
