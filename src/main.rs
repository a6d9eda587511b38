//! espalier keeps a Kubernetes cluster equal to a Git repository.

mod api;
mod cli;
mod cluster;
mod compat;
mod controllers;
mod daemon;
mod engine;
mod health;
mod model;
mod network;
mod notify;
mod ops;
mod plan;
mod render;
mod resolve;
mod source;
mod web;

fn main() -> std::process::ExitCode {
    // These are process-wide, so they come before any thread. The last fails only if it was done before.
    daemon::heap::tune();
    network::name_service::pin();
    source::initialize();
    let _ = network::tls::provider().install_default();
    cli::main().into()
}
