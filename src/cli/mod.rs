//! The command line. A command is a file with `Args` and `run`, a variant of [`Command`] and an arm of its `run`.

mod approve;
mod arguments;
mod bootstrap;
mod check;
mod command;
mod completions;
mod console;
mod context;
mod daemon;
mod delete;
mod diff;
mod errors;
mod exit;
mod flags;
mod globals;
mod health;
mod history;
mod import;
mod in_cluster;
mod input;
mod install;
mod install_renderers;
mod loader;
mod logging;
mod man;
mod migrate;
mod named;
mod once;
mod progress;
mod promote;
mod reconcile;
mod recorded;
#[cfg(test)]
mod reference;
mod render;
mod resume;
mod rollback;
mod schema;
mod selection;
mod server;
mod status;
mod subject;
mod suspend;
mod sync;
mod terminal;
mod ui;
mod uninstall;
mod view;
mod why;

use crate::model::Owner;
use command::{Cli, Command};
use context::Context;
use exit::{Exit, Failure};
use globals::{Format, Globals};
use std::time::Duration;

/// A pass nests deeply, and an unoptimised build comes near tokio's 2 MiB. Pages that are never used cost no memory.
const STACK_BYTES: usize = 8 << 20;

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
    let runtime = tokio::runtime::Builder::new_multi_thread()
        .worker_threads(workers)
        .thread_stack_size(STACK_BYTES)
        .enable_all()
        .build();
    let runtime = runtime.map_err(|error| errors::failed(format!("cannot start: {error}")))?;
    let context = Context::new(globals, command.server())?;
    let result = runtime.block_on(command.run(&context, arguments::definition));
    // A fetch that has outlived its deadline cannot be interrupted, and must not delay the exit.
    runtime.shutdown_timeout(Duration::from_millis(300));
    result
}
