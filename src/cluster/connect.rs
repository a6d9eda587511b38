//! Finding credentials, and keeping them current.

use super::kubeconfig::{self, PLUGIN_FAILED, Settings};
use super::locked;
use crate::model::{Code, SyncError};
use crate::network::connector::{Connector, root_cause};
use crate::network::http::USER_AGENT;
use crate::network::{Proxy, Reach};
use http::{HeaderValue, header};
use hyper_util::rt::{TokioExecutor, TokioTimer};
use kube::client::ConfigExt as _;
use kube::config::{AuthInfo, Kubeconfig};
use kube::{Client, Config};
use std::path::PathBuf;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};
use tower::{BoxError, ServiceBuilder, ServiceExt as _};

/// An exec plugin may wait for a person to log in.
const LOGIN_TIME: Duration = Duration::from_secs(120);
const TOKEN_REREAD: Duration = Duration::from_secs(60);

/// How this process reaches clusters.
#[derive(Clone, Debug)]
pub struct Access {
    /// `None` means `KUBECONFIG`, then `~/.kube/config`, then the Pod's ServiceAccount.
    pub kubeconfig: Option<PathBuf>,
    pub context: Option<String>,
    /// The most requests in flight to one server.
    pub concurrency: usize,
}

impl Access {
    pub const DEFAULT_CONCURRENCY: usize = 64;

    /// The namespace of the context or the Pod, found without running a credential plugin.
    pub async fn default_namespace(&self, target: &Target) -> Result<String, SyncError> {
        Ok(load(self, target)?.config.default_namespace)
    }

    /// The header with the context's bearer token, for which a credential plugin may run. `None` if it has none.
    pub async fn bearer_header(&self) -> Result<Option<HeaderValue>, SyncError> {
        let mut config = load(self, &Target::Own)?.config;
        if let Some(file) = TokenFile::take_from(&mut config.auth_info)? {
            return Ok(Some(locked(&file.header).0.clone()));
        }
        let failed = || unusable(format!("cannot use the kubeconfig: {PLUGIN_FAILED}"));
        let layer =
            tokio::task::spawn_blocking(move || config.auth_layer().ok()).await.ok().flatten().ok_or_else(failed)?;
        let header_of = tower::service_fn(|request: http::Request<kube::client::Body>| {
            std::future::ready(Ok::<_, BoxError>(http::Response::new(
                request.headers().get(header::AUTHORIZATION).cloned(),
            )))
        });
        let service = ServiceBuilder::new().option_layer(layer).service(header_of);
        let header = service.oneshot(http::Request::new(kube::client::Body::empty())).await.map_err(|_| failed())?;
        Ok(header.into_body().filter(|header| header.as_bytes().starts_with(b"Bearer ")))
    }
}

#[derive(Clone, PartialEq, Eq, Hash)]
pub enum Target {
    Own,
    Context(String),
    /// The text of a kubeconfig.
    Kubeconfig {
        text: String,
        reach: Reach,
        /// Whether it may run a program and read files.
        is_trusted: bool,
    },
}

pub struct Link {
    access: Access,
    target: Target,
    current: Mutex<Arc<Session>>,
    reloading: tokio::sync::Mutex<()>,
}

pub struct Session {
    pub client: Client,
    pub namespace: String,
    pub address: String,
    opened: Instant,
    token: Option<TokenFile>,
}

/// Read here because kube neither trims the file nor reads it again after a 401.
struct TokenFile {
    path: PathBuf,
    header: Mutex<(HeaderValue, Instant)>,
}

impl Link {
    pub async fn open(access: Access, target: Target) -> Result<Self, SyncError> {
        let current = Mutex::new(Arc::new(Session::open(&access, &target).await?));
        Ok(Self { access, target, current, reloading: tokio::sync::Mutex::default() })
    }

    pub fn target(&self) -> &Target {
        &self.target
    }

    pub fn current(&self) -> Arc<Session> {
        locked(&self.current).clone()
    }

    /// Reloads the credentials, once for all the requests that failed with the session `failed`.
    pub async fn reload(&self, failed: &Arc<Session>) {
        let _turn = self.reloading.lock().await;
        if !Arc::ptr_eq(failed, &self.current()) || failed.opened.elapsed() < Duration::from_millis(500) {
            return;
        }
        match Session::open(&self.access, &self.target).await {
            Ok(session) if session.address == failed.address => *locked(&self.current) = Arc::new(session),
            // Someone ran `kubectl config use-context`. Following would sync to another cluster.
            Ok(session) => tracing::warn!("the kubeconfig now names {}; restart to follow it", session.address),
            Err(problem) => tracing::warn!("cannot reload the cluster credentials: {problem}"),
        }
    }
}

impl Session {
    async fn open(access: &Access, target: &Target) -> Result<Self, SyncError> {
        let mut settings = load(access, target)?;
        let reach = if let Target::Kubeconfig { reach, .. } = target { reach.clone() } else { Reach::Anywhere };
        reach.admit_name(settings.host()).map_err(|refused| SyncError::new(Code::Config, refused.to_string()))?;
        let config = &mut settings.config;
        let namespace = config.default_namespace.clone();
        let address = address_of(config);
        let token = TokenFile::take_from(&mut config.auth_info)?;
        // Building a client runs the exec plugin, which blocks.
        let built = tokio::time::timeout(LOGIN_TIME, tokio::task::spawn_blocking(|| client(settings, reach))).await;
        let cause = match built {
            Ok(Ok(Ok(client))) => return Ok(Self { client, namespace, address, opened: Instant::now(), token }),
            Ok(Ok(Err(cause))) => cause,
            Ok(Err(_)) | Err(_) => "its credential plugin did not finish".into(),
        };
        Err(unusable(format!("cannot use the kubeconfig for {address}: {cause}")))
    }

    pub fn authorization(&self) -> Option<HeaderValue> {
        let token = self.token.as_ref()?;
        let mut header = locked(&token.header);
        if header.1.elapsed() > TOKEN_REREAD
            && let Ok(fresh) = TokenFile::read(&token.path)
        {
            *header = (fresh, Instant::now());
        }
        Some(header.0.clone())
    }
}

impl TokenFile {
    /// As for kubectl, the file wins, and a token beside it counts only if the file cannot be read.
    fn take_from(user: &mut AuthInfo) -> Result<Option<Self>, SyncError> {
        match user.token_file.take().map(|path| Self::open(path.into())) {
            Some(Ok(file)) => {
                user.token = None;
                Ok(Some(file))
            }
            Some(Err(problem)) if user.token.is_none() => Err(problem),
            _ => Ok(None),
        }
    }

    fn open(path: PathBuf) -> Result<Self, SyncError> {
        Ok(Self { header: Mutex::new((Self::read(&path)?, Instant::now())), path })
    }

    fn read(path: &PathBuf) -> Result<HeaderValue, SyncError> {
        let cannot = |cause: &dyn std::fmt::Display| unusable(format!("cannot read the token in {path:?}: {cause}"));
        let token = std::fs::read_to_string(path).map_err(|error| cannot(&error))?;
        if token.trim().is_empty() {
            return Err(cannot(&"the file is empty"));
        }
        let mut header = HeaderValue::try_from(format!("Bearer {}", token.trim())).map_err(|error| cannot(&error))?;
        header.set_sensitive(true);
        Ok(header)
    }
}

fn unusable(message: String) -> SyncError {
    SyncError::new(Code::Cluster, message)
}

/// Describes an error, but hides kube's message for a failed plugin, which includes its output and environment.
pub fn describe(error: &kube::Error) -> String {
    if matches!(error, kube::Error::Auth(_)) { PLUGIN_FAILED.into() } else { root_cause(error) }
}

fn address_of(config: &Config) -> String {
    let url = &config.cluster_url;
    let port = url.port().map(|port| format!(":{port}")).unwrap_or_default();
    let scheme = url.scheme_str().unwrap_or("https");
    let host = url.host().unwrap_or_default();
    format!("{scheme}://{host}{port}{}", url.path().trim_end_matches('/'))
}

fn load(access: &Access, target: &Target) -> Result<Settings, SyncError> {
    let (kubeconfig, context) = match target {
        Target::Kubeconfig { text, reach, is_trusted } => (parse(text, reach, *is_trusted)?, None),
        Target::Context(context) => (read(access)?, Some(context.clone())),
        Target::Own if is_in_pod(access) => {
            let config =
                Config::incluster().map_err(|error| unusable(format!("cannot use the Pod's account: {error}")));
            return config.map(Settings::of_pod);
        }
        Target::Own => (read(access)?, access.context.clone()),
    };
    Settings::of_context(kubeconfig, context).map_err(|error| {
        unusable(format!("cannot use the kubeconfig: {error}; `kubectl config get-contexts` lists its contexts"))
    })
}

fn is_in_pod(access: &Access) -> bool {
    let is_set = |name| std::env::var_os(name).is_some_and(|value| !value.is_empty());
    let has_own_file = std::env::home_dir().is_some_and(|home| home.join(".kube/config").exists());
    let is_named = access.kubeconfig.is_some() || access.context.is_some() || is_set("KUBECONFIG");
    is_set("KUBERNETES_SERVICE_HOST") && !is_named && !has_own_file
}

fn read(access: &Access) -> Result<Kubeconfig, SyncError> {
    use kube::config::KubeconfigError::{FindPath, ReadConfig};
    let advice = "pass --kubeconfig FILE or set KUBECONFIG";
    match kubeconfig::read(access.kubeconfig.as_deref()) {
        Ok(kubeconfig) => Ok(kubeconfig),
        Err(ReadConfig(cause, path)) => {
            Err(unusable(format!("cannot read the kubeconfig {}: {cause}; {advice}", path.display())))
        }
        Err(FindPath) => Err(unusable(format!("there is no kubeconfig; {advice}"))),
        // The parser's message quotes the file.
        Err(_) => Err(unusable("the kubeconfig is malformed; `kubectl config view` says where".into())),
    }
}

fn parse(text: &str, reach: &Reach, is_trusted: bool) -> Result<Kubeconfig, SyncError> {
    let refused = |why: &str| SyncError::new(Code::Reference, format!("the kubeconfig in the Secret {why}"));
    let kubeconfig = Kubeconfig::from_yaml(text).map_err(|_| refused("is malformed"))?;
    let mut users = kubeconfig.auth_infos.iter().filter_map(|named| named.auth_info.as_ref());
    let mut clusters = kubeconfig.clusters.iter().filter_map(|named| named.cluster.as_ref());
    let reaches_out = users.any(|user| {
        let files = [&user.token_file, &user.client_certificate, &user.client_key];
        user.exec.is_some() || user.auth_provider.is_some() || files.iter().any(|file| file.is_some())
    }) || clusters
        .any(|it| it.certificate_authority.is_some() || it.proxy_url.is_some() && *reach != Reach::Anywhere);
    if reaches_out && !is_trusted {
        return Err(refused("has an exec plugin, auth provider, proxy or file reference; put its credentials inline"));
    }
    Ok(kubeconfig)
}

fn client(settings: Settings, reach: Reach) -> Result<Client, String> {
    let authentication = settings.config.auth_layer().map_err(|error| describe(&error))?;
    let server = settings.server(reach, authentication.is_some()).map_err(|error| error.to_string())?;
    let mut config = settings.config;
    config.headers.push((header::USER_AGENT, HeaderValue::from_static(USER_AGENT)));
    let proxy_login = server.forwarder().and_then(Proxy::authorization).and_then(|login| login.try_into().ok());
    config.headers.extend(proxy_login.map(|login| (header::PROXY_AUTHORIZATION, login)));
    let pool = hyper_util::client::legacy::Client::builder(TokioExecutor::new())
        .pool_timer(TokioTimer::new())
        .pool_idle_timeout(Duration::from_secs(60))
        .http1_max_buf_size(32 << 10)
        .build(Connector(Arc::new(server)));
    let service = ServiceBuilder::new()
        .layer(config.base_uri_layer())
        .option_layer(authentication)
        .layer(config.extra_headers_layer().map_err(|error| describe(&error))?)
        .map_err(BoxError::from)
        .service(pool);
    Ok(Client::new(service, config.default_namespace))
}
