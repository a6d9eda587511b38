//! The directives that annotations give, in espalier's syntax and that of every other deployer.

use crate::model::Meta;
use crate::model::profile::Annotations;
use std::collections::BTreeMap;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Directive {
    KeepOnPrune,
    KeepOnDelete,
    ConfirmPrune,
    ConfirmDelete,
    Skip,
    /// Like `Skip`, and also read from the live object.
    Freeze,
    CreateOnly,
    /// Fields added by hand stay.
    Merge,
    Recreate,
    PruneLast,
    /// With `Skip`: the object is a document that is run, and an earlier pass has applied it.
    Run,
    /// With `Skip`: the object is for a controller of Flux or Argo CD, and the cluster does not serve its kind.
    Unserved,
    /// With `Skip`: the object would make documents for Flux to run.
    MakesDocuments,
}

enum Test {
    Is(&'static str),
    /// As Go's `ParseBool` reads true.
    Truthy,
    Any,
    NotFalse,
    /// One of a comma-separated list.
    Lists(&'static str),
}

use Directive::*;
use Test::*;

const KEEP: &[Directive] = &[KeepOnPrune, KeepOnDelete];
const FREEZE: &[Directive] = &[Skip, Freeze, KeepOnPrune, KeepOnDelete];
const ARGO_OPTIONS: &str = "argocd.argoproj.io/sync-options";
const FLUX_PREFIX: &str = "kustomize.toolkit.fluxcd.io/";

const SPELLINGS: &[(&str, Test, &[Directive])] = &[
    ("espalier.dev/keep", NotFalse, KEEP),
    ("espalier.dev/mode", Is("ignore"), &[Skip, KeepOnPrune, KeepOnDelete]),
    ("espalier.dev/mode", Is("create-only"), &[CreateOnly]),
    ("espalier.dev/recreate", Is("true"), &[Recreate]),
    ("resources.gardener.cloud/keep-object", Truthy, KEEP),
    ("resources.gardener.cloud/mode", Is("Ignore"), &[Skip]),
    ("resources.gardener.cloud/ignore", Truthy, &[CreateOnly]),
    ("resources.gardener.cloud/delete-on-invalid-update", Truthy, &[Recreate]),
    ("kustomize.toolkit.fluxcd.io/prune", Is("disabled"), KEEP),
    ("kustomize.toolkit.fluxcd.io/reconcile", Is("disabled"), FREEZE),
    ("kustomize.toolkit.fluxcd.io/ssa", Is("Ignore"), FREEZE),
    ("kustomize.toolkit.fluxcd.io/ssa", Is("IfNotPresent"), &[CreateOnly]),
    ("kustomize.toolkit.fluxcd.io/ssa", Is("Merge"), &[Merge]),
    ("kustomize.toolkit.fluxcd.io/force", Is("enabled"), &[Recreate]),
    (ARGO_OPTIONS, Lists("Prune=false"), &[KeepOnPrune]),
    (ARGO_OPTIONS, Lists("Delete=false"), &[KeepOnDelete]),
    (ARGO_OPTIONS, Lists("Prune=confirm"), &[ConfirmPrune]),
    (ARGO_OPTIONS, Lists("Delete=confirm"), &[ConfirmDelete]),
    (ARGO_OPTIONS, Lists("Force=true"), &[Recreate]),
    (ARGO_OPTIONS, Lists("PruneLast=true"), &[PruneLast]),
    ("argocd.argoproj.io/hook", Lists("Skip"), &[Skip]),
    ("helm.sh/resource-policy", Is("keep"), KEEP),
    ("kapp.k14s.io/delete-strategy", Is("orphan"), KEEP),
    ("kapp.k14s.io/noop", Any, &[Skip]),
    ("kapp.k14s.io/exists", Any, &[Skip]),
    ("kapp.k14s.io/update-strategy", Is("skip"), &[CreateOnly]),
    ("kapp.k14s.io/update-strategy", Is("fallback-on-replace"), &[Recreate]),
    ("kapp.k14s.io/update-strategy", Is("always-replace"), &[Recreate]),
    ("client.lifecycle.config.k8s.io/deletion", Is("detach"), KEEP),
    ("client.lifecycle.config.k8s.io/mutation", Is("ignore"), &[CreateOnly]),
    ("cli-utils.sigs.k8s.io/on-remove", Is("keep"), KEEP),
    ("configmanagement.gke.io/managed", Is("disabled"), &[Skip]),
    ("config.kubernetes.io/local-config", NotFalse, &[Skip]),
];

impl Test {
    fn passes(&self, value: &str) -> bool {
        match self {
            Is(wanted) => value.trim().eq_ignore_ascii_case(wanted),
            Truthy => is_truthy(value),
            Any => true,
            NotFalse => !value.eq_ignore_ascii_case("false"),
            Lists(wanted) => value.split(',').any(|item| item.trim().eq_ignore_ascii_case(wanted)),
        }
    }
}

pub fn is_truthy(value: &str) -> bool {
    matches!(value, "1" | "t" | "T" | "true" | "TRUE" | "True")
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Directives(u16);

impl Directives {
    pub fn of(meta: &Meta) -> Self {
        Self::among(meta, |_| true)
    }

    /// The directives for a ManagedResource's object. Other deployers' annotations can only keep it.
    pub fn of_gardener(meta: &Meta) -> Self {
        let own = Self::among(meta, |key| key.starts_with("resources.gardener.cloud/") || key.starts_with("espalier."));
        KEEP.iter().filter(|directive| Self::of(meta).has(**directive)).fold(own, |all, directive| all.with(*directive))
    }

    fn among(meta: &Meta, counts: impl Fn(&str) -> bool) -> Self {
        let directives = spellings_on(meta).filter(|(key, _)| counts(key)).flat_map(|(_, directives)| directives);
        directives.fold(Self::default(), |all, directive| all.with(*directive))
    }

    pub fn with(self, directive: Directive) -> Self {
        Self(self.0 | 1 << directive as u16)
    }

    /// Why the object is not applied, if it is not.
    pub fn why_skipped(self) -> Option<&'static str> {
        let reasons = [
            (Run, "it is run, and no longer applied"),
            (Unserved, "it is for a controller of Flux or Argo CD, and the cluster does not serve its kind"),
            (MakesDocuments, "it would make documents for Flux to run beside this tree"),
            (Skip, "its manifest asks to leave it alone"),
        ];
        reasons.into_iter().find(|(directive, _)| self.has(*directive)).map(|(_, reason)| reason)
    }

    pub fn has(self, directive: Directive) -> bool {
        self.0 & 1 << directive as u16 != 0
    }
}

fn spellings_on(meta: &Meta) -> impl Iterator<Item = (&'static str, &'static [Directive])> {
    SPELLINGS.iter().filter_map(|(key, test, directives)| {
        let as_label = meta.label(key).filter(|_| key.starts_with(FLUX_PREFIX));
        meta.annotation(key).into_iter().chain(as_label).any(|value| test.passes(value)).then_some((*key, *directives))
    })
}

/// The annotation or label key that gives the object this directive.
pub fn annotation_for(meta: &Meta, directive: Directive) -> Option<&'static str> {
    spellings_on(meta).find(|(_, directives)| directives.contains(&directive)).map(|(key, _)| key)
}

/// Whether this label or annotation protects an object, and so must not be tidied away.
pub fn is_protection(key: &str, value: &str) -> bool {
    let protects =
        |directive: &Directive| matches!(directive, KeepOnPrune | KeepOnDelete | ConfirmPrune | ConfirmDelete);
    SPELLINGS
        .iter()
        .any(|(known, test, directives)| *known == key && test.passes(value) && directives.iter().any(protects))
}

/// Rejects unknown `espalier.dev/` annotations and values, since a typo would silently leave an object unprotected.
pub fn check_own(annotations: &BTreeMap<String, String>) -> Result<(), String> {
    for (key, value) in annotations {
        let allowed: &[&str] = match key.strip_prefix("espalier.dev/") {
            None | Some("origin" | "moving-to" | "wave" | "hook-run") => continue,
            Some("keep" | "recreate") => &["true", "false"],
            Some("substitute") => &["disabled"],
            Some("mode") => &["ignore", "create-only"],
            Some(_) => {
                return Err(format!(
                    "annotation {key} is unknown; there are keep, mode, recreate, substitute and wave"
                ));
            }
        };
        if !allowed.iter().any(|allowed| value.eq_ignore_ascii_case(allowed)) {
            return Err(format!("annotation {key} must be \"{}\"", allowed.join("\" or \"")));
        }
    }
    Ok(())
}

/// Whether a ManagedResource creates the object as it is written, and never updates it.
pub fn is_ignored_by_gardener(meta: &Meta, policy: &crate::model::Policy) -> bool {
    policy.profile.annotations == Annotations::Gardener
        && meta.annotation("resources.gardener.cloud/ignore").is_some_and(is_truthy)
}
