//! `completions`: a script for a shell.

use super::{Exit, Failure, terminal};

/// Print the completions for a shell
#[derive(clap::Args)]
#[command(after_help = "Examples:
  source <(espalier completions bash)
  espalier completions fish > ~/.config/fish/completions/espalier.fish")]
pub struct Args {
    /// The shell
    shell: clap_complete::Shell,
}

pub fn run(args: &Args, mut definition: clap::Command) -> Result<Exit, Failure> {
    // The generator panics if it cannot write, so it is not given standard output.
    let mut script = Vec::new();
    clap_complete::generate(args.shell, &mut definition, "espalier", &mut script);
    terminal::print(&String::from_utf8_lossy(&script))?;
    Ok(Exit::Succeeded)
}
