//! The command line. A command is a file with `Args` and `run`, a variant of [`Command`] and an arm of its `run`.

mod approve;
mod arguments;
mod completions;
mod context;
mod daemon;
mod delete;
mod diff;
mod exit;
mod flags;
mod health;
mod history;
mod import;
mod in_cluster;
mod input;
mod install;
mod loader;
mod logging;
mod man;
mod once;
mod progress;
mod reconcile;
mod recorded;
#[cfg(test)]
mod reference;
mod render;
mod resume;
mod rollback;
mod schema;
mod status;
mod suspend;
mod sync;
mod terminal;
mod view;
mod why;

use context::{Context, Format, Globals};
use exit::{Exit, Failure};

use crate::model::Owner;
use std::time::Duration;

/// Keeps a Kubernetes cluster equal to a Git repository
#[derive(clap::Parser)]
#[command(name = "espalier", version, max_term_width = 120)]
#[command(after_help = "Examples:
  espalier diff --name shop --repo https://git.example/shop.git --path deploy/prod
  espalier sync --once --name shop --repo https://git.example/shop.git --path deploy/prod
  espalier status shop

Exit status: 0 succeeded, 1 failed, 2 bad usage or config, 3 deletions held, 4 skipped.")]
struct Cli {
    #[command(subcommand)]
    command: Command,
    #[command(flatten)]
    globals: Globals,
}

#[derive(clap::Subcommand)]
enum Command {
    Sync(Box<sync::Args>),
    Diff(Box<diff::Args>),
    Render(Box<render::Args>),
    Status(status::Args),
    History(history::Args),
    Why(why::Args),
    Approve(approve::Args),
    Reconcile(reconcile::Args),
    Suspend(suspend::Args),
    Resume(resume::Args),
    Rollback(rollback::Args),
    Delete(delete::Args),
    Health(health::Args),
    Import(import::Args),
    Install(install::Args),
    Schema(schema::Args),
    Completions(completions::Args),
    Man(man::Args),
}

impl Command {
    async fn run(self, context: &Context) -> Result<Exit, Failure> {
        if context.output == Format::Markdown && !matches!(self, Self::Diff(_)) {
            return Err(exit::usage("only `espalier diff` writes Markdown; use -o text or -o json").into());
        }
        match self {
            Self::Sync(args) => sync::run(*args, context).await,
            Self::Diff(args) => diff::run(*args, context).await,
            Self::Render(args) => render::run(*args, context).await,
            Self::Status(args) => status::run(args, context).await,
            Self::History(args) => history::run(args, context).await,
            Self::Why(args) => why::run(args, context).await,
            Self::Approve(args) => approve::run(args, context).await,
            Self::Reconcile(args) => reconcile::run(args, context).await,
            Self::Suspend(args) => suspend::run(args, context).await,
            Self::Resume(args) => resume::run(args, context).await,
            Self::Rollback(args) => rollback::run(args, context).await,
            Self::Delete(args) => delete::run(args, context).await,
            Self::Health(args) => health::run(&args, context),
            Self::Import(args) => import::run(args, context).await,
            Self::Install(args) => install::run(&args, context),
            Self::Schema(_) => schema::run(),
            Self::Completions(args) => completions::run(&args),
            Self::Man(args) => man::run(&args),
        }
    }

    fn is_daemon(&self) -> bool {
        matches!(self, Self::Sync(args) if !args.once)
    }

    /// For the commands that print a report even when they fail: the name of its Sync, if that is known.
    fn reports_on(&self) -> Option<&str> {
        match self {
            Self::Sync(args) if args.once => Some(args.source.name.as_deref().unwrap_or_default()),
            Self::Diff(args) => Some(args.source.name.as_deref().unwrap_or_default()),
            Self::Status(args) => Some(args.name.as_ref().map_or("", |named| &named.name)),
            Self::Delete(args) => Some(&args.name),
            _ => None,
        }
    }
}

pub fn main() -> Exit {
    let (Cli { command, globals }, ignored) = match arguments::parse() {
        Ok(parsed) => parsed,
        Err(exit) => return exit,
    };
    logging::start(&globals, command.is_daemon());
    ignored.iter().for_each(logging::warn);

    let owner = command.reports_on().map(|name| Owner::sync(globals.namespace.as_deref().unwrap_or_default(), name));
    let reported = owner.filter(|_| globals.output == Format::Json);
    run(command, globals).unwrap_or_else(|failure| failure.tell(reported.as_ref()))
}

fn run(command: Command, globals: Globals) -> Result<Exit, Failure> {
    // The work is mostly waiting, and what is not runs on the blocking pool.
    let workers = std::thread::available_parallelism().map_or(2, usize::from).clamp(2, 4);
    let runtime = tokio::runtime::Builder::new_multi_thread().worker_threads(workers).enable_all().build();
    let runtime = runtime.map_err(|error| exit::failed(format!("cannot start: {error}")))?;
    let context = Context::new(globals)?;
    let result = runtime.block_on(command.run(&context));
    // A fetch that has outlived its deadline cannot be interrupted, and must not keep the process.
    runtime.shutdown_timeout(Duration::from_millis(300));
    result
}
