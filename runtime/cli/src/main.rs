//! The `agtp-host` command, with the stock kinds of agent.

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

fn main() -> std::process::ExitCode {
    agtp_host::Cli::new().run()
}
