//! `sync` without `--once`: starts the daemon's parts, and stops them in order.

use super::console::ConsoleFlags;
use super::context::interruption;
use super::errors::{failed, usage};
use super::in_cluster::InClusterFlags;
use super::loader::{Loaded, Loader};
use super::{Context, Exit, Failure};
use crate::controllers::serve_cluster;
use crate::daemon::{Config, Configured, Manager, Mode, heap, systemd};
use crate::model::SyncError;
use crate::model::units::DurationSpec;
use crate::resolve::SyncResolver;
use crate::web::{self, Backend, Console, Replicas};
use futures::future::{OptionFuture, join};
use std::net::SocketAddr;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;
use tokio::net::TcpListener;
use tokio::signal::unix::{SignalKind, signal};
use tokio::task::JoinSet;
use tracing::{info, warn};

/// Kubernetes kills a Pod 30 s after SIGTERM.
const STOP_TIME: Duration = Duration::from_secs(25);
const POD_NAMESPACE: &str = "/var/run/secrets/kubernetes.io/serviceaccount/namespace";

#[derive(clap::Args)]
#[group(skip)]
#[command(next_help_heading = "The daemon")]
pub struct Args {
    /// Serve the console, its API, /healthz, /readyz and /metrics here, such as 127.0.0.1:8080
    #[arg(long, env = "ESPALIER_LISTEN", value_name = "ADDRESS", value_parser = address, conflicts_with = "once")]
    listen: Option<String>,
    /// Accept push webhooks here, at POST /hooks/git, and nothing else
    #[arg(long, env = "ESPALIER_WEBHOOK_LISTEN", value_name = "ADDRESS", value_parser = address, conflicts_with = "once")]
    #[arg(requires = "webhook_secret_file")]
    webhook_listen: Option<String>,
    /// A file with the secret that pushes are signed with
    #[arg(long, env = "ESPALIER_WEBHOOK_SECRET_FILE", value_name = "FILE", requires = "webhook_listen")]
    webhook_secret_file: Option<PathBuf>,
    /// How often to check every object with a dry run, in case a watch has missed something [default: 1h]
    #[arg(long, env = "ESPALIER_FULL_INTERVAL", value_name = "DURATION", value_parser = full_interval, conflicts_with = "once")]
    full_interval: Option<Duration>,
    #[command(flatten)]
    in_cluster: InClusterFlags,
    #[command(flatten)]
    pub console: ConsoleFlags,
}

pub async fn run(args: Args, loader: Loader, context: &Context) -> Result<Exit, Failure> {
    // Install signal handlers first, since either signal would otherwise kill a process that is still starting.
    let stop = interruption()?;
    let hangups = signal(SignalKind::hangup()).map_err(|error| failed(format!("cannot listen for SIGHUP: {error}")))?;

    let served = args.in_cluster.clone().served(loader.class(), context).await?;
    let has_config = served.is_none() || !loader.is_blank();
    let first = if has_config { configured(&loader)? } else { Configured::default() };
    if has_config && first.served.is_empty() {
        warn!("the config has no Sync of this agent's class yet");
    }
    let own_namespace = pod_namespace().or_else(|| Some(served.as_ref()?.namespace.clone()));
    let resolver = SyncResolver::new(context.access.clone(), context.fetching.clone(), own_namespace.clone());
    loader.share_config(&resolver);
    let url = &args.console.console_url;
    let login = args.console.login(args.listen.is_some(), &resolver, own_namespace)?;
    let mode = Mode::Daemon { full_interval: args.full_interval.unwrap_or(Duration::from_hours(1)) };
    let manager = Manager::new(resolver.clone(), mode, url.clone());
    let store = manager.status_store();
    let replicas = served.as_ref().map(|served| Replicas::new(store.clone(), resolver, served.namespace.clone()));
    let console = Console::new(Backend::Agent(store.clone()), login, url.clone(), replicas);
    let (mut services, listening) = listen(&args, &manager, console).await?;
    services.spawn(systemd::keep_alive(manager.clone()));
    services.spawn(heap::keep_trimmed());

    let config = Config::start(manager.clone(), first);
    let source = loader.config().map(PathBuf::from).map(|path| (path, Arc::new(move || configured(&loader)) as _));
    let starting = OptionFuture::from(
        served.map(|served| async { serve_cluster(&manager, served, reachable(listening).await).await }),
    );
    let controllers = OptionFuture::from(stop.run_until_cancelled(starting).await.flatten().transpose()?);
    manager.status_store().set_ready(true);
    systemd::ready();
    stop.run_until_cancelled(config.follow(source, hangups)).await;

    systemd::stopping();
    manager.status_store().set_ready(false);
    if tokio::time::timeout(STOP_TIME, join(manager.shut_down(), controllers)).await.is_err() {
        warn!("a write did not finish in {} s; the next pass will find out whether it landed", STOP_TIME.as_secs());
    }
    Ok(Exit::Succeeded)
}

fn configured(loader: &Loader) -> Result<Configured, Vec<SyncError>> {
    let Loaded { mut chosen, known_syncs } = loader.load()?;
    chosen.retain(|sync| sync.spec.class == loader.class());
    Ok(Configured { served: chosen, known_syncs })
}

/// Starts the HTTP listeners, which run until the result is dropped. Also returns the console's address.
async fn listen(
    args: &Args,
    manager: &Manager,
    console: Console,
) -> Result<(JoinSet<()>, Option<SocketAddr>), SyncError> {
    let mut services = JoinSet::new();
    let mut listening = None;
    if let Some(address) = &args.listen {
        let listener = bind("--listen", address).await?;
        listening = listener.local_addr().ok();
        services.spawn(web::serve(listener, console));
    }
    if let (Some(address), Some(secret)) = (&args.webhook_listen, &args.webhook_secret_file) {
        let listener = bind("--webhook-listen", address).await?;
        let manager = manager.clone();
        services.spawn(web::serve_hooks(listener, secret.clone(), move |keys| manager.pushed(&keys))?);
    }
    Ok((services, listening))
}

/// Where other replicas reach a listener. One on every interface is reached at the Pod's address, which the kubelet
/// gives the Pod's name in /etc/hosts.
async fn reachable(listening: Option<SocketAddr>) -> Option<SocketAddr> {
    let Some(everywhere) = listening.filter(|address| address.ip().is_unspecified()) else { return listening };
    let host = rustix::system::uname().nodename().to_string_lossy().into_owned();
    tokio::net::lookup_host((host, everywhere.port())).await.ok()?.find(|it| it.is_ipv4() || everywhere.is_ipv6())
}

async fn bind(flag: &str, address: &str) -> Result<TcpListener, SyncError> {
    let cannot = |error| failed(format!("cannot listen on {address}: {error}; give {flag} another address"));
    let listener = TcpListener::bind(address).await.map_err(cannot)?;
    info!("listening on {} for {flag}", listener.local_addr().map_err(cannot)?);
    Ok(listener)
}

/// `:8080` means every interface, as it does to Kubernetes' own programs.
fn address(text: &str) -> Result<String, SyncError> {
    match text.rsplit_once(':').filter(|(_, port)| port.parse::<u16>().is_ok()) {
        Some(("", port)) => Ok(format!("0.0.0.0:{port}")),
        Some(_) => Ok(text.into()),
        None => Err(usage("give a host and a port, such as 127.0.0.1:8080")),
    }
}

fn full_interval(text: &str) -> Result<Duration, SyncError> {
    let DurationSpec(interval) = DurationSpec::try_from(text.to_owned()).map_err(|error| usage(error.to_string()))?;
    let is_sane = (Duration::from_secs(1)..=Duration::from_hours(24 * 365)).contains(&interval);
    is_sane.then_some(interval).ok_or_else(|| usage("give a duration from a second to a year"))
}

/// The namespace that this process runs in, which no Sync may delete.
fn pod_namespace() -> Option<String> {
    std::fs::read_to_string(POD_NAMESPACE).ok().map(|name| name.trim().to_owned())
}
