//! The Syncs that a command is for: one by its name, or many by their labels.

use super::errors::{failed, usage};
use super::flags::SourceFlags;
use super::loader::Loader;
use super::named::Named;
use super::recorded::Recorded;
use super::server::{Server, ServerFlag};
use super::subject::Subject;
use super::terminal::{print, print_json, safe};
use super::{Context, Exit, Failure, Format, logging};
use crate::engine::operation::all;
use crate::model::error::first_few;
use crate::model::report::Summary;
use crate::model::{Owner, Placement, Report, SyncError, SyncReport, placement};
use crate::ops::fleet::{self, Listed};
use crate::resolve::SyncResolver;
use std::path::{Path, PathBuf};

#[derive(clap::Args)]
pub struct Selection {
    /// Only the Syncs with this label or variable, on any cluster; may be repeated, and all must match
    #[arg(short = 'l', long = "selector", value_name = "KEY=VALUE", value_delimiter = ',', value_parser = label)]
    #[arg(conflicts_with = "name")]
    labels: Vec<(String, String)>,
    /// Find the Syncs through this config, on every cluster that it names
    #[arg(long, value_name = "PATH", conflicts_with = "server")]
    config: Option<PathBuf>,
    #[command(flatten)]
    pub server: ServerFlag,
}

/// The Syncs that were found. With each error, one whose descendants could not be looked at.
type Found = (Vec<Listed>, Vec<(Listed, SyncError)>);

async fn of_config(path: &Path, resolver: &SyncResolver, context: &Context) -> Result<Found, Vec<SyncError>> {
    let loader = Loader::new(context, SourceFlags::of_config(path), Default::default(), Default::default());
    Ok(fleet::of_config(&loader.load_some()?.chosen, resolver).await)
}

/// What a command has done to one Sync.
pub type Done = Result<(String, Exit), SyncError>;

fn label(text: &str) -> Result<(String, String), String> {
    let pair =
        text.split_once('=').filter(|(key, value)| !key.is_empty() && !key.ends_with('!') && !value.starts_with('='));
    pair.map(|(key, value)| (key.trim().into(), value.trim().into()))
        .ok_or("write it as KEY=VALUE, such as env=prod".into())
}

impl Selection {
    pub fn is_given(&self) -> bool {
        !self.labels.is_empty() || self.config.is_some()
    }

    /// The Sync of this name.
    pub async fn one(&self, named: Named, context: &Context) -> Result<Subject, Failure> {
        let Some(path) = &self.config else { return Ok(Subject::open(named, context).await?) };
        let resolver = context.resolver();
        let (mut found, unread) = of_config(path, &resolver, context).await?;
        let is_exact = |it: &Listed| named.exact(&it.owner.namespace).as_ref() == Some(&it.owner);
        let has_exact = found.iter().any(is_exact);
        found.retain(|it| if has_exact { is_exact(it) } else { named.is_short_for(&it.owner) });
        if found.len() > 1 {
            found.retain(|it| context.given_namespace.as_ref().is_none_or(|given| *given == it.owner.namespace));
        }
        match (&found[..], unread.into_iter().next()) {
            ([listed], _) => Ok(Subject::Recorded(Recorded::at(listed, &resolver).await?)),
            ([], Some((_, problem))) => Err(problem.into()),
            ([], None) => {
                Err(failed(format!("neither the config nor its trees have a Sync called {}", named.name)).into())
            }
            _ => {
                let names = first_few(found.iter().map(|it| &it.owner), 10);
                Err(usage(format!("{} may be any of {names}; give more of its name, or -n", named.name)).into())
            }
        }
    }

    /// The Syncs with these labels.
    pub async fn many(&self, everywhere: bool, resolver: &SyncResolver, context: &Context) -> Result<Found, Failure> {
        let (mut found, unread) = match (&self.config, &context.server) {
            (Some(path), _) => of_config(path, resolver, context).await?,
            (None, Some(server)) => {
                let listed = |it: Summary| Listed { placement: it.placement, ..Listed::here(it.owner) };
                return Ok((
                    self.served(server, everywhere, context).await?.into_iter().map(listed).collect(),
                    Vec::new(),
                ));
            }
            (None, None) => {
                let (cluster, namespace) = context.connect().await?;
                (fleet::of_cluster(&cluster, if everywhere { "" } else { &namespace }, resolver).await?, Vec::new())
            }
        };
        let among = found.len();
        found.retain(|it| self.matches(&it.placement));
        if found.is_empty() && unread.is_empty() { Err(self.no_match(among).into()) } else { Ok((found, unread)) }
    }

    /// As `many`, among those that a console shows: the Syncs of the namespace, and their children.
    pub async fn served(
        &self,
        server: &Server,
        everywhere: bool,
        context: &Context,
    ) -> Result<Vec<Summary>, SyncError> {
        let mut found = server.summaries().await?;
        let namespace = context.namespace().await;
        let has_parent_here =
            |it: &Summary| it.parent.as_deref().and_then(Owner::of_written).is_some_and(|it| it.namespace == namespace);
        found.retain(|it| everywhere || it.owner.namespace == namespace || has_parent_here(it));
        let among = found.len();
        found.retain(|it| self.matches(&it.placement));
        if found.is_empty() && self.is_given() { Err(self.no_match(among)) } else { Ok(found) }
    }

    fn matches(&self, placement: &Placement) -> bool {
        self.labels.iter().all(|(key, value)| placement.labels.get(key) == Some(value))
    }

    fn no_match(&self, among: usize) -> SyncError {
        let labels = placement::listed(self.labels.iter().map(|(key, value)| (key, value)));
        let advice = "`espalier status NAME` shows the labels of one";
        failed(format!("none of {} has {labels}; {advice}", super::view::counted(among, "Sync")))
    }

    /// Does `act` to the named Sync or to each that is selected, and says what came of it. Returns each one's status.
    pub async fn act(
        &self,
        name: Option<Named>,
        context: &Context,
        act: impl AsyncFn(&Subject) -> Done,
    ) -> Result<Vec<Exit>, Failure> {
        if let Some(named) = name {
            let sync = self.one(named, context).await?;
            let (sentence, exit) = act(&sync).await?;
            sync.confirm(&sentence, context).await?;
            return Ok(vec![exit]);
        }
        let resolver = &context.resolver();
        let (found, unread) = self.many(false, resolver, context).await?;
        let act_on = async |listed: Listed| {
            let done = async {
                let sync = fleet::in_time(async {
                    if let Some(server) = &context.server {
                        return Ok(Subject::Served(server.clone(), listed.owner.clone()));
                    }
                    let sync = Subject::Recorded(Recorded::at(&listed, resolver).await?);
                    sync.root().await.map(|_| sync)
                });
                let sync = sync.await?;
                let done = act(&sync).await?;
                let report = match context.output {
                    Format::Json => sync.status().await?.report,
                    _ => SyncReport::new(sync.owner()),
                };
                Ok((done, report))
            };
            (done.await, listed)
        };
        let mut results = all(found, act_on).await;
        results.extend(unread.into_iter().map(|(listed, problem)| (Err(problem), listed)));
        results.sort_by(|a, b| a.1.owner.cmp(&b.1.owner));
        let mut exits = Vec::new();
        let mut syncs = Vec::new();
        for (result, listed) in results {
            let name = &listed.owner.name;
            match result {
                Ok(((sentence, exit), report)) => {
                    let line = format!("{name}: {sentence}");
                    if context.output == Format::Json {
                        logging::note(line)
                    } else {
                        print(&(safe(line) + "\n"))?
                    }
                    exits.push(exit);
                    syncs.push(report);
                }
                Err(problem) => {
                    logging::error(format_args!("{name}: {problem}"));
                    exits.push(Exit::Failed);
                    syncs.push(listed.failed(problem));
                }
            }
        }
        if context.output == Format::Json {
            print_json(&Report { syncs })?;
        }
        Ok(exits)
    }
}
