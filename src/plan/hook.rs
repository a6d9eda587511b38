//! One hook: its phases and its policies, read from Helm's or Argo CD's annotations.

use crate::model::ledger::Rollout;
use crate::model::{Meta, ObjectId};
use std::fmt;

pub const HELM_HOOK: &str = "helm.sh/hook";

pub const ARGO_HOOK: &str = "argocd.argoproj.io/hook";

pub const ARGO_DELETE_POLICY: &str = "argocd.argoproj.io/hook-delete-policy";

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Phase {
    PreSync,
    Sync,
    PostSync,
    SyncFail,
    PreDelete,
    PostDelete,
}

impl fmt::Display for Phase {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Debug::fmt(self, f)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Occasion {
    Install,
    Upgrade,
    Rollback,
}

/// Which hooks run, apart from delete hooks.
#[derive(Clone, Default)]
pub struct Occasions {
    /// The occasion for hooks outside charts.
    pub plain: Option<Occasion>,
    /// The occasion for each chart's hooks.
    pub charts: Vec<Option<Occasion>>,
}

impl Occasion {
    /// The occasion for the hooks of `rollout` outside charts. Returns `None` if only chart hooks run.
    pub fn of(rollout: &Rollout) -> Option<Self> {
        (!rollout.charts_only).then_some(if rollout.install { Self::Install } else { Self::Upgrade })
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Hook {
    /// A phase without an occasion runs on every occasion. Empty for a test hook, which is never applied.
    pub(super) phases: Vec<(Phase, Option<Occasion>)>,
    pub delete_on_success: bool,
    pub delete_on_failure: bool,
    /// For a Helm hook in a chart, which runs as under Helm: the chart's index among the Sync's charts.
    pub chart: Option<u32>,
    /// How many earlier hooks have the same identity.
    pub namesakes: usize,
}

impl Hook {
    /// Whether it runs in this phase on any occasion.
    pub fn may_run_in(&self, phase: Phase) -> bool {
        self.phases.iter().any(|(own, _)| *own == phase)
    }

    /// Returns `None` if the object is not a hook. `chart` is the index of the chart that rendered it.
    pub fn of(meta: &Meta, chart: Option<u32>) -> Result<Option<Self>, String> {
        let words = |key| meta.annotation(key).unwrap_or_default().split(',').map(str::trim).filter(|w| !w.is_empty());
        let Some(key) = [ARGO_HOOK, HELM_HOOK].into_iter().find(|key| words(key).next().is_some()) else {
            return Ok(None);
        };
        let chart = chart.filter(|_| key == HELM_HOOK);
        let mut phases = Vec::new();
        for word in words(key) {
            phases.push(match word.to_ascii_lowercase().as_str() {
                "presync" => (Phase::PreSync, None),
                "sync" => (Phase::Sync, None),
                "postsync" => (Phase::PostSync, None),
                "syncfail" => (Phase::SyncFail, None),
                "predelete" | "pre-delete" => (Phase::PreDelete, None),
                "postdelete" | "post-delete" => (Phase::PostDelete, None),
                "pre-install" => (Phase::PreSync, Some(Occasion::Install)),
                "post-install" => (Phase::PostSync, Some(Occasion::Install)),
                "pre-upgrade" => (Phase::PreSync, Some(Occasion::Upgrade)),
                "post-upgrade" => (Phase::PostSync, Some(Occasion::Upgrade)),
                "pre-rollback" if chart.is_some() => (Phase::PreSync, Some(Occasion::Rollback)),
                "post-rollback" if chart.is_some() => (Phase::PostSync, Some(Occasion::Rollback)),
                "test" | "test-success" | "test-failure" | "pre-rollback" | "post-rollback" => continue,
                "crd-install" | "skip" => return Ok(None),
                _ => return Err(format!("{word:?} in {key} is not a hook that Argo CD or Helm knows")),
            });
        }
        let policies = || words(ARGO_DELETE_POLICY).chain(words("helm.sh/hook-delete-policy"));
        let asks = |policy: &str| policies().any(|word| word.replace('-', "").eq_ignore_ascii_case(policy));
        let delete_on_success = asks("HookSucceeded");
        let delete_on_failure = asks("HookFailed");
        Ok(Some(Self { phases, delete_on_success, delete_on_failure, chart, namesakes: 0 }))
    }

    pub fn is_never_applied(&self) -> bool {
        self.phases.is_empty()
    }

    pub(super) fn runs_on(&self, phase: Phase, occasion: Occasion) -> bool {
        self.phases.contains(&(phase, None)) || self.phases.contains(&(phase, Some(occasion)))
    }

    pub fn runs_in(&self, phase: Phase, occasions: &Occasions) -> bool {
        let occasion = match self.chart {
            _ if matches!(phase, Phase::PreDelete | Phase::PostDelete) => return self.phases.contains(&(phase, None)),
            Some(chart) => occasions.charts.get(chart as usize).copied().flatten(),
            None => occasions.plain,
        };
        occasion.is_some_and(|occasion| self.runs_on(phase, occasion))
    }

    pub fn runs_on_delete(&self) -> bool {
        self.phases.iter().any(|(phase, _)| matches!(phase, Phase::PreDelete | Phase::PostDelete))
    }

    pub fn runs_on_rollout(&self, occasions: &Occasions) -> bool {
        [Phase::PreSync, Phase::Sync, Phase::PostSync, Phase::SyncFail]
            .iter()
            .any(|phase| self.runs_in(*phase, occasions))
    }

    /// The hook's key in the ledger. Install hooks get a prefix, so that a success outlasts a failed first revision.
    pub fn key(&self, phase: Phase, id: &ObjectId) -> String {
        let is_once = self.runs_on(phase, Occasion::Install) && !self.runs_on(phase, Occasion::Upgrade);
        format!("{}{phase} {id}{}", if is_once { ONCE } else { "" }, self.number())
    }

    /// The value of `RUN_ANNOTATION` on the hook's object.
    pub fn stamp(&self, phase: Phase, rollout: &Rollout) -> String {
        format!("{phase}-{}{}", rollout.run.short(12), self.number())
    }

    /// Whether `stamp` is one that this hook has, in this or another rollout.
    pub fn has_stamp(&self, phase: Phase, stamp: &str) -> bool {
        let number = stamp.find('#').map_or("", |at| &stamp[at..]);
        stamp.starts_with(&format!("{phase}-")) && number == self.number()
    }

    pub(super) fn number(&self) -> String {
        if self.namesakes == 0 { String::new() } else { format!("#{}", self.namesakes + 1) }
    }
}

/// Removes the annotations that would make a chart's manifest behave differently than under Helm. With `prefers_argo`,
/// a hook of both tools is Argo CD's.
pub fn read_as_helm(meta: &mut Meta, prefers_argo: bool) {
    let is_helms = meta.annotation(HELM_HOOK).is_some();
    let is_argos = meta.annotation(ARGO_HOOK).is_some();
    let ignored: &[&str] = match is_helms {
        true if is_argos && prefers_argo => &[],
        true => &[ARGO_HOOK, ARGO_DELETE_POLICY, "argocd.argoproj.io/sync-wave"],
        false if prefers_argo => &[],
        false => &["helm.sh/hook-weight"],
    };
    meta.annotations.retain(|key, _| !ignored.contains(&key.as_str()));
}

pub const ONCE: &str = "install ";

/// Whether an object of this kind runs to completion.
pub fn runs(id: &ObjectId) -> bool {
    id.is("batch", "Job") || id.is("", "Pod") || id.is("argoproj.io", "Workflow")
}
