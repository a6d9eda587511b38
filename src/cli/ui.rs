//! `ui`: the console on loopback, from the ledgers, as the kubeconfig's user.

use super::context::interruption;
use super::errors::{failed, usage};
use super::flags::{PolicyFlags, SourceFlags};
use super::loader::Loader;
use super::terminal::print;
use super::{Context, Exit, Failure, logging};
use crate::cluster::Target;
use crate::engine;
use crate::web::{self, Backend, Console, Ledgers, Login, OneTimeLink};
use std::net::SocketAddr;
use tokio::net::TcpListener;

/// Open the console here, from the ledgers, with your kubeconfig's rights
#[derive(clap::Args)]
#[command(after_help = "Examples:
  espalier ui
  espalier ui --config /etc/espalier
  espalier ui --name shop --dir . --path deploy/prod

Without a config or a source it shows the Syncs of -n, or else of all namespaces, and no diffs or manifests.")]
pub struct Args {
    /// The loopback address to listen on
    #[arg(long, value_name = "ADDRESS", default_value = "127.0.0.1:0", value_parser = loopback)]
    listen: SocketAddr,
    #[command(flatten)]
    source: SourceFlags,
    #[command(flatten)]
    policy: PolicyFlags,
}

fn loopback(text: &str) -> Result<SocketAddr, &'static str> {
    let address = text.replace("localhost:", "127.0.0.1:").parse::<SocketAddr>().ok();
    address.filter(|it| it.ip().is_loopback()).ok_or("give a loopback address and a port, such as 127.0.0.1:8080")
}

pub async fn run(args: Args, context: &Context) -> Result<Exit, Failure> {
    let stop = interruption()?;
    let resolver = context.resolver();
    let loader = Loader::new(context, args.source, args.policy, Default::default());
    let mut syncs = Vec::new();
    if !loader.is_blank() {
        let loaded = loader.load_some()?;
        resolver.set_configured(loaded.known_syncs);
        loader.share_config(&resolver);
        syncs = loaded.chosen;
    }
    let user = match resolver.cluster(&Target::Own).await {
        Ok(cluster) => engine::user_name(&cluster.failing_fast(), &resolver.agent()).await,
        // A config may name a context for each Sync.
        Err(_) if !syncs.is_empty() => resolver.agent().to_string(),
        Err(problem) => return Err(problem.into()),
    };
    let cannot = |error| usage(format!("cannot listen on {}: {error}; give --listen another address", args.listen));
    let listener = TcpListener::bind(args.listen).await.map_err(cannot)?;
    let address = listener.local_addr().map_err(|error| failed(error.to_string()))?;
    let link = OneTimeLink::new(user, resolver.agent())?;
    print(&format!("http://{address}{}\n", link.route()))?;
    logging::note("open that link in your browser; it works once, and the console runs until you interrupt it");
    let ledgers = Ledgers::new(resolver, context.given_namespace.clone(), syncs);
    let console = Console::new(Backend::Ledgers(ledgers), Login::Link(link), None, None);
    stop.run_until_cancelled(web::serve(listener, console)).await;
    Ok(Exit::Succeeded)
}
