//! TLS that accepts the certificates and keys which kubectl and Git accept.
//!
//! rustls runs the protocol and verifies first. It rejects version 1 certificates, a server certificate that is its
//! own CA, and several key types, so OpenSSL, which SSH needs anyway, verifies whatever rustls rejects.

mod pem;
mod signature;
mod trust;

pub use pem::{certificates, provider};
pub use signature::Identity;
pub use trust::{Rejection, Trust};

use pem::without_bom;
use rustls::ClientConfig;
use rustls::sign::SingleCertAndKey;
use std::io;
use std::sync::Arc;

pub fn config(trust: Trust, identity: Option<Identity>) -> io::Result<Arc<ClientConfig>> {
    let provider = Arc::new(provider());
    let verifier = Arc::new(trust::Verifier::new(trust, provider.signature_verification_algorithms));
    let builder = ClientConfig::builder_with_provider(provider).with_safe_default_protocol_versions();
    let builder = builder.map_err(io::Error::other)?.dangerous().with_custom_certificate_verifier(verifier);
    Ok(Arc::new(match identity {
        Some(identity) => builder.with_client_cert_resolver(Arc::new(SingleCertAndKey::from(identity.0))),
        None => builder.with_no_client_auth(),
    }))
}

/// Describes a TLS failure. Returns `None` if `error` is not one.
pub fn failure(error: &io::Error) -> Option<String> {
    let cause: &rustls::Error = error.get_ref()?.downcast_ref()?;
    Some(Rejection::within(error).map_or_else(|| format!("TLS failed: {cause}"), Rejection::to_string))
}
