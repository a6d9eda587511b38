//! The login of `espalier ui`: other users of the machine can reach loopback too, but have not seen the link.

use crate::model::SyncError;
use crate::web::seal::new_secret;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use subtle::ConstantTimeEq as _;

pub struct OneTimeLink {
    /// The user's name, as the kubeconfig's cluster gives it.
    pub(in crate::web) user: String,
    /// Their name where a cluster gives none.
    pub(in crate::web) agent: Arc<str>,
    /// A browser sends a cookie to every port of a host, but only below its path. So the path is a secret too.
    pub(in crate::web) folder: String,
    code: String,
    is_used: AtomicBool,
    session: String,
}

impl OneTimeLink {
    pub fn new(user: String, agent: Arc<str>) -> Result<Self, SyncError> {
        let folder = format!("/{}/", &new_secret()?[..16]);
        Ok(Self { user, agent, folder, code: new_secret()?, is_used: AtomicBool::default(), session: new_secret()? })
    }

    /// What follows the console's address.
    pub fn route(&self) -> String {
        format!("{}login?code={}", self.folder, self.code)
    }

    /// Returns the session, the first time that the code is right.
    pub(in crate::web) fn redeem(&self, code: &str) -> Option<&str> {
        let is_right: bool = code.as_bytes().ct_eq(self.code.as_bytes()).into();
        (is_right && !self.is_used.swap(true, Ordering::Relaxed)).then_some(&self.session)
    }

    pub(super) fn is_session(&self, id: &str) -> bool {
        id.as_bytes().ct_eq(self.session.as_bytes()).into()
    }
}
