//! The daemon's flags for the console.

use super::errors::usage;
use crate::model::SyncError;
use crate::model::units::DurationSpec;
use crate::network::confidential_url;
use crate::resolve::SyncResolver;
use crate::web::{Issuer, Login, Users};
use clap::ArgGroup;
use std::path::PathBuf;
use url::Url;

#[derive(clap::Args)]
#[command(next_help_heading = "The console")]
#[command(group = ArgGroup::new("login").args(["token_login", "oidc_issuer"]).multiple(true))]
pub struct ConsoleFlags {
    /// The address at which people reach the console, for the OpenID Connect login and the links in notifications
    #[arg(long, env = "ESPALIER_CONSOLE_URL", value_name = "URL", value_parser = public_address)]
    pub console_url: Option<Url>,
    /// Let users log in with a bearer token that the cluster accepts
    #[arg(long, env = "ESPALIER_TOKEN_LOGIN", conflicts_with = "once")]
    token_login: bool,
    /// Let users log in at this OpenID Connect provider, which must allow the redirect to CONSOLE-URL/callback
    #[arg(long, env = "ESPALIER_OIDC_ISSUER", value_name = "URL", value_parser = issuer, conflicts_with = "once")]
    #[arg(requires_all = ["oidc_client_id", "console_url"])]
    oidc_issuer: Option<String>,
    /// The console's client ID at that provider
    #[arg(long, env = "ESPALIER_OIDC_CLIENT_ID", value_name = "ID", requires = "oidc_issuer")]
    oidc_client_id: Option<String>,
    /// A file with its client secret, unless it is a public client
    #[arg(long, env = "ESPALIER_OIDC_CLIENT_SECRET_FILE", value_name = "FILE", requires = "oidc_issuer")]
    oidc_client_secret_file: Option<PathBuf>,
    /// The scopes to ask for beside openid [default: email, profile and groups, as far as the provider has them]
    #[arg(
        long,
        env = "ESPALIER_OIDC_SCOPES",
        value_name = "SCOPE,...",
        value_delimiter = ',',
        requires = "oidc_issuer"
    )]
    oidc_scopes: Option<Vec<String>>,
    /// The claim of the ID token that is the user's name
    #[arg(
        long,
        env = "ESPALIER_OIDC_USERNAME_CLAIM",
        value_name = "CLAIM",
        default_value = "email",
        requires = "oidc_issuer"
    )]
    oidc_username_claim: String,
    /// The claim that has the user's groups
    #[arg(
        long,
        env = "ESPALIER_OIDC_GROUPS_CLAIM",
        value_name = "CLAIM",
        default_value = "groups",
        requires = "oidc_issuer"
    )]
    oidc_groups_claim: String,
    /// What RBAC has before the user's name, such as oidc:
    #[arg(long, env = "ESPALIER_OIDC_USERNAME_PREFIX", value_name = "TEXT", requires = "oidc_issuer")]
    oidc_username_prefix: Option<String>,
    /// What RBAC has before each group
    #[arg(long, env = "ESPALIER_OIDC_GROUPS_PREFIX", value_name = "TEXT", requires = "oidc_issuer")]
    oidc_groups_prefix: Option<String>,
    /// How long a login lasts
    #[arg(long, env = "ESPALIER_SESSION_LENGTH", value_name = "DURATION", default_value = "8h", requires = "login")]
    session_length: DurationSpec,
    /// With no login, show every Sync to whoever can reach the port, and not only to loopback
    #[arg(long, env = "ESPALIER_OPEN_PAGE", conflicts_with = "once")]
    open_page: bool,
}

impl ConsoleFlags {
    /// Sessions are kept in `namespace`, if the agent runs in one.
    pub fn login(
        &self,
        is_listening: bool,
        resolver: &SyncResolver,
        namespace: Option<String>,
    ) -> Result<Login, SyncError> {
        let issuer = self.issuer()?;
        let has_login = self.token_login || issuer.is_some();
        if (has_login || self.open_page) && !is_listening {
            return Err(usage(
                "--token-login, --oidc-issuer and --open-page are for the console, so pass --listen too",
            ));
        }
        match (has_login, self.open_page) {
            (true, true) => Err(usage("--open-page is for a console with no login; leave it out")),
            (true, false) => {
                let users = Users::new(resolver.clone(), namespace, self.token_login, issuer, self.session_length.0);
                Ok(Login::Users(Box::new(users)))
            }
            (false, is_open) => Ok(Login::Nobody { is_open }),
        }
    }

    fn issuer(&self) -> Result<Option<Issuer>, SyncError> {
        let (Some(url), Some(client_id), Some(console)) = (&self.oidc_issuer, &self.oidc_client_id, &self.console_url)
        else {
            return Ok(None);
        };
        confidential_url(console.as_str()).map_err(|why| usage(format!("--console-url: {why}")))?;
        let issuer = Issuer {
            url: url.clone(),
            client_id: client_id.clone(),
            client_secret_file: self.oidc_client_secret_file.clone(),
            redirect: format!("{console}callback"),
            scopes: self.oidc_scopes.clone(),
            username_claim: self.oidc_username_claim.clone(),
            groups_claim: self.oidc_groups_claim.clone(),
            username_prefix: self.oidc_username_prefix.clone().unwrap_or_default(),
            groups_prefix: self.oidc_groups_prefix.clone().unwrap_or_default(),
        };
        issuer.client_secret().map_err(|problem| usage(problem.message))?;
        Ok(Some(issuer))
    }
}

/// Kept as it is written, since it must equal the provider's own spelling.
fn issuer(text: &str) -> Result<String, &'static str> {
    confidential_url(text).map(|_| text.into())
}

fn public_address(text: &str) -> Result<Url, &'static str> {
    let is_plain = |url: &Url| url.username().is_empty() && url.query().is_none() && url.fragment().is_none();
    let url = Url::parse(&format!("{}/", text.trim_end_matches('/'))).ok();
    let url = url.filter(|url| matches!(url.scheme(), "http" | "https") && url.password().is_none() && is_plain(url));
    url.ok_or("give an address such as https://espalier.example, with no login, ? or #")
}
