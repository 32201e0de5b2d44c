//! One file per command.

mod admin;
mod agent;
mod audit;
mod backup;
mod bench;
mod call;
mod catalog;
mod cert;
mod check;
mod cluster;
mod compact;
mod console;
mod contract;
mod demo;
mod dev;
mod escalation;
mod explain;
mod init;
mod key;
#[cfg(feature = "mcp")]
mod mcp;
mod new;
mod openapi;
mod peer;
mod reference;
mod run;
mod serve;
mod state;
mod tenants;
mod test_host;
mod token;
mod worker;

use agtp_agent::Library;
use clap::{CommandFactory, Subcommand};

use crate::{output::Output, stop::Stop};

#[derive(Subcommand)]
pub(crate) enum Command {
    /// Take a guided tour on a temporary deployment
    Demo(demo::Demo),
    /// Write a project with one agent and its test
    New(new::New),
    /// Serve a project while you work on it: make what is missing, and reload on save
    Dev(dev::Dev),
    /// Make a deployment: keys, a commented configuration and the agent `operator`
    Init(init::Init),
    /// Report every fault of a deployment, with its file, line and remedy
    Check(check::Check),
    /// Run a deployment's host
    Serve(serve::Serve),
    /// Make, list, show, change, suspend and erase agents
    #[command(subcommand)]
    Agent(agent::Agent),
    /// Make, list, change, suspend and remove tenants
    #[command(subcommand)]
    Tenant(tenants::Tenant),
    /// Add, list and withdraw the administrators of the host or of a tenant
    #[command(subcommand)]
    Admin(admin::Admin),
    /// Check a tenant's new code on the host, and switch to it
    Deploy(tenants::Deploy),
    /// Switch a tenant to an earlier version of its code
    Rollback(tenants::Rollback),
    /// List the versions of a tenant's code
    Versions(tenants::Versions),
    /// Set, list and remove a tenant's secrets
    #[command(subcommand)]
    Secret(tenants::Secret),
    /// Print a tenant's log
    Logs(tenants::Logs),
    /// Show what a tenant uses, or every tenant
    Usage(tenants::Usage),
    /// Send one request, and verify its receipt
    Call(call::CallCommand),
    /// List, show, follow, cancel, signal and resume runs
    #[command(subcommand)]
    Run(run::RunCommand),
    /// Print an agent's state as JSON, as an operator
    #[command(subcommand)]
    State(state::State),
    /// Serve a project for a test fixture, which gives orders on standard input
    #[command(hide = true)]
    TestHost(test_host::TestHost),
    /// Offer what an agent may call as MCP tools, on standard input and output
    #[cfg(feature = "mcp")]
    Mcp(mcp::Mcp),
    /// List, approve and reject what agents have escalated
    #[command(subcommand)]
    Escalation(escalation::Escalation),
    /// Issue and check Agent Certificates
    #[command(subcommand)]
    Cert(cert::Cert),
    /// Make delegation tokens, Governance Tokens and the HTTP gateway's tokens
    #[command(subcommand)]
    Token(token::Token),
    /// Publish a negotiated contract, withdraw it, or turn it into files
    #[command(subcommand)]
    Contract(contract::Contract),
    /// Export, verify, follow and archive a host's log
    #[command(subcommand)]
    Audit(audit::Audit),
    /// Run on several machines, with PostgreSQL
    #[command(subcommand)]
    Cluster(cluster::Cluster),
    /// Run a tenant's handlers on this machine for a host, or manage the keys for that
    Worker(worker::Worker),
    /// Introduce another organization's host
    #[command(subcommand)]
    Peer(peer::Peer),
    /// Print a link that opens a running host's web console
    Console(console::Console),
    /// Write a deployment, as of one moment, to one file
    Backup(backup::Backup),
    /// Verify a backup, and make a deployment of it
    Restore(backup::Restore),
    /// Give disk back, and leave nothing readable that was removed or erased
    Compact(compact::Compact),
    /// Rotate the host's signing key or its registrar's
    #[command(subcommand)]
    Key(key::Key),
    /// Turn an OpenAPI document into endpoint files, or a deployment into one
    #[command(subcommand)]
    Openapi(openapi::Openapi),
    /// List the verbs, or compare method catalogs
    #[command(subcommand)]
    Catalog(catalog::Catalog),
    /// Put load on a URI, and report throughput and latency
    Bench(bench::Bench),
    /// Print the cause and the remedy of a failure's reason
    Explain(explain::Explain),
    /// Write the pages of the reference that are made from the code
    #[command(hide = true)]
    Reference(reference::Reference),
    /// Print a shell's completions for this command
    Completions {
        /// The shell. In bash, try `source <(agtp-host completions bash)`
        shell: clap_complete::Shell,
    },
}

impl Command {
    /// Whether it keeps child processes, which may leave orphans.
    pub(crate) fn starts_processes(&self) -> bool {
        match self {
            Self::Worker(worker) => worker.starts_processes(),
            other => matches!(other, Self::Serve(_) | Self::Dev(_)),
        }
    }

    pub(crate) fn run(self, library: Library, output: Output) -> Result<(), Stop> {
        match self {
            Self::New(new) => new.run(output),
            Self::Dev(dev) => dev.run(&library, output),
            Self::State(state) => block_on(state.run(output)),
            Self::TestHost(host) => host.run(&library),
            Self::Init(init) => init.run(output),
            Self::Check(check) => block_on(check.run(&library, output)),
            Self::Openapi(openapi) => openapi.run(&library, output),
            Self::Catalog(catalog) => catalog.run(output),
            Self::Serve(serve) => serve.run(library, output),
            Self::Demo(demo) => block_on(demo.run(&library, output)),
            Self::Agent(agent) => block_on(agent.run(&library, output)),
            Self::Tenant(tenant) => block_on(tenant.run(output)),
            Self::Admin(admin) => block_on(admin.run(output)),
            Self::Deploy(deploy) => block_on(deploy.run(output)),
            Self::Rollback(rollback) => block_on(rollback.run(output)),
            Self::Versions(versions) => block_on(versions.run(output)),
            Self::Secret(secret) => block_on(secret.run(output)),
            Self::Logs(logs) => block_on(logs.run(output)),
            Self::Usage(usage) => block_on(usage.run(output)),
            Self::Call(call) => block_on(call.run(output)),
            Self::Run(run) => block_on(run.run(output)),
            Self::Escalation(escalation) => block_on(escalation.run(output)),
            Self::Contract(contract) => block_on(contract.run(output)),
            #[cfg(feature = "mcp")]
            Self::Mcp(mcp) => mcp.run(library),
            Self::Token(token) => token.run(output),
            Self::Cert(cert) => block_on(cert.run(&library, output)),
            Self::Backup(backup) => block_on(backup.run(output)),
            Self::Compact(compact) => block_on(compact.run(output)),
            Self::Restore(restore) => restore.run(output),
            Self::Completions { shell } => {
                let mut script = Vec::new();
                clap_complete::generate(
                    shell,
                    &mut crate::Arguments::command(),
                    "agtp-host",
                    &mut script,
                );
                // A reader that has gone is no fault of the command.
                let _ = std::io::Write::write_all(&mut std::io::stdout(), &script);
                Ok(())
            }
            Self::Audit(audit) => block_on(audit.run(output)),
            Self::Cluster(cluster) => cluster.run(output),
            Self::Worker(worker) => block_on(worker.run(output)),
            Self::Explain(explain) => explain.run(output),
            Self::Reference(reference) => reference.run(),
            Self::Peer(peer) => block_on(peer.run(output)),
            Self::Console(console) => block_on(console.run(output)),
            Self::Key(key) => block_on(key.run(output)),
            Self::Bench(bench) => block_on(bench.run(output)),
        }
    }
}

fn block_on<T>(command: impl Future<Output = Result<T, Stop>>) -> Result<T, Stop> {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    tokio::task::LocalSet::new().block_on(&runtime, command)
}
