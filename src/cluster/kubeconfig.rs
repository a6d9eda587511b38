//! Reads a kubeconfig's context as kubectl does: its server, proxy, authority and client certificate.
//!
//! kube's own reading applies `NO_PROXY` to `proxy-url`, proxies loopback, and fails on lists that Go accepts.

use crate::network::connector::Server;
use crate::network::proxy::Convention;
use crate::network::tls::{self, Identity, Trust};
use crate::network::{Proxy, Reach, unbracketed};
use base64::prelude::{BASE64_STANDARD, Engine};
use http::Uri;
use kube::Config;
use kube::config::{AuthInfo, Cluster, ExecConfig, ExecInteractiveMode, Kubeconfig, KubeconfigError};
use secrecy::ExposeSecret as _;
use serde_json::{Value, json};
use std::io;
use std::path::Path;
use std::process::{Command, Stdio};

pub struct Settings {
    /// The URL, the namespace and the user.
    pub config: Config,
    /// The kubeconfig's entry. A Pod's own account has none.
    cluster: Option<Cluster>,
}

impl Settings {
    pub fn of_pod(config: Config) -> Self {
        Self { config, cluster: None }
    }

    pub fn of_context(kubeconfig: Kubeconfig, name: Option<String>) -> io::Result<Self> {
        let Kubeconfig { contexts, clusters, auth_infos, current_context, .. } = kubeconfig;
        let name = name.or(current_context).filter(|name| !name.is_empty());
        let name = name.ok_or_else(|| io::Error::other("it has no current context"))?;
        let context = contexts.into_iter().find(|named| named.name == name).and_then(|named| named.context);
        let context = context.ok_or_else(|| io::Error::other(format!("it has no context {name:?}")))?;
        let cluster = clusters.into_iter().find(|named| named.name == context.cluster).and_then(|named| named.cluster);
        let cluster = cluster.ok_or_else(|| io::Error::other(format!("it has no cluster {:?}", context.cluster)))?;
        let server = given(&cluster.server).ok_or_else(|| io::Error::other("its cluster has no server"))?;
        let user = auth_infos.into_iter().find(|named| Some(&named.name) == context.user.as_ref());
        // A scheme that was left out by mistake must not send a token in the clear.
        let user = user.filter(|_| server.contains("://"));
        let mut user = user.and_then(|named| named.auth_info).unwrap_or_default();
        user.token.take_if(|token| token.expose_secret().is_empty());
        for field in [&mut user.token_file, &mut user.username, &mut user.impersonate] {
            field.take_if(|text| text.is_empty());
        }
        if let Some(plugin) = user.exec.as_mut().filter(|plugin| plugin.provide_cluster_info) {
            plugin.cluster = Some((&cluster).try_into().map_err(io::Error::other)?);
        }
        let mut config = Config::new(server_url(server)?);
        config.default_namespace = given(&context.namespace).unwrap_or("default").to_owned();
        config.auth_info = user;
        Ok(Self { config, cluster: Some(cluster) })
    }

    pub fn host(&self) -> &str {
        unbracketed(self.config.cluster_url.host().unwrap_or_default())
    }

    /// Unless the user `has_token`, this may run its credential plugin for a certificate, which blocks.
    pub fn server(&self, reach: Reach, has_token: bool) -> io::Result<Server> {
        let url = &self.config.cluster_url;
        let is_https = url.scheme_str() == Some("https");
        let host = self.host().to_owned();
        let port = url.port_u16().unwrap_or(if is_https { 443 } else { 80 });
        let proxy = match self.cluster.as_ref().map(|cluster| given(&cluster.proxy_url)) {
            Some(Some(url)) => Some(Proxy::parse(url)?),
            Some(None) => Convention::Kubectl.proxy_for(is_https, &host, port)?,
            // A Pod's proxy is for Git. Its own API server is always in reach, and `NO_PROXY` seldom lists it.
            None => None,
        };
        let name = self.cluster.as_ref().and_then(|cluster| given(&cluster.tls_server_name)).unwrap_or(&host);
        let tls = tls::config(self.trust()?, identity(&self.config.auth_info, has_token)?)?;
        Ok(Server { tls_name: is_https.then(|| name.to_owned()), host, port, tls, reach, proxy })
    }

    fn trust(&self) -> io::Result<Trust> {
        let Some(cluster) = &self.cluster else {
            return Ok(Trust::File(self.config.root_cert_file.clone().unwrap_or_default()));
        };
        if cluster.insecure_skip_tls_verify == Some(true) {
            return Ok(Trust::Anyone);
        }
        let name = "certificate-authority";
        Ok(match content(name, given(&cluster.certificate_authority_data), given(&cluster.certificate_authority))? {
            Some(pem) => Trust::Only(tls::certificates(name, &pem)?),
            None => Trust::SystemAnd(Vec::new()),
        })
    }
}

/// The file that is named; or else those that `KUBECONFIG` lists, where the first wins; or else `~/.kube/config`.
pub fn read(named: Option<&Path>) -> Result<Kubeconfig, KubeconfigError> {
    let list = std::env::var_os("KUBECONFIG").unwrap_or_default();
    let mut files: Vec<_> = std::env::split_paths(&list).filter(|file| !file.as_os_str().is_empty()).collect();
    if let Some(named) = named {
        files = vec![named.into()];
    } else if files.is_empty() {
        files.push(std::env::home_dir().ok_or(KubeconfigError::FindPath)?.join(".kube/config"));
    } else if files.iter().any(|file| file.exists()) {
        files.retain(|file| file.try_exists().unwrap_or(true));
    }
    files.iter().try_fold(Kubeconfig::default(), |earlier, file| earlier.merge(read_file(file)?))
}

fn read_file(file: &Path) -> Result<Kubeconfig, KubeconfigError> {
    let mut kubeconfig = Kubeconfig::read_from(file)?;
    // kubectl writes an empty `current-context` into each file that has none.
    kubeconfig.current_context.take_if(|name| name.is_empty());
    let clusters = kubeconfig.clusters.iter_mut().filter_map(|named| named.cluster.as_mut());
    let users = kubeconfig.auth_infos.iter_mut().filter_map(|named| named.auth_info.as_mut());
    let of_users = users.flat_map(|user| [&mut user.token_file, &mut user.client_certificate, &mut user.client_key]);
    for path in clusters.map(|cluster| &mut cluster.certificate_authority).chain(of_users) {
        // kube has resolved an empty path to the file's folder.
        path.take_if(|path| Some(Path::new(path.as_str())) == file.parent());
    }
    Ok(kubeconfig)
}

/// To Go, an empty field is an absent one.
fn given(field: &Option<String>) -> Option<&str> {
    field.as_deref().filter(|text| !text.is_empty())
}

/// A bare `host:port` is plain HTTP. No error repeats the URL, which may hold a password.
fn server_url(server: &str) -> io::Result<Uri> {
    let (scheme, rest) = server.split_once("://").unwrap_or(("http", server));
    let url = format!("{}://{rest}", scheme.to_ascii_lowercase()).parse::<Uri>().ok();
    url.filter(|url| matches!(url.scheme_str(), Some("http" | "https")))
        .ok_or_else(|| io::Error::other("its server is not an http or https URL"))
}

/// The field `NAME-data`, or else the file that the field `NAME` names.
fn content(name: &str, data: Option<&str>, file: Option<&str>) -> io::Result<Option<Vec<u8>>> {
    let found = match (data, file) {
        (Some(data), _) => {
            BASE64_STANDARD.decode(data.replace(['\r', '\n'], "")).map_err(|_| format!("{name}-data is not base64"))
        }
        (_, Some(file)) => std::fs::read(file).map_err(|error| format!("cannot read the {name} {file}: {error}")),
        _ => return Ok(None),
    };
    found.map(Some).map_err(io::Error::other)
}

fn identity(user: &AuthInfo, has_token: bool) -> io::Result<Option<Identity>> {
    let name = "client-certificate";
    let pair = match (content(name, given(&user.client_certificate_data), given(&user.client_certificate))?, &user.exec)
    {
        (Some(certificate), _) => {
            let data = user.client_key_data.as_ref().map(|key| key.expose_secret()).filter(|key| !key.is_empty());
            let key = content("client-key", data, given(&user.client_key))?;
            Some((certificate, key.ok_or_else(|| io::Error::other("its client-certificate has no client-key"))?))
        }
        (None, Some(plugin)) if !has_token => certificate_from(plugin)?,
        (None, _) => None,
    };
    pair.map(|(certificate, key)| Identity::new(tls::certificates(name, &certificate)?, &key)).transpose()
}

/// The certificate and key that a credential plugin gives. kube hands them only to its own TLS.
fn certificate_from(plugin: &ExecConfig) -> io::Result<Option<(Vec<u8>, Vec<u8>)>> {
    let interactive = plugin.interactive_mode != Some(ExecInteractiveMode::Never);
    let spec = json!({"interactive": interactive, "cluster": plugin.cluster});
    let request = json!({"apiVersion": plugin.api_version, "kind": "ExecCredential", "spec": spec});
    let variables = plugin.env.iter().flatten().filter_map(|entry| entry.get("name").zip(entry.get("value")));
    let terminal = || if interactive { Stdio::inherit() } else { Stdio::null() };
    let mut command = Command::new(plugin.command.as_deref().unwrap_or_default());
    command.args(plugin.args.iter().flatten()).envs(variables).env("KUBERNETES_EXEC_INFO", request.to_string());
    let output = command.stdin(terminal()).stderr(terminal()).output()?;
    let answer = serde_yaml::from_slice::<Value>(&output.stdout).ok().filter(|_| output.status.success());
    let answer = answer.ok_or_else(|| io::Error::other(PLUGIN_FAILED))?;
    let field = |name| answer["status"][name].as_str().map(Vec::from);
    Ok(field("clientCertificateData").zip(field("clientKeyData")))
}

pub const PLUGIN_FAILED: &str = "its credential plugin failed or gave no credential; run `kubectl version` to see why";
