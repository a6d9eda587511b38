//! The shell that docs/tutorial.md is typed into.

use std::env;
use std::fs;
use std::io;
use std::os::unix::fs::symlink;
use std::path::PathBuf;
use std::process::Command;

use crate::binary::build_espalier;
use crate::plane::Plane;
use crate::tools;
use crate::world::World;

const EXAMPLE: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../examples/shop");

const GIT_CONFIG: &str = "[user]\nname = You\nemail = you@example.com\n[core]\npager = cat\n";

/// Bash leaves its background jobs running when it exits, and a daemon would then outlive its cluster.
const STARTUP: &str = r#"
PS1='(lab) \W $ '
trap 'kill $(jobs -p) 2>/dev/null; wait' EXIT
"#;

const WELCOME: &str = "\
This shell has a cluster and a home folder of its own, and `exit` removes both.
You are in a Git repository that holds a small shop. docs/tutorial.md goes on from here.";

#[derive(clap::Args)]
pub struct Options {
    /// Use this binary, and do not build one
    #[arg(long, env = "ESPALIER", value_name = "FILE", value_parser = |file: &str| fs::canonicalize(file))]
    espalier: Option<PathBuf>,
}

/// Starts a control plane, and gives the user a shell for it until they leave.
pub fn run(options: Options) -> io::Result<()> {
    let program = options.espalier.unwrap_or_else(|| build_espalier("dev"));
    println!("Starting a throwaway etcd, kube-apiserver and kube-controller-manager on loopback.");
    let world = World::on(Plane::start(), program);
    let mut shell = shell(&world)?;
    println!("{WELCOME}");
    let terminal = ["TERM", "TERMINFO", "COLORTERM", "NO_COLOR", "LANG", "LC_ALL"];
    shell.envs(terminal.into_iter().filter_map(|name| Some((name, env::var_os(name)?)))).status()?;
    println!("Removing the cluster and the folder.");
    Ok(())
}

/// An interactive Bash in the world's repository, which gets the example as its first commit.
///
/// It has none of the user's variables or startup files, since either may lead kubectl to a real cluster.
pub fn shell(world: &World) -> io::Result<Command> {
    world.repo.copy_in(EXAMPLE, ".").commit_as("Open the shop");
    world.write(".gitconfig", GIT_CONFIG);
    // Ubuntu greets a home folder that lacks this file with a lesson on sudo.
    world.write(".hushlogin", "");
    let programs = world.home.join("bin");
    fs::create_dir(&programs)?;
    symlink(&world.program, programs.join("espalier"))?;
    let path = [programs.into_os_string(), tools::search_path()].join(":".as_ref());
    let mut bash = world.command(tools::path("bash"));
    bash.args(["--rcfile", &world.write(".bashrc", STARTUP), "-i"]).env("PATH", path).current_dir(&world.repo.path);
    Ok(bash)
}
