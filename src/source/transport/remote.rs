//! A remote repository with its credentials, and the stream type that transports return.

use super::login;
use crate::source::access::Access;
use crate::source::address::Endpoint;
use git2::transport::SmartSubtransportStream;

pub type Stream = Box<dyn SmartSubtransportStream>;

pub struct Remote {
    pub endpoint: Endpoint,
    pub(super) access: Access,
    pub(super) logins: login::Logins,
}
