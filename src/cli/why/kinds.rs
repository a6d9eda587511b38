//! Kinds as people name them to kubectl.

use crate::cli::errors::usage;
use crate::model::error::first_few;
use crate::model::{ApiResource, Discovery, SyncError};
use std::sync::Arc;

/// `typed` is a kind, plural or short name, alone or followed by `.group` or `.version.group`.
pub fn resolve(discovery: &Discovery, typed: &str) -> Result<Arc<ApiResource>, SyncError> {
    let lower = typed.to_ascii_lowercase();
    let (word, group) = lower.split_once('.').unwrap_or((&lower, ""));
    let in_group = |resource: &ApiResource| {
        let names = |group: &str| resource.group == group || resource.group.starts_with(&format!("{group}."));
        let versioned =
            group.split_once('.').filter(|(version, _)| discovery.exact(&resource.group_kind(), version).is_some());
        group.is_empty() || names(group) || versioned.is_some_and(|(_, group)| names(group))
    };
    let stored = || discovery.preferred().filter(|resource| resource.stored);
    let mut found: Vec<_> = stored().filter(|it| in_group(it) && spellings(it).any(|name| name == word)).collect();
    // As in kubectl, Kubernetes' own kinds come first.
    let rank = |it: &ApiResource| (it.group != group, it.group.contains('.') && !it.group.ends_with(".k8s.io"));
    found.sort_by_key(|resource| (rank(resource), resource.group.clone()));
    match found.as_slice() {
        [first, second, ..] if rank(first) == rank(second) => {
            let choices = first_few(found.iter().map(|resource| resource.group_kind()), 5);
            Err(usage(format!("{typed} names several kinds; write one of {choices}")))
        }
        [first, ..] => Ok(Arc::clone(first)),
        [] => {
            let scored =
                stored().flat_map(|it| spellings(it)).map(|name| (strsim::damerau_levenshtein(word, &name), name));
            let advice = match scored.min().filter(|(distance, _)| (1..=word.len() / 4).contains(distance)) {
                Some((_, nearest)) => format!("did you mean {nearest}?"),
                None => "`kubectl api-resources` lists them".into(),
            };
            Err(usage(format!("the cluster serves no kind called {typed}; {advice}")))
        }
    }
}

fn spellings(resource: &ApiResource) -> impl Iterator<Item = String> + '_ {
    [resource.kind.to_ascii_lowercase(), resource.plural.clone()]
        .into_iter()
        .chain(resource.short_names.iter().cloned())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn kinds_are_named_as_kubectl_names_them() {
        let mut discovery = Discovery::default();
        discovery.add(ApiResource { short_names: vec!["deploy".into()], ..ApiResource::deployments() });
        for group in ["", "serving.knative.dev"] {
            discovery.add(ApiResource::known(group, "v1", "Service", "services"));
        }
        for group in ["a.example", "b.example"] {
            discovery.add(ApiResource::known(group, "v1", "Widget", "widgets"));
        }
        let named = |typed| resolve(&discovery, typed).map_or_else(|it| it.message, |it| it.group_kind().to_string());
        for typed in ["deploy", "Deployment", "deployments.apps", "deployment.v1.apps"] {
            assert_eq!(named(typed), "Deployment.apps");
        }
        assert_eq!(named("service"), "Service");
        assert_eq!(named("services.serving"), "Service.serving.knative.dev");
        assert_eq!(named("widget"), "widget names several kinds; write one of Widget.a.example, Widget.b.example");
        assert!(named("deploymnet").ends_with("did you mean deployment?"));
    }
}
