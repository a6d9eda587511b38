//! `man`: manual pages, for packaging.

use super::errors::failed;
use super::{Exit, Failure};
use std::path::PathBuf;

/// Write a manual page for each command
#[derive(clap::Args)]
#[command(
    hide = true,
    after_help = "Example:
  espalier man target/man"
)]
pub struct Args {
    /// The folder to write them to, which is created if need be
    dir: PathBuf,
}

pub fn run(Args { dir }: &Args, definition: clap::Command) -> Result<Exit, Failure> {
    let written = std::fs::create_dir_all(dir).and_then(|()| clap_mangen::generate_to(definition, dir));
    written.map_err(|error| failed(format!("cannot write the manual pages to {}: {error}", dir.display())))?;
    Ok(Exit::Succeeded)
}
