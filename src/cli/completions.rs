//! `novasched completions`.

use std::process::ExitCode;

use clap::{Args, CommandFactory};
use clap_complete::Shell;

use super::client::print;
use super::{Cli, Ending};

#[derive(Args)]
#[command(after_help = "For example, in ~/.bashrc: source <(novasched completions bash)")]
pub struct Flags {
    /// The shell to write them for
    shell: Shell,
}

pub fn run(Flags { shell }: Flags) -> Ending {
    let mut script = Vec::new();
    clap_complete::generate(shell, &mut Cli::command(), "novasched", &mut script);
    print(String::from_utf8(script)?.trim_end())?;
    Ok(ExitCode::SUCCESS)
}
