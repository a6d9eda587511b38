//! The Syncs that a command is for: one by its name, or many by their labels.

use super::errors::{failed, usage};
use super::fleet::{self, Listed};
use super::named::Named;
use super::recorded::Recorded;
use super::terminal::{print, print_json, safe};
use super::{Context, Exit, Failure, Format, logging};
use crate::engine::{self, operation::all};
use crate::model::error::first_few;
use crate::model::placement;
use crate::model::{Report, SyncError, SyncReport};
use crate::resolve::SyncResolver;
use std::path::PathBuf;

#[derive(clap::Args)]
pub struct Selection {
    /// Only the Syncs with this label or variable, on any cluster; may be repeated, and all must match
    #[arg(short = 'l', long = "selector", value_name = "KEY=VALUE", value_delimiter = ',', value_parser = label)]
    #[arg(conflicts_with = "name")]
    labels: Vec<(String, String)>,
    /// Find the Syncs through this config, on every cluster that it names
    #[arg(long, value_name = "PATH")]
    config: Option<PathBuf>,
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
    pub async fn one(&self, named: Named, context: &Context) -> Result<Recorded, Failure> {
        let Some(path) = &self.config else { return Ok(Recorded::open(named, context).await?) };
        let resolver = context.resolver();
        let (mut found, unread) = fleet::of_config(path, &resolver, context).await?;
        let is_exact = |it: &Listed| named.exact(&it.owner.namespace).as_ref() == Some(&it.owner);
        let has_exact = found.iter().any(is_exact);
        found.retain(|it| if has_exact { is_exact(it) } else { named.is_short_for(&it.owner) });
        if found.len() > 1 {
            found.retain(|it| context.given_namespace.as_ref().is_none_or(|given| *given == it.owner.namespace));
        }
        match (&found[..], unread.into_iter().next()) {
            ([listed], _) => Ok(Recorded::at(listed, &resolver).await?),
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

    /// The Syncs with these labels. With each error, one whose descendants could not be looked at.
    pub async fn many(
        &self,
        everywhere: bool,
        resolver: &SyncResolver,
        context: &Context,
    ) -> Result<(Vec<Listed>, Vec<(Listed, SyncError)>), Failure> {
        let (mut found, unread) = match &self.config {
            Some(path) => fleet::of_config(path, resolver, context).await?,
            None => {
                let (cluster, namespace) = context.connect().await?;
                (fleet::of_cluster(&cluster, if everywhere { "" } else { &namespace }, resolver).await?, Vec::new())
            }
        };
        let among = found.len();
        found.retain(|it| self.labels.iter().all(|(key, value)| it.placement.labels.get(key) == Some(value)));
        if found.is_empty() && unread.is_empty() {
            let labels = placement::listed(self.labels.iter().map(|(key, value)| (key, value)));
            let advice = "`espalier status NAME` shows the labels of one";
            return Err(
                failed(format!("none of {} has {labels}; {advice}", super::view::counted(among, "Sync"))).into()
            );
        }
        Ok((found, unread))
    }

    /// Does `act` to the named Sync or to each that is selected, and says what came of it. Returns each one's status.
    pub async fn act(
        &self,
        name: Option<Named>,
        context: &Context,
        act: impl AsyncFn(&Recorded) -> Done,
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
                    let sync = Recorded::at(&listed, resolver).await?;
                    sync.root().await.map(|_| sync)
                });
                let sync = sync.await?;
                let done = act(&sync).await?;
                let report = match context.output {
                    Format::Json => engine::status(&sync.cluster, &sync.owner, false).await?.0,
                    _ => SyncReport::new(&sync.owner),
                };
                Ok((done, report))
            };
            (done.await, listed)
        };
        let mut results = all(found, act_on).await;
        results.extend(unread.into_iter().map(|(listed, problem)| (Err(problem), listed)));
        results.sort_by(|a, b| a.1.owner.cmp(&b.1.owner));
        let (mut exits, mut syncs) = (Vec::new(), Vec::new());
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
