//! Finds the release that a chart is at: the stored one, a new one, or one that is in the cluster already.

use super::stored;
use super::template::Renderer;
use crate::model::chart::{ChartHistory, ChartRecord, ChartRelease, Inputs, Operation, Output, Purpose, RenderedChart};
use crate::model::id::split_api_version;
use crate::model::{ChartPart, Manifest, Problem};
use crate::plan::chart::adoption::{self, HelmRelease};
use crate::plan::chart::generated::{self, Twice};
use crate::plan::chart::id_as_written;
use crate::plan::chart::releases::{self, Course};
use crate::render::options::Target;
use serde_json::Value;
use std::sync::Arc;

pub struct Releaser<'a> {
    pub renderer: &'a Renderer<'a>,
    pub history: &'a ChartHistory,
    pub inputs: Inputs,
    /// The Sync's, merged.
    pub values: &'a Value,
    /// The chart's name, if the Sync has others that a Helm release could be of.
    pub one_of_several: Option<&'a str>,
}

/// A render, with the same manifests of a second one.
struct Trial {
    manifests: Vec<Manifest>,
    pairs: Vec<Twice>,
}

impl Releaser<'_> {
    /// The chart without its folder and name.
    pub fn release(&self, record: Option<&ChartRecord>) -> Result<RenderedChart, Problem> {
        let Some(target) = self.renderer.job.options.target() else {
            return self.fresh(self.numbered(Operation::Install, 1));
        };
        let Some(record) = record else { return self.first(target) };
        let (operation, revision) = releases::next(record);
        let (next, course) = (self.numbered(operation, revision), releases::course(record, self.inputs, self.history));
        let (Course::Reuse(earlier) | Course::Compare(earlier)) = course else { return self.fresh(next) };
        let same = self.numbered(earlier.operation, earlier.revision);
        let Some(output) = target.output(earlier)? else {
            let trial = self.trial(&same)?;
            let kept = trial.keeping(&self.live(target, &trial)?);
            return Ok(RenderedChart { is_output_lost: true, ..self.finish(same, trial.with(kept)) });
        };
        if course == Course::Reuse(earlier) || self.history.purpose == Purpose::Recall {
            return Ok(chart_of(same, output));
        }
        let stored = |trial: &Trial| -> Vec<_> {
            generated::pair(&trial.manifests, &output.manifests).into_iter().map(|pair| Some(pair.second)).collect()
        };
        let trial = self.trial(&same)?;
        if trial.with(trial.keeping(&stored(&trial))) == output.manifests {
            return Ok(chart_of(same, output));
        }
        // The cluster may be what has changed, and then nothing has asked for new passwords.
        let trial = self.trial(&next)?;
        Ok(self.finish(next, trial.upgrading(&stored(&trial))))
    }

    /// For a chart that the ledger has no release of.
    fn first(&self, target: &dyn Target) -> Result<RenderedChart, Problem> {
        if let Some(helms) = self.helm_release(target)? {
            let object = |it: &Value| {
                (id_as_written(it), split_api_version(it["apiVersion"].as_str().unwrap_or_default()).1.into())
            };
            let helm_objects = helms.manifests.iter().filter(|it| !adoption::is_hook(it)).map(object).collect();
            return Ok(RenderedChart { helm_objects, ..self.adopt_from_helm(target, &helms)? });
        }
        let install = self.numbered(Operation::Install, 1);
        let manifests = self.renderer.once(&install)?;
        let proofs: Vec<_> = templated(&manifests).map(Manifest::value).filter(adoption::proves_an_install).collect();
        if target.objects(&proofs.iter().collect::<Vec<_>>())?.iter().all(Option::is_none) {
            return self.marked(install, manifests);
        }
        // Whatever made the objects has left no record of its values, so no generated one is replaced.
        let trial = Trial::of(self.renderer.again(&install, &manifests)?, manifests);
        let live = self.live(target, &trial)?;
        let kept = trial.keeping(&live);
        if self.are_equal(&trial, &kept, &live, |manifest| !adoption::is_hook(manifest)) {
            return Ok(self.finish(self.numbered(Operation::Adoption, 1), trial.with(kept)));
        }
        let trial = self.trial(&self.numbered(Operation::Upgrade, 2))?;
        let live = self.live(target, &trial)?;
        let kept = trial.keeping(&live);
        Ok(match self.are_equal(&trial, &kept, &live, |manifest| !adoption::is_hook(manifest)) {
            true => self.finish(self.numbered(Operation::Adoption, 2), trial.with(kept)),
            false => self.finish(self.numbered(Operation::Upgrade, 2), trial.upgrading(&live)),
        })
    }

    /// Helm's release of this chart, if Helm still manages any of its objects.
    fn helm_release(&self, target: &dyn Target) -> Result<Option<HelmRelease>, Problem> {
        let name = self.renderer.job.options.release_name();
        let found = target.helm_release(name)?.and_then(|stored| stored::decode(&stored));
        let Some(found) = found.filter(|it| self.one_of_several.is_none_or(|chart| chart == it.chart)) else {
            return Ok(None);
        };
        let proofs: Vec<_> = found.manifests.iter().filter(|it| !adoption::is_hook(it)).collect();
        let is_current = target.objects(&proofs)?.iter().flatten().any(|it| adoption::is_managed_by_helm(it, name));
        Ok(is_current.then_some(found))
    }

    fn adopt_from_helm(&self, target: &dyn Target, helms: &HelmRelease) -> Result<RenderedChart, Problem> {
        if helms.is_deployed {
            let same = self.numbered(Operation::Adoption, helms.revision);
            let trial = self.trial(&same)?;
            let theirs: Vec<_> = trial.pairs.iter().map(|pair| helms.counterpart(pair).cloned()).collect();
            if self.are_equal(&trial, &trial.keeping(&theirs), &theirs, |_| true) {
                // Someone may have changed a password since, and a hook's object may be gone.
                let in_use = self.live(target, &trial)?.into_iter().zip(theirs).map(|(live, theirs)| live.or(theirs));
                return Ok(self.finish(same, trial.with(trial.keeping(&in_use.collect::<Vec<_>>()))));
            }
        }
        let upgrade = self.numbered(Operation::Upgrade, helms.revision.saturating_add(1));
        if helms.values != *self.values {
            return self.fresh(upgrade);
        }
        let trial = self.trial(&upgrade)?;
        Ok(self.finish(upgrade, trial.upgrading(&self.live(target, &trial)?)))
    }

    fn are_equal(&self, trial: &Trial, kept: &[Value], others: &[Option<Value>], counts: fn(&Value) -> bool) -> bool {
        let has_variables = self.renderer.job.options.variables.is_some();
        trial.manifests.iter().zip(kept).zip(others).all(|((manifest, kept), other)| match other {
            // Helm neither records nor upgrades them.
            _ if manifest.chart == Some(ChartPart::Crds) || !counts(kept) => true,
            Some(other) => adoption::is_within(kept, other, has_variables),
            None => false,
        })
    }

    /// The live counterpart of each templated manifest.
    fn live(&self, target: &dyn Target, trial: &Trial) -> Result<Vec<Option<Value>>, Problem> {
        let manifests: Vec<_> = trial.pairs.iter().map(|pair| &pair.first).collect();
        let has_variables = self.renderer.job.options.variables.is_some();
        let as_written =
            |(live, manifest): (Option<Value>, &&Value)| Some(generated::as_written(live?, manifest, has_variables));
        Ok(target.objects(&manifests)?.into_iter().zip(&manifests).map(as_written).collect())
    }

    fn fresh(&self, release: ChartRelease) -> Result<RenderedChart, Problem> {
        let manifests = self.renderer.once(&release)?;
        self.marked(release, manifests)
    }

    /// Only a preview needs to know which values are generated.
    fn marked(&self, release: ChartRelease, manifests: Vec<Manifest>) -> Result<RenderedChart, Problem> {
        let mut generated = Vec::new();
        if self.history.purpose == Purpose::Preview {
            generated = generated::find(&generated::pair(&manifests, &self.renderer.again(&release, &manifests)?));
        }
        Ok(RenderedChart { generated, ..self.finish(release, manifests) })
    }

    fn trial(&self, release: &ChartRelease) -> Result<Trial, Problem> {
        self.renderer.twice(release).map(|(first, second)| Trial::of(second, first))
    }

    fn numbered(&self, operation: Operation, revision: u64) -> ChartRelease {
        ChartRelease { inputs: self.inputs, operation, revision, ..ChartRelease::default() }
    }

    fn finish(&self, release: ChartRelease, manifests: Vec<Manifest>) -> RenderedChart {
        chart_of(release, self.renderer.output(manifests))
    }
}

impl Trial {
    fn of(second: Vec<Manifest>, manifests: Vec<Manifest>) -> Self {
        Self { pairs: generated::pair(&manifests, &second), manifests }
    }

    fn keeping(&self, in_use: &[Option<Value>]) -> Vec<Value> {
        generated::keep(&self.pairs, in_use)
    }

    /// For a release that changes something else.
    fn upgrading(&self, in_use: &[Option<Value>]) -> Vec<Manifest> {
        let mut kept = self.keeping(in_use);
        kept.iter_mut().zip(&self.pairs).for_each(|(kept, pair)| adoption::renew_checksums(kept, &pair.first));
        self.with(kept)
    }

    fn with(&self, bodies: Vec<Value>) -> Vec<Manifest> {
        let with = |((manifest, pair), body): ((&Manifest, &Twice), Value)| match pair.first == body {
            true => manifest.clone(),
            false => manifest.with_body(&body),
        };
        self.manifests.iter().zip(&self.pairs).zip(bodies).map(with).collect()
    }
}

fn templated(manifests: &[Manifest]) -> impl Iterator<Item = &Manifest> {
    manifests.iter().filter(|manifest| manifest.chart != Some(ChartPart::Crds))
}

fn chart_of(release: ChartRelease, output: Output) -> RenderedChart {
    let release = ChartRelease { output: output.digest(), ..release };
    RenderedChart { release, output: Arc::new(output), ..RenderedChart::default() }
}
