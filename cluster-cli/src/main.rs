//! `cluster-cli`: creates, inspects and reshards Picket clusters.
//!
//! It keeps no state and decides nothing that matters: it plans a change, submits it to the sentinels and watches.
//! So it can be killed at any moment.

#[macro_use]
mod output;

mod access;
mod admin;
mod change;
mod inspect;
mod local;
mod lookup;
mod plan;
mod transfer;

use std::process::ExitCode;

use anyhow::Result;
use clap::{CommandFactory, Parser, Subcommand};

use crate::access::Access;
use crate::admin::Admin;

/// Creates, inspects and reshards Picket clusters.
///
/// Try `cluster-cli local up`, then `cluster-cli status`.
#[derive(Parser)]
#[command(version)]
struct Invocation {
    #[command(subcommand)]
    command: Command,
    #[command(flatten)]
    access: access::Options,
}

#[derive(Subcommand)]
enum Command {
    /// Run a whole cluster on this machine
    #[command(subcommand)]
    Local(local::Command),
    #[command(flatten)]
    Inspect(inspect::Command),
    #[command(flatten)]
    Change(change::Command),
    #[command(flatten)]
    Transfer(transfer::Command),
    /// Print a shell's completion script
    Completions { shell: clap_complete::Shell },
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> ExitCode {
    output::heed_no_color();
    match run(Invocation::parse()).await {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("cluster-cli: {}", output::printable(&format!("{error:#}")));
            ExitCode::FAILURE
        }
    }
}

async fn run(Invocation { command, access }: Invocation) -> Result<()> {
    let access = Access::new(access, local::default_sentinels)?;
    match command {
        Command::Local(command) => command.run(access).await,
        Command::Inspect(command) => command.run(&mut Admin::new(access)).await,
        Command::Change(command) => command.run(&mut Admin::new(access)).await,
        Command::Transfer(command) => command.run(&mut Admin::new(access)).await,
        Command::Completions { shell } => {
            let mut script = Vec::new();
            clap_complete::generate(shell, &mut Invocation::command(), "cluster-cli", &mut script);
            say!("{}", String::from_utf8(script)?.trim_end());
            Ok(())
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_command_line_is_consistent() {
        Invocation::command().debug_assert();
    }
}
