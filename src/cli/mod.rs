//! The commands. Exit status: 0 done, 1 failed, 2 wrong usage.

mod backup;
pub mod check_login;
mod client;
mod demo;
mod describe;
mod draw;
mod operate;
mod rehearse;
mod setup;
mod support;

use std::io::Write;
use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::Result;
use clap::{CommandFactory, Parser, Subcommand};

use crate::config::Secrets;
use crate::runtime::{self, Launch, Role};

/// A flash-sale gateway: refuses hopeless requests at the edge and turns the rest into orders.
#[derive(Parser)]
#[command(name = "dropgate", version)]
struct Cli {
    #[command(subcommand)]
    command: Command,
}

#[derive(clap::Args)]
pub struct ConfigFile {
    /// The configuration file
    #[arg(short, long, value_name = "FILE", default_value = "dropgate.yaml")]
    pub config: PathBuf,
}

#[derive(Subcommand)]
enum Command {
    /// Run a demo shop with open sales, on loopback
    Demo(demo::Args),
    /// Write a commented configuration with fresh secrets
    Init {
        #[arg(default_value = ".")]
        dir: PathBuf,
    },
    /// Run in the foreground; SIGHUP reloads, SIGUSR2 upgrades, SIGTERM drains
    Run {
        #[command(flatten)]
        file: ConfigFile,
        #[arg(long, value_enum, default_value = "all")]
        role: Role,
        /// An orchestrator replaces this process, so the fleet does not miss it after a clean stop
        #[arg(long)]
        ephemeral: bool,
    },
    /// Validate the configuration and change nothing
    Check {
        #[command(flatten)]
        file: ConfigFile,
        /// Read only the secrets of this role
        #[arg(long, value_enum, default_value = "all")]
        role: Role,
        /// Read no secret and no private key, as in CI. The file may also hold only the fleet's rules
        #[arg(long, conflicts_with = "role")]
        no_secrets: bool,
    },
    /// Say whether a token or a cookie would be accepted, and as whom
    CheckLogin(check_login::Args),
    /// Print a login token for trying things (shared-secret auth only)
    Jwt(setup::JwtArgs),
    /// Copy the SQLite ledger to a new file, also while it is in use
    Backup {
        #[command(flatten)]
        file: ConfigFile,
        to: PathBuf,
    },
    /// Put a backup in place of the ledger, with every process stopped
    Restore {
        #[command(flatten)]
        file: ConfigFile,
        /// Leave it out for PostgreSQL or MySQL, once their own tools have loaded the backup
        from: Option<PathBuf>,
    },
    #[command(flatten)]
    Operate(operate::Command),
    /// Play a crowd against your own deployment, on practice stock
    Rehearse(rehearse::Args),
    /// Check a draw, or supply its public value
    #[command(subcommand)]
    Draw(draw::Command),
    /// Print the JSON Schema of the configuration
    Schema,
    /// Print completions for a shell
    Completions { shell: clap_complete::Shell },
}

pub fn main() -> ExitCode {
    // More than one library brings a provider, so rustls will not choose by itself.
    let _ = rustls::crypto::aws_lc_rs::default_provider().install_default();
    match dispatch(Cli::parse().command) {
        Ok(()) => ExitCode::SUCCESS,
        // As in `dropgate orders launch | head`.
        Err(error)
            if error.downcast_ref::<std::io::Error>().is_some_and(|io| io.kind() == std::io::ErrorKind::BrokenPipe) =>
        {
            ExitCode::SUCCESS
        }
        Err(error) => {
            let _ = writeln!(std::io::stderr(), "dropgate: {error:#}");
            ExitCode::FAILURE
        }
    }
}

fn dispatch(command: Command) -> Result<()> {
    match command {
        Command::Demo(args) => demo::run(args),
        Command::Init { dir } => setup::init(&dir),
        Command::Run { file, role, ephemeral } => {
            runtime::run(&file.config, role, if ephemeral { Launch::Ephemeral } else { Launch::Lasting }, || ())
        }
        Command::Check { file, role, no_secrets } => {
            setup::check(&file.config, if no_secrets { Secrets::None } else { role.secrets() })
        }
        Command::CheckLogin(args) => block_on(check_login::run(args)),
        Command::Jwt(args) => setup::jwt(args),
        Command::Backup { file, to } => block_on(backup::back_up(&file.config, &to)),
        Command::Restore { file, from } => block_on(backup::restore(&file.config, from.as_deref())),
        Command::Operate(command) => block_on(operate::run(command)),
        Command::Rehearse(args) => block_on(rehearse::run(args)),
        Command::Draw(command) => block_on(draw::run(command)),
        Command::Schema => say(serde_json::to_string_pretty(&schemars::schema_for!(crate::config::file::File))?),
        Command::Completions { shell } => {
            let mut script = Vec::new();
            clap_complete::generate(shell, &mut Cli::command(), "dropgate", &mut script);
            Ok(std::io::stdout().write_all(&script)?)
        }
    }
}

fn block_on(work: impl Future<Output = Result<()>>) -> Result<()> {
    tokio::runtime::Builder::new_current_thread().enable_all().build()?.block_on(work)
}

/// Unlike `println!`, this does not panic when the reader has gone.
pub fn say(line: impl std::fmt::Display) -> Result<()> {
    Ok(writeln!(std::io::stdout(), "{line}")?)
}
