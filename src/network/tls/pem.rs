//! PEM certificate parsing, and the crypto provider for rustls.

use rustls::crypto::CryptoProvider;
use rustls::crypto::ring::kx_group::{SECP256R1, SECP384R1, X25519};
use rustls::pki_types::CertificateDer;
use rustls::pki_types::pem::PemObject as _;
use std::io;

#[expect(deprecated, reason = "ring lacks post-quantum key exchange, but it is the one provider in this build")]
pub fn provider() -> CryptoProvider {
    // The first group is the one that is used. With P-384 there, both sides would take several times as long.
    CryptoProvider { kx_groups: vec![X25519, SECP256R1, SECP384R1], ..rustls::crypto::ring::default_provider() }
}

/// The certificates in a PEM file, which may hold other things too. `name` names the file in errors.
pub fn certificates(name: &str, pem: &[u8]) -> io::Result<Vec<CertificateDer<'static>>> {
    let found: Vec<_> = CertificateDer::pem_slice_iter(without_bom(pem)).flatten().collect();
    if found.is_empty() { Err(io::Error::other(format!("{name} is not a PEM certificate"))) } else { Ok(found) }
}

pub fn without_bom(pem: &[u8]) -> &[u8] {
    pem.strip_prefix("\u{feff}".as_bytes()).unwrap_or(pem)
}
