//! A blocking client for the API server, in plain JSON.

use std::time::Duration;

use serde_json::{Value, json};

use crate::server::{Reply, Response, send};
use crate::tls::Certificates;

const GROUPS: [(&str, &str); 15] = [
    ("admissionregistration.k8s.io/v1", "mutatingwebhookconfigurations validatingwebhookconfigurations"),
    ("admissionregistration.k8s.io/v1", "validatingadmissionpolicies validatingadmissionpolicybindings"),
    ("apiextensions.k8s.io/v1", "customresourcedefinitions"),
    ("apiregistration.k8s.io/v1", "apiservices"),
    ("apps/v1", "daemonsets deployments replicasets statefulsets"),
    ("autoscaling/v2", "horizontalpodautoscalers"),
    ("batch/v1", "cronjobs jobs"),
    ("coordination.k8s.io/v1", "leases"),
    ("espalier.dev/v1alpha1", "syncs syncsets"),
    ("networking.k8s.io/v1", "ingresses networkpolicies"),
    ("policy/v1", "poddisruptionbudgets"),
    ("rbac.authorization.k8s.io/v1", "clusterrolebindings clusterroles rolebindings roles"),
    ("resources.gardener.cloud/v1alpha1", "managedresources"),
    ("scheduling.k8s.io/v1", "priorityclasses"),
    ("storage.k8s.io/v1", "storageclasses"),
];
const CLUSTER_SCOPED: &str = "apiservices clusterrolebindings clusterroles customresourcedefinitions \
    mutatingwebhookconfigurations namespaces nodes persistentvolumes priorityclasses storageclasses \
    validatingadmissionpolicies validatingadmissionpolicybindings validatingwebhookconfigurations";

/// The URL path of an object, or of its collection if `name` is empty.
///
/// `resource` is a well-known plural such as `deployments`, or else in full: `example.com/v1/widgets`.
/// The namespace is left out if it is empty or the resource is known to have none.
pub fn resource_path(resource: &str, namespace: &str, name: &str) -> String {
    let among = |plurals: &str| plurals.split(' ').any(|plural| plural == resource);
    let known = || GROUPS.iter().find(|(_, plurals)| among(plurals)).map(|(group, _)| (*group, resource));
    let (root, plural) = match resource.rsplit_once('/').or_else(known) {
        Some((group, plural)) => (format!("/apis/{group}"), plural),
        None => ("/api/v1".to_owned(), resource),
    };
    let scope = if namespace.is_empty() || among(CLUSTER_SCOPED) { "" } else { &format!("/namespaces/{namespace}") };
    format!("{root}{scope}/{plural}/{name}").trim_end_matches('/').to_owned()
}

/// Acts as the plane's administrator, whose requests stay out of the audit log.
#[derive(Clone)]
pub struct Api {
    agent: ureq::Agent,
    url: String,
}

impl Api {
    pub(crate) fn new(url: &str, certificates: &Certificates) -> Self {
        let config = ureq::Agent::config_builder()
            .proxy(None)
            .http_status_as_error(false)
            .tls_config(certificates.client_config())
            .max_idle_connections(64)
            .max_idle_connections_per_host(64)
            .timeout_connect(Some(Duration::from_secs(60)));
        Self { agent: config.build().new_agent(), url: url.to_owned() }
    }

    pub(crate) fn send<'a>(
        &self,
        method: &str,
        path: &str,
        headers: impl Iterator<Item = (&'a str, &'a str)>,
        body: &[u8],
    ) -> Result<Response, ureq::Error> {
        send(&self.agent, method, &format!("{}{path}", self.url), headers, body)
    }

    /// Any request, with a body of type `application/<media>` unless it is null. Status 0 if nothing answers.
    pub fn call(&self, method: &str, path: &str, media: &str, body: &Value) -> (u16, Value) {
        let media = format!("application/{media}");
        let headers = [("authorization", "Bearer admin-token"), ("content-type", &media)];
        let body = if body.is_null() { String::new() } else { body.to_string() };
        match self.send(method, path, headers.into_iter(), body.as_bytes()).and_then(Reply::read) {
            Ok(reply) => (reply.status, reply.json()),
            Err(error) => (0, error.to_string().into()),
        }
    }

    /// Like [`Api::call`], but panics unless it succeeds.
    #[track_caller]
    pub fn must(&self, method: &str, path: &str, media: &str, body: &Value) -> Value {
        let (status, reply) = self.call(method, path, media, body);
        assert!((200..300).contains(&status), "{method} {path}: {status} {reply}");
        reply
    }

    /// The object or list at `path`, or null if there is none.
    #[track_caller]
    pub fn get(&self, path: &str) -> Value {
        match self.call("GET", path, "json", &Value::Null) {
            (200, object) => object,
            (404, _) => Value::Null,
            (status, reply) => panic!("GET {path}: {status} {reply}"),
        }
    }

    /// Creates `object` in the collection at `path`, as `kubectl create` would.
    #[track_caller]
    pub fn create(&self, path: &str, object: &Value) -> Value {
        self.must("POST", &format!("{path}?fieldManager=kubectl-create"), "json", object)
    }

    /// A merge patch by the field manager `manager`.
    #[track_caller]
    pub fn patch(&self, path: &str, manager: &str, change: &Value) -> Value {
        self.must("PATCH", &format!("{path}?fieldManager={manager}"), "merge-patch+json", change)
    }

    /// A forced server-side apply by the field manager `manager`.
    #[track_caller]
    pub fn apply(&self, path: &str, manager: &str, object: &Value) -> Value {
        self.must("PATCH", &format!("{path}?fieldManager={manager}&force=true"), "apply-patch+yaml", object)
    }

    /// Deletes an object or a whole collection, and dependants in the background.
    #[track_caller]
    pub fn delete(&self, path: &str) {
        self.must("DELETE", &format!("{path}?propagationPolicy=Background"), "json", &Value::Null);
    }

    /// Whether `user` may do what these `resourceAttributes` of a SubjectAccessReview describe.
    pub fn allows(&self, user: &str, attributes: &Value) -> bool {
        let review = json!({"spec": {"user": user, "resourceAttributes": attributes}});
        self.create("/apis/authorization.k8s.io/v1/subjectaccessreviews", &review)["status"]["allowed"] == true
    }
}
