//! Argo CD's repository and cluster Secrets: which one serves an address, and their keys as a Sync reads them.

use super::registered::{self, OWN_NAME, OWN_SERVER, key};
use crate::api::sync::{KeysRef, NameRef};
use crate::compat::converted::scheme_length;
use crate::compat::settings::Found;
use crate::model::SecretData;
use crate::model::project::comparable;
use serde_json::{Map, Value, json};

/// Argo CD's keys that a Sync has other names for.
const RENAMED: [(&str, &str); 4] = [
    ("sshPrivateKey", "identity"),
    ("tlsClientCertData", "tls.crt"),
    ("tlsClientCertKey", "tls.key"),
    ("githubAppEnterpriseBaseUrl", "githubAppBaseURL"),
];
/// The keys with which a repository does not inherit a login.
const LOGINS: [&str; 6] =
    ["username", "password", "bearerToken", "sshPrivateKey", "tlsClientCertData", "githubAppPrivateKey"];
const CLOUD_LOGINS: [&str; 3] =
    ["gcpServiceAccountKey", "useAzureWorkloadIdentity", "azureServicePrincipalClientSecret"];

/// `data` with the keys of a Sync's credentials added, or with `kubeconfig` if it describes a cluster.
pub fn as_keys(data: SecretData) -> SecretData {
    let renamed = RENAMED.iter().filter_map(|(theirs, ours)| Some(((*ours).into(), data.get(theirs)?.into())));
    let kubeconfig = kubeconfig(&data).map(|it| ("kubeconfig".into(), it.to_string().into()));
    let own = data.iter().map(|(key, value)| (key.to_owned(), value.to_vec()));
    // To Argo CD, an empty key is an absent one.
    renamed.chain(kubeconfig).chain(own).filter(|(_, value)| !value.is_empty()).collect()
}

fn kubeconfig(data: &SecretData) -> Option<Value> {
    let server = data.line("server")?;
    let text = data.get("config").filter(|text| !text.is_empty());
    let config: Value = text.map_or(Some(Value::Null), |text| serde_json::from_slice(text).ok())?;
    let pick = |fields: &[(&str, &str)]| {
        let given = |from| config.pointer(from).filter(|value| !value.is_null() && **value != "");
        fields.iter().filter_map(|(to, from)| Some(((*to).to_owned(), given(from)?.clone()))).collect::<Map<_, _>>()
    };
    let mut cluster = pick(&[
        ("certificate-authority-data", "/tlsClientConfig/caData"),
        ("insecure-skip-tls-verify", "/tlsClientConfig/insecure"),
        ("tls-server-name", "/tlsClientConfig/serverName"),
        ("proxy-url", "/proxyUrl"),
    ]);
    cluster.insert("server".into(), server.trim_end_matches('/').into());
    let user = pick(&[
        ("token", "/bearerToken"),
        ("username", "/username"),
        ("password", "/password"),
        ("client-certificate-data", "/tlsClientConfig/certData"),
        ("client-key-data", "/tlsClientConfig/keyData"),
    ]);
    plugin_of(&config).is_none().then(|| {
        json!({
            "apiVersion": "v1",
            "kind": "Config",
            "current-context": "argocd",
            "contexts": [{"name": "argocd", "context": {"cluster": "argocd", "user": "argocd"}}],
            "clusters": [{"name": "argocd", "cluster": cluster}],
            "users": [{"name": "argocd", "user": user}],
        })
    })
}

/// The field of a cluster's `config` that would run a program.
fn plugin_of(config: &Value) -> Option<&'static str> {
    ["execProviderConfig", "awsAuthConfig"].into_iter().find(|field| !config[field].is_null())
}

pub(super) fn project_of(spec: &Value) -> &str {
    spec["project"].as_str().filter(|name| !name.is_empty()).unwrap_or("default")
}

/// The Secrets that one Application may use.
pub(super) struct Registry<'a> {
    application: &'a Found,
    secrets: Vec<&'a Found>,
}

impl<'a> Registry<'a> {
    /// Argo CD reads only the Secrets of its own namespace, which no document names. Its projects are there, and
    /// Applications usually are. So a Secret elsewhere cannot redirect an Application.
    pub fn of(application: &'a Found, all: &'a [Found]) -> Self {
        let name = project_of(&application.body["spec"]);
        let own = application.id.namespace.as_str();
        let homes = registered::homes(registered::projects(all, name).first().map_or(own, |it| &it.id.namespace));
        let rank = |secret: &Found| homes.iter().position(|home| *home == secret.id.namespace);
        let mut secrets: Vec<_> = all.iter().filter(|it| it.id.is_secret() && rank(it).is_some()).collect();
        secrets.sort_by_key(|secret| (rank(secret), &secret.id.name));
        Self { application, secrets }
    }

    fn of_type(&self, wanted: &'static str) -> impl Iterator<Item = &'a Found> {
        self.secrets.iter().copied().filter(move |secret| registered::is_of_type(secret, wanted))
    }

    fn reference(&self, secret: &Found) -> NameRef {
        let namespace = Some(secret.id.namespace.clone()).filter(|it| *it != self.application.id.namespace);
        NameRef { name: secret.id.name.clone(), namespace }
    }

    /// The repository's own Secret if it has a login, or else the template with the longest prefix of `url`.
    pub fn credentials(&self, url: &str) -> Result<Option<KeysRef>, String> {
        let url = comparable(url);
        let address = |secret: &Found| {
            let written = key(secret, "url")?;
            // A chart's registry is written with no scheme.
            let is_bare = is_set(secret, "enableOCI") && !url.starts_with("oci://");
            Some(comparable(written.strip_prefix("oci://").filter(|_| is_bare).unwrap_or(&written)))
        };
        let of_project = |project: Option<&str>| {
            self.of_type("repository")
                .find(|it| address(it).as_ref() == Some(&url) && key(it, "project").as_deref() == project)
        };
        let own = of_project(Some(project_of(&self.application.body["spec"]))).or_else(|| of_project(None));
        let templates = self.of_type("repo-creds").filter_map(|secret| Some((address(secret)?, secret)));
        let fitting = templates.filter(|(prefix, _)| is_prefix(prefix, &url));
        let template = fitting.min_by_key(|(prefix, _)| std::cmp::Reverse(prefix.len())).map(|(_, secret)| secret);
        let has_login = |secret: &&Found| LOGINS.iter().chain(&CLOUD_LOGINS).any(|name| is_set(secret, name));
        let Some(secret) = own.filter(has_login).or(template).or(own.filter(|it| is_set(it, "proxy"))) else {
            return Ok(None);
        };
        match CLOUD_LOGINS.iter().find(|name| is_set(secret, name)) {
            Some(name) => {
                Err(format!("{} logs in with {name}, which is not supported; give it a password or key", secret.id))
            }
            None => Ok(Some(KeysRef { dir: None, secret_ref: Some(self.reference(secret)) })),
        }
    }

    /// The Secret of the cluster whose `name` or `server` is `wanted`, or `None` for Argo CD's own cluster.
    pub fn cluster(&self, field: &str, wanted: &str) -> Result<Option<NameRef>, String> {
        let read = |secret: &Found, field| key(secret, field).map(|text| text.trim_end_matches('/').to_owned());
        let mut fitting = self.of_type("cluster").filter(|secret| read(secret, field).as_deref() == Some(wanted));
        let Some(secret) = fitting.next() else {
            let unknown = format!("no cluster Secret of Argo CD has this {field}; add one to the repository");
            return if [OWN_NAME, OWN_SERVER].contains(&wanted) { Ok(None) } else { Err(unknown) };
        };
        let id = &secret.id;
        let is_rival = |it: &&Found| it.id.namespace == id.namespace && read(it, "server") != read(secret, "server");
        if let Some(rival) = fitting.find(is_rival) {
            return Err(format!("{id} and {} have this name; rename one", rival.id));
        }
        let config: Value = key(secret, "config").and_then(|text| serde_json::from_str(&text).ok()).unwrap_or_default();
        let has_login =
            ["bearerToken", "username"].iter().any(|it| config[it].as_str().is_some_and(|it| !it.is_empty()));
        match (read(secret, "server").as_deref() == Some(OWN_SERVER), plugin_of(&config)) {
            _ if is_set(secret, "namespaces") => {
                Err(format!("{id} has `namespaces`, which is not enforced; list them in the AppProject's destinations"))
            }
            (true, _) if has_login => Err(format!("{id} has a login for the agent's own cluster; remove it")),
            (true, _) => Ok(None),
            (false, Some(plugin)) => Err(format!("{id} has {plugin}, and no plugin is run; give it a bearerToken")),
            (false, None) => Ok(Some(self.reference(secret))),
        }
    }
}

fn is_set(secret: &Found, name: &str) -> bool {
    key(secret, name).is_some_and(|text| !text.eq_ignore_ascii_case("false"))
}

/// Unlike in Argo CD, a prefix must have the whole host, so that no login goes to a host with a longer name.
fn is_prefix(prefix: &str, url: &str) -> bool {
    let has_path = prefix[scheme_length(prefix)..].contains('/');
    url.strip_prefix(prefix).is_some_and(|rest| has_path || rest.is_empty() || rest.starts_with('/'))
}
