//! `sync`: runs one pass or the daemon, and defines the flags that they share.

use super::errors::usage;
use super::flags::{PassFlags, PolicyFlags, RolloutFlags, SourceFlags};
use super::loader::Loader;
use super::{Context, Exit, Failure, daemon, once};
use crate::engine::Options;

/// Make the cluster equal to the source: once, or for as long as it runs
#[derive(clap::Args)]
#[command(after_help = "Examples:
  espalier sync --once --name shop --repo https://git.example/shop.git --path deploy/prod --wait
  espalier sync --once --name shop --dir . --keep-objects -o json
  espalier sync --config /etc/espalier --listen 127.0.0.1:8080")]
pub struct Args {
    /// Make one pass and exit: 0 succeeded, 1 failed, 2 bad usage or config, 3 deletions held, 4 skipped or waiting
    #[arg(long, env = "ESPALIER_ONCE")]
    pub once: bool,
    #[command(flatten)]
    pub source: SourceFlags,
    #[command(flatten)]
    policy: PolicyFlags,
    #[command(flatten)]
    rollout: RolloutFlags,
    #[command(flatten)]
    pass: PassFlags,
    /// Write even outside the Sync's windows
    #[arg(long, help_heading = "This pass")]
    ignore_windows: bool,
    #[command(flatten)]
    daemon: daemon::Args,
}

pub async fn run(args: Args, context: &Context) -> Result<Exit, Failure> {
    let loader = Loader::new(context, args.source, args.policy, args.rollout);
    if args.once {
        let options = Options { ignore_windows: args.ignore_windows, ..args.pass.options() };
        return once::run(&loader, options, args.daemon.console.console_url, context).await;
    }
    if args.pass != PassFlags::default() || args.ignore_windows {
        let flags = "--full, --allow-prune, --allow-older and --ignore-windows hold for one pass, so they need --once";
        return Err(usage(format!("{flags}; `espalier approve` releases what a daemon holds")).into());
    }
    daemon::run(args.daemon, loader, context).await
}
