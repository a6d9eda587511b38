//! Asking which kinds the server serves, in a way that survives a dead aggregated API.

use super::objects::{JSON, group_path};
use super::{Cluster, Query};
use crate::model::id::{join_api_version, split_api_version};
use crate::model::{ApiError, ApiErrorKind, ApiResource, Discovery, GroupKind, Live, Partial, SyncError};
use serde::Deserialize;
use serde_json::{Value, json};
use std::sync::Arc;
use std::time::Instant;

const AGGREGATED: &str = "application/json;g=apidiscovery.k8s.io;v=v2;as=APIGroupDiscoveryList";

#[derive(Deserialize)]
struct Groups {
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

impl Cluster {
    /// Returns cached discovery, however old, and fetches it only if there is none.
    pub async fn discovery(&self) -> Result<Arc<Discovery>, SyncError> {
        self.discover(None).await
    }

    /// Returns discovery that was requested at or after `since`. Concurrent callers share one request.
    pub async fn discovery_since(&self, since: Instant) -> Result<Arc<Discovery>, SyncError> {
        self.discover(Some(since)).await
    }

    async fn discover(&self, since: Option<Instant>) -> Result<Arc<Discovery>, SyncError> {
        let mut cached = self.server.discovery.lock().await;
        if let Some((discovery, _)) = cached.as_ref().filter(|(_, asked)| Some(*asked) >= since) {
            return Ok(discovery.clone());
        }
        let asked = Instant::now();
        let apis = self.apis().await.map_err(|refusal| match refusal.why {
            ApiErrorKind::Unreachable => SyncError::new(crate::model::Code::Cluster, refusal.message),
            _ => refusal.problem("cannot learn which kinds the cluster serves (Kubernetes 1.30 or later is needed)"),
        })?;
        let discovery = Arc::new(apis.discovery());
        *cached = Some((discovery.clone(), asked));
        Ok(discovery)
    }

    /// The server's version and APIs, requested at or after `since`. Concurrent callers share one request.
    pub(super) async fn capabilities_since(&self, since: Instant) -> Result<Arc<Capabilities>, ApiError> {
        let mut cached = self.server.capabilities.lock().await;
        if let Some((known, _)) = cached.as_ref().filter(|(_, asked)| *asked >= since) {
            return Ok(known.clone());
        }
        let (asked, own) = (Instant::now(), self.as_agent());
        let version = async { own.fetch("/version".into(), JSON).await?.parse::<Value>() };
        let (version, apis) = tokio::try_join!(version, self.apis())?;
        Ok(cached.insert((Arc::new(Capabilities { version, apis }), asked)).0.clone())
    }

    async fn apis(&self) -> Result<Apis, ApiError> {
        // Discovery is the same for every account, and is shared by them.
        let own = Self { acting_as: None, request_scope: None, ..self.clone() };
        let groups = async |path: &str| own.fetch(path.into(), AGGREGATED).await?.parse::<Groups>();
        let (core, named) = tokio::try_join!(groups("/api"), groups("/apis"))?;
        Ok(Apis(core.items.into_iter().chain(named.items).collect()))
    }

    /// Whether a kind that discovery lacks is really gone, and its objects with it. Discovery can lag, so
    /// the kind's own group and the CRDs are asked too.
    pub async fn is_kind_gone(&self, kind: &GroupKind, version: &str) -> Result<bool, ApiError> {
        match self.fetch(group_path(&kind.group, version), JSON).await {
            Err(refusal) if refusal.why == ApiErrorKind::NotServed => {}
            reply => {
                let list: serde_json::Value = reply?.parse()?;
                if list["resources"].as_array().is_none_or(|all| all.iter().any(|one| one["kind"] == *kind.kind)) {
                    return Ok(false);
                }
            }
        }
        let crds = ApiResource::crds();
        let defined = match self.list::<Partial>(&crds, &Query::default()).await {
            Err(refusal) if refusal.why == ApiErrorKind::Forbidden => return Ok(true),
            listed => listed?,
        };
        for Partial { metadata } in defined {
            if metadata.name.split_once('.').is_some_and(|(_, group)| group == kind.group)
                && let Some(crd) = self.get::<Live>(&crds, "", &metadata.name).await?
                && crd.value()["spec"]["names"]["kind"] == *kind.kind
            {
                return Ok(false);
            }
        }
        Ok(true)
    }

    /// Whether the server offers `create` for the kind, which it stops doing once the kind's CRD is being deleted.
    pub async fn offers_create(&self, resource: &ApiResource) -> Result<bool, ApiError> {
        let list: serde_json::Value =
            self.fetch(group_path(&resource.group, &resource.version), JSON).await?.parse()?;
        let served = list["resources"].as_array().into_iter().flatten().find(|one| one["name"] == *resource.plural);
        Ok(served.and_then(|one| one["verbs"].as_array()).is_some_and(|verbs| verbs.contains(&"create".into())))
    }
}

impl Apis {
    fn versions(&self) -> impl Iterator<Item = (&str, &Version)> {
        self.0.iter().flat_map(|group| group.versions.iter().map(|version| (group.metadata.name.as_str(), version)))
    }

    fn version(&self, api_version: &str) -> Option<(&str, &Version)> {
        self.versions().find(|(group, version)| (*group, version.version.as_str()) == split_api_version(api_version))
    }

    fn discovery(&self) -> Discovery {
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
