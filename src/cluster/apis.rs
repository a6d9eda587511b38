//! The server's answer to aggregated discovery, and the forms that are made of it.

use crate::model::id::{join_api_version, split_api_version};
use crate::model::{ApiError, ApiErrorKind, ApiResource, Discovery};
use serde::Deserialize;
use serde_json::{Value, json};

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

    pub fn api_versions(&self) -> impl Iterator<Item = String> {
        self.versions().map(|(group, version)| join_api_version(group, &version.version))
    }

    /// Builds the APIResourceList of one API version, with the `more` kinds added. Returns `None` if there is no
    /// such version.
    pub fn resource_list(&self, api_version: &str, more: &[ApiResource]) -> Result<Option<Value>, ApiError> {
        let version = self.version(api_version).map(|(_, version)| version);
        if version.is_some_and(Version::is_stale) {
            return Err(ApiError::new(ApiErrorKind::Busy, format!("the API {api_version} does not answer")));
        }
        let entry = |name: &str, kind: &str, namespaced: bool| json!({"name": name, "singularName": "", "kind": kind, "namespaced": namespaced, "verbs": ["get", "list"]});
        let more = more.iter().filter(|it| it.api_version() == api_version);
        let mut resources: Vec<_> = more.map(|it| entry(&it.plural, &it.kind, it.namespaced)).collect();
        for served in version.iter().flat_map(|version| &version.resources) {
            let parts = (served.subresources.iter())
                .map(|part| (format!("{}/{}", served.resource, part.subresource), &part.response_kind));
            for (name, kinded) in [(served.resource.clone(), &served.response_kind)].into_iter().chain(parts) {
                resources.extend(kinded.iter().map(|it| entry(&name, &it.kind, served.scope == "Namespaced")));
            }
        }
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
