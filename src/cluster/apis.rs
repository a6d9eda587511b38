//! The server's answer to aggregated discovery, and the forms that are made of it.

use crate::model::id::{join_api_version, split_api_version};
use crate::model::{ApiError, ApiErrorKind, ApiResource, Discovery};
use serde::Deserialize;
use serde_json::{Value, json};
use std::collections::BTreeMap;

pub(super) const AGGREGATED: &str = "application/json;g=apidiscovery.k8s.io;v=v2;as=APIGroupDiscoveryList";
const VERBS: [&str; 2] = ["get", "list"];

#[derive(Deserialize)]
pub(super) struct Groups {
    items: Vec<Group>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Group {
    metadata: Named,
    versions: Vec<Version>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Named {
    name: String,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Version {
    version: String,
    resources: Vec<Served>,
    freshness: String,
}

#[derive(Default, Deserialize)]
#[serde(rename_all = "camelCase", default)]
struct Served {
    resource: String,
    response_kind: Option<Kinded>,
    scope: String,
    verbs: Option<Vec<String>>,
    short_names: Vec<String>,
    subresources: Vec<Subresource>,
}

#[derive(Deserialize)]
struct Kinded {
    kind: String,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Subresource {
    subresource: String,
    response_kind: Option<Kinded>,
}

/// All that Helm asks a server before it renders.
pub(super) struct Capabilities {
    pub version: Value,
    pub apis: Apis,
}

/// The server's aggregated discovery response.
pub(super) struct Apis(Vec<Group>);

impl Apis {
    pub fn of(core: Groups, named: Groups) -> Self {
        Self(core.items.into_iter().chain(named.items).collect())
    }

    fn versions(&self) -> impl Iterator<Item = (&str, &Version)> {
        self.0.iter().flat_map(|group| group.versions.iter().map(|version| (group.metadata.name.as_str(), version)))
    }

    fn version(&self, api_version: &str) -> Option<(&str, &Version)> {
        self.versions().find(|(group, version)| (*group, version.version.as_str()) == split_api_version(api_version))
    }

    pub fn discovery(&self) -> Discovery {
        let mut discovery = Discovery::default();
        for (group, version) in self.versions() {
            match version.is_stale() {
                true => discovery.mark_unavailable(group, &version.version),
                false => version.resources(group).for_each(|resource| discovery.add(resource)),
            }
        }
        discovery
    }

    pub fn find(&self, api_version: &str, plural: &str) -> Option<ApiResource> {
        let (group, version) = self.version(api_version)?;
        version.resources(group).find(|resource| resource.plural == plural)
    }

    /// The versions of each group, with those of the `more` kinds. Includes APIs that are down: a chart omits what it
    /// thinks the cluster lacks, and that would be pruned.
    fn groups<'a>(&'a self, more: &'a [ApiResource]) -> BTreeMap<&'a str, Vec<&'a str>> {
        let served = self.versions().map(|(group, version)| (group, version.version.as_str()));
        let mut groups = BTreeMap::<_, Vec<_>>::new();
        for (group, version) in served.chain(more.iter().map(|kind| (&*kind.group, &*kind.version))) {
            let versions = groups.entry(group).or_default();
            versions.extend((!versions.contains(&version)).then_some(version));
        }
        groups
    }

    /// The name, the kind and whether it is namespaced, of each resource and subresource of one API version.
    fn entries<'a>(&'a self, api_version: &str, more: &'a [ApiResource]) -> Vec<(String, &'a str, bool)> {
        let more = more.iter().filter(|it| it.api_version() == api_version);
        let mut entries: Vec<_> = more.map(|it| (it.plural.to_string(), &*it.kind, it.namespaced)).collect();
        for served in self.version(api_version).iter().flat_map(|(_, version)| &version.resources) {
            let parts = (served.subresources.iter())
                .map(|part| (format!("{}/{}", served.resource, part.subresource), &part.response_kind));
            for (name, kinded) in [(served.resource.clone(), &served.response_kind)].into_iter().chain(parts) {
                entries.extend(kinded.as_ref().map(|it| (name, &*it.kind, served.scope == "Namespaced")));
            }
        }
        entries
    }

    /// Builds the APIGroupDiscoveryList of the core group or of all others, with the `more` kinds added. It spares a
    /// client a request for each API.
    pub fn aggregated(&self, is_core: bool, more: &[ApiResource]) -> Value {
        let resource = |(name, kind, namespaced)| {
            let scope = if namespaced { "Namespaced" } else { "Cluster" };
            json!({"resource": name, "responseKind": {"kind": kind}, "scope": scope, "verbs": VERBS})
        };
        // A client drops a version that is marked as stale, so none is marked. It keeps the kinds last known.
        let version = |group, version| {
            let entries = self.entries(&join_api_version(group, version), more);
            json!({"version": version, "resources": entries.into_iter().map(resource).collect::<Value>()})
        };
        let group = |(name, versions): (_, Vec<_>)| {
            let versions: Value = versions.into_iter().map(|it| version(name, it)).collect();
            json!({"metadata": {"name": name}, "versions": versions})
        };
        let items: Value = self.groups(more).into_iter().filter(|it| it.0.is_empty() == is_core).map(group).collect();
        json!({"apiVersion": "apidiscovery.k8s.io/v2", "kind": "APIGroupDiscoveryList", "items": items})
    }

    /// Builds the APIGroupList, for a client that does not know the aggregated form.
    pub fn group_list(&self, more: &[ApiResource]) -> Value {
        let group = |(name, versions): (_, Vec<_>)| {
            let version = |version| json!({"groupVersion": join_api_version(name, version), "version": version});
            let all: Vec<_> = versions.into_iter().map(version).collect();
            json!({"name": name, "preferredVersion": all.first(), "versions": all})
        };
        let groups: Value = self.groups(more).into_iter().filter(|it| !it.0.is_empty()).map(group).collect();
        json!({"apiVersion": "v1", "kind": "APIGroupList", "groups": groups})
    }

    /// Builds the APIResourceList of one API version, with the `more` kinds added. Returns `None` if there is no
    /// such version.
    pub fn resource_list(&self, api_version: &str, more: &[ApiResource]) -> Result<Option<Value>, ApiError> {
        let version = self.version(api_version).map(|(_, version)| version);
        if version.is_some_and(Version::is_stale) {
            return Err(ApiError::new(ApiErrorKind::Busy, format!("the API {api_version} does not answer")));
        }
        let resource = |(name, kind, namespaced)| json!({"name": name, "singularName": "", "kind": kind, "namespaced": namespaced, "verbs": VERBS});
        let resources: Vec<_> = self.entries(api_version, more).into_iter().map(resource).collect();
        Ok((version.is_some() || !resources.is_empty()).then(
            || json!({"apiVersion": "v1", "kind": "APIResourceList", "groupVersion": api_version, "resources": resources}),
        ))
    }
}

impl Version {
    fn is_stale(&self) -> bool {
        self.freshness == "Stale"
    }

    fn resources(&self, group: &str) -> impl Iterator<Item = ApiResource> {
        self.resources.iter().filter_map(move |served| {
            let has_verb = |wanted| served.verbs.iter().flatten().any(|verb| verb == wanted);
            Some(ApiResource {
                group: group.into(),
                version: self.version.clone(),
                kind: served.response_kind.as_ref().map(|it| it.kind.clone()).filter(|kind| !kind.is_empty())?,
                plural: served.resource.clone(),
                namespaced: served.scope == "Namespaced",
                has_status: served.subresources.iter().any(|sub| sub.subresource == "status"),
                stored: has_verb("list") && has_verb("delete"),
                short_names: served.short_names.clone(),
            })
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn apis() -> Apis {
        let kind = |plural, kind| json!({"resource": plural, "responseKind": {"kind": kind}, "scope": "Namespaced"});
        let mut deployments = kind("deployments", "Deployment");
        deployments["subresources"] = json!([{"subresource": "scale", "responseKind": {"kind": "Scale"}}]);
        let group = |name, freshness, resource| {
            let version = json!({"version": "v1", "freshness": freshness, "resources": [resource]});
            json!({"metadata": {"name": name}, "versions": [version]})
        };
        let groups = |items| serde_json::from_value(json!({"items": items})).unwrap();
        let named = vec![group("apps", "Current", deployments), group("down.io", "Stale", kind("gauges", "Gauge"))];
        Apis::of(groups(vec![group("", "Current", kind("pods", "Pod"))]), groups(named))
    }

    fn items(list: &Value) -> impl Iterator<Item = &Value> {
        list.as_array().unwrap().iter()
    }

    /// What Helm makes of it as `.Capabilities.APIVersions`.
    fn seen_in(list: &Value) -> Vec<String> {
        let mut seen = Vec::new();
        for group in items(&list["items"]) {
            for version in items(&group["versions"]).filter(|it| it["freshness"] != "Stale") {
                let text = |value: &Value| value.as_str().unwrap().to_owned();
                let api = join_api_version(&text(&group["metadata"]["name"]), &text(&version["version"]));
                seen.push(api.clone());
                seen.extend(
                    items(&version["resources"]).map(|it| format!("{api}/{}", text(&it["responseKind"]["kind"]))),
                );
            }
        }
        seen
    }

    #[test]
    fn helm_is_shown_the_served_and_the_announced_kinds_also_of_an_api_that_is_down() {
        let apis = apis();
        let more = [ApiResource::known("new.io", "v2", "Widget", "widgets")];
        assert_eq!(seen_in(&apis.aggregated(true, &more)), ["v1", "v1/Pod"]);
        let named = "apps/v1 apps/v1/Deployment apps/v1/Scale down.io/v1 down.io/v1/Gauge new.io/v2 new.io/v2/Widget";
        assert_eq!(seen_in(&apis.aggregated(false, &more)).join(" "), named);

        let list = apis.group_list(&more);
        let preferred: Vec<_> = items(&list["groups"]).map(|it| &it["preferredVersion"]["groupVersion"]).collect();
        assert_eq!(preferred, ["apps/v1", "down.io/v1", "new.io/v2"]);
        assert!(apis.resource_list("down.io/v1", &more).is_err());
    }
}
