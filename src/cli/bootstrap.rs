//! `bootstrap`: installs the agent, and gives it a repository.

use super::errors::{failed, usage};
use super::flags::{PolicyFlags, SourceFlags};
use super::install::{self, DEFAULT_IMAGE, DEFAULT_NAMESPACE};
use super::terminal::{print, print_json, safe};
use super::view::steps::teller;
use super::{Context, Exit, Failure, Format, logging};
use crate::api::sync::SyncSpec;
use crate::model::units::DurationSpec;
use crate::model::{ObjectId, Outcome, Owner, SyncError};
use crate::ops::setup::bootstrap::{Bootstrap, check_class};
use crate::ops::setup::root::Request;
use crate::source::Sources;
use crate::source::enrolment::Repository;
use serde_json::json;
use std::time::Duration;

const DEFAULT_NAME: &str = "root";
const DEFAULT_TIMEOUT: Duration = Duration::from_mins(5);

/// Install the agent, store its keys, create the root Sync and wait until it is ready; safe to run again
#[derive(clap::Args)]
#[command(after_help = "Examples:
  espalier bootstrap --repo git@git.example:ops/fleet.git --path clusters/prod --image registry.example/espalier:0.1.0
  ESPALIER_GIT_TOKEN=$TOKEN espalier bootstrap --repo https://git.example/ops/fleet.git --path clusters/prod --expand
  espalier bootstrap --repo https://git.example/ops/fleet.git --path clusters/prod --export

The namespace is espalier, unless -n names another. Folders of keys are stored as Secrets. For an SSH address with no
credentials, a deploy key is made and printed. Without --expand, deleting the root leaves its objects running.")]
#[command(mut_arg("config", |it| it.hide(true)), mut_arg("dir", |it| it.hide(true)))]
#[command(mut_arg("name", |it| it.help("The name of the root Sync [default: root]")))]
#[command(mut_arg("timeout", |it| it.help("How long to wait for the root Sync [default: 5m]")))]
#[command(mut_arg("keep_objects", |it| it.help("Leave the objects when the root is deleted [default: unless --expand]")))]
#[command(mut_arg("prune", |it| it.help("Delete objects that leave the source [default: true]")))]
#[command(mut_arg("class", |it| it.help("The class of the root Sync [default: the installed agent's]")))]
pub struct Args {
    /// The agent's image [default: the installed agent's, or else as for install]
    #[arg(long, env = "ESPALIER_IMAGE", value_parser = clap::builder::NonEmptyStringValueParser::new())]
    image: Option<String>,
    /// Print what a first run would apply, apart from Secrets; needs no cluster
    #[arg(long)]
    export: bool,
    /// How often the agent looks for a new revision [default: 30s]
    #[arg(long, env = "ESPALIER_INTERVAL", value_name = "DURATION")]
    interval: Option<DurationSpec>,
    #[command(flatten)]
    source: SourceFlags,
    #[command(flatten)]
    policy: PolicyFlags,
}

pub async fn run(args: Args, context: &Context) -> Result<Exit, Failure> {
    let url = args.source.repo.as_deref().filter(|_| args.source.dir.is_none() && args.source.config.is_none());
    let url = url.ok_or_else(|| usage("pass --repo URL, on every run; the agent cannot read a --dir or a --config"))?;
    let namespace = context.given_namespace.as_deref().unwrap_or(DEFAULT_NAMESPACE);
    let id = ObjectId::new("espalier.dev", "Sync", namespace, args.source.name.as_deref().unwrap_or(DEFAULT_NAME));
    let request = Request { id, repository: Repository::of(url)?, declare: &|spec| declare(&args, spec) };
    let manifests = |image: Option<&str>| install::for_syncs(namespace, image, false);
    if args.export {
        let root = request.first()?;
        check_class(&root.sync.spec.class, None, &[])?;
        install::print_all(&[manifests(args.image.as_deref())?, vec![root.manifest()]].concat(), context.output)?;
        for secret in &root.secrets {
            logging::warn(format_args!("{} is left out, since it holds keys; create it yourself", secret.id));
        }
        return Ok(Exit::Succeeded);
    }

    let cluster = context.connect().await?.0;
    let sources = Sources::new(context.fetching.clone());
    let bootstrap = Bootstrap::prepare(cluster, &request, args.image.as_deref(), &manifests, &sources).await?;
    if bootstrap.installs_an_agent() && args.image.is_none() && !DEFAULT_IMAGE.contains('/') {
        logging::warn(format_args!("no registry has the image {DEFAULT_IMAGE}; unless your nodes do, pass --image"));
    }
    let mut steps = Vec::new();
    let work = async {
        bootstrap.apply(&mut teller(context.output, &mut steps)).await?;
        introduce(&bootstrap, &request.repository, context.output)?;
        let max_wait = args.source.timeout.map_or(DEFAULT_TIMEOUT, |timeout| timeout.0);
        bootstrap.wait(max_wait, |awaited| logging::note(format_args!("waiting for {awaited}"))).await
    };
    let ended = work.await;
    if context.output == Format::Json {
        let (outcome, message) = ended.clone().unwrap_or_else(|problem| (Outcome::Failed, problem.to_string()));
        let key = bootstrap.deploy_key();
        print_json(&json!({"outcome": outcome, "message": message, "objects": steps, "deployKey": key}))?;
    }
    let (outcome, message) = ended?;
    let status = context.command_for("status", &Owner::sync(namespace, &request.id.name), &[]);
    match outcome {
        Outcome::Succeeded => logging::note(format_args!("{} is ready; `{status}` shows its objects", request.id)),
        Outcome::Failed => return Err(failed(format!("{} is not ready: {message}", request.id)).into()),
        _ => logging::warn(format_args!("{} is not ready: {message}; `{status}` says more", request.id)),
    }
    Ok(outcome.into())
}

fn declare(Args { source, policy, interval, .. }: &Args, spec: &mut SyncSpec) {
    // Here `--timeout` bounds the wait, and not the Sync's passes.
    let timeout = spec.timeout;
    source.amend(spec);
    source.apply_to(spec);
    policy.apply_to(spec);
    spec.timeout = timeout;
    spec.class = policy.class.clone().unwrap_or(std::mem::take(&mut spec.class));
    if interval.is_some() {
        (spec.interval, spec.schedule) = (*interval, None);
    }
}

/// Tells what the agent and the Git server have to know of each other.
fn introduce(bootstrap: &Bootstrap, repository: &Repository, format: Format) -> Result<(), SyncError> {
    if let Some(fingerprint) = bootstrap.unverified_host_key() {
        logging::warn(format_args!(
            "{} is not in your known_hosts, so the agent trusts the key that it has shown; check that this is {fingerprint}",
            repository.site
        ));
    }
    let Some(key) = bootstrap.deploy_key() else { return Ok(()) };
    logging::note("the repository must have this as a deploy key, which needs only the right to read:");
    match format {
        Format::Json => logging::note(key),
        _ => print(&(safe(key) + "\n"))?,
    }
    Ok(())
}
