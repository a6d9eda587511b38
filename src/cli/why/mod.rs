//! `why`: where an object came from, and who has touched it.

mod kinds;
mod trace;

use super::errors::usage;
use super::named::Named;
use super::terminal::{print, print_json, safe};
use super::view::{self, Facts};
use super::{Context, Exit, Failure, Format};
use crate::model::ledger::Role;
use crate::model::{ObjectId, SyncError};
use trace::{Claim, Trace};

/// Say which Sync, commit, file and line made an object, and who last edited it
#[derive(clap::Args)]
#[command(after_help = "Examples:
  espalier why deploy/web -n shop
  espalier why certificates.cert-manager.io/shop-tls -n shop -o json

Here -n is the object's namespace. A Pod or ReplicaSet is traced to the object that made it.")]
pub struct Args {
    /// The object, with its kind as kubectl takes it; KIND NAME and KIND/NAMESPACE/NAME work too
    #[arg(value_name = "KIND/NAME", required = true, num_args = 1..=2)]
    object: Vec<String>,
}

pub async fn run(args: Args, context: &Context) -> Result<Exit, Failure> {
    let typed = args.object.join("/");
    let (kind, namespace, name) = split(&typed)?;
    let (cluster, default_namespace) = context.connect().await?;
    let resource = kinds::resolve(&*cluster.discovery().await?, kind)?;
    let namespace = if resource.namespaced { namespace.unwrap_or(&default_namespace) } else { "" };
    let id = ObjectId::new(&resource.group, &resource.kind, namespace, name);
    let trace = trace::of(&cluster, &resource, id).await?;
    match context.output {
        Format::Json => print_json(&trace)?,
        _ => print(&describe(&trace, context).to_string())?,
    }
    Ok(Exit::Succeeded)
}

fn split(typed: &str) -> Result<(&str, Option<&str>, &str), SyncError> {
    let parts: Vec<_> = typed.split('/').collect();
    match *parts.as_slice() {
        [kind, name] if !parts.contains(&"") => Ok((kind, None, name)),
        [kind, namespace, name] if !parts.contains(&"") => Ok((kind, Some(namespace), name)),
        _ => Err(usage("name the object as KIND/NAME, such as deploy/web")),
    }
}

fn describe(trace: &Trace, context: &Context) -> Facts {
    let mut facts = Facts::default();
    let absence = if trace.exists { "" } else { ", which is not in the cluster" };
    facts.add("Object", safe(format_args!("{}{absence}", trace.object)));
    trace.made_by.iter().for_each(|parent| facts.add("Made by", safe(parent)));
    match (&trace.sync, &trace.unconfirmed_origin) {
        (Some(claim), _) => claimed(claim, &mut facts, context),
        (None, Some(doubt)) => facts.add("Sync", safe(doubt)),
        (None, None) => facts.add("Sync", "none; espalier does not manage it"),
    }
    trace.deployer.iter().for_each(|deployer| facts.add("Deployer", safe(deployer)));
    for (index, editor) in trace.editors.iter().enumerate() {
        let label = ["Last edit", "Earlier"].get(index).copied().unwrap_or_default();
        let when = editor.at.map(|at| format!(", {}", view::moment(at))).unwrap_or_default();
        facts.add(label, format_args!("by {}{when}", safe(&editor.manager)));
    }
    facts
}

fn claimed(claim: &Claim, facts: &mut Facts, context: &Context) {
    facts.add("Sync", safe(format_args!("{}/{}", claim.owner.namespace, Named::shown(&claim.owner))));
    claim.location.iter().for_each(|location| facts.add("Source", view::location(location)));
    claim.revision.iter().for_each(|revision| facts.add("Commit", view::revision(revision)));
    facts.add("File", safe(&claim.source));
    let remark = match (&claim.held, claim.role) {
        (Some(reason), _) => format!("it has left the source, and its deletion is held: {}", safe(reason)),
        (None, Role::Leaving) => "it has left the source, and is not pruned".into(),
        (None, Role::Hook) => "it is a hook".into(),
        (None, Role::Desired) => return,
    };
    facts.add("Note", remark);
    facts.next(&context.command_for("status", &claim.owner, &[]));
}
