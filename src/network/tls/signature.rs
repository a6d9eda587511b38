//! Handshake signatures with OpenSSL: verifies the server's, and makes the client's.

use super::{provider, without_bom};
use openssl::error::ErrorStack;
use openssl::hash::MessageDigest;
use openssl::pkey::{HasPublic, Id, PKey, Private};
use openssl::rsa::Padding;
use openssl::sign::{self, RsaPssSaltlen};
use openssl::x509::X509;
use rustls::client::danger::HandshakeSignatureValid;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use rustls::sign::{CertifiedKey, Signer, SigningKey};
use rustls::{CertificateError, DigitallySignedStruct, Error, ProtocolVersion, SignatureAlgorithm, SignatureScheme};
use std::io;
use std::sync::Arc;

#[derive(Clone, Copy, Debug, PartialEq)]
enum Method {
    /// Holds the size of the curve, in bits.
    Ecdsa(u32),
    Ed25519,
    RsaPss,
    RsaPkcs1,
}

#[derive(Clone, Copy, Debug)]
struct Scheme(SignatureScheme, Method, fn() -> MessageDigest);

/// The supported schemes, in order of preference.
const SCHEMES: [Scheme; 10] = [
    Scheme(SignatureScheme::ECDSA_NISTP256_SHA256, Method::Ecdsa(256), MessageDigest::sha256),
    Scheme(SignatureScheme::ECDSA_NISTP384_SHA384, Method::Ecdsa(384), MessageDigest::sha384),
    Scheme(SignatureScheme::ECDSA_NISTP521_SHA512, Method::Ecdsa(521), MessageDigest::sha512),
    Scheme(SignatureScheme::ED25519, Method::Ed25519, MessageDigest::null),
    Scheme(SignatureScheme::RSA_PSS_SHA256, Method::RsaPss, MessageDigest::sha256),
    Scheme(SignatureScheme::RSA_PSS_SHA384, Method::RsaPss, MessageDigest::sha384),
    Scheme(SignatureScheme::RSA_PSS_SHA512, Method::RsaPss, MessageDigest::sha512),
    Scheme(SignatureScheme::RSA_PKCS1_SHA256, Method::RsaPkcs1, MessageDigest::sha256),
    Scheme(SignatureScheme::RSA_PKCS1_SHA384, Method::RsaPkcs1, MessageDigest::sha384),
    Scheme(SignatureScheme::RSA_PKCS1_SHA512, Method::RsaPkcs1, MessageDigest::sha512),
];

/// The smallest RSA key that Go accepts, in bits.
const MIN_RSA_KEY: u32 = 1024;

impl Scheme {
    fn suits(self, key: &PKey<impl HasPublic>, version: ProtocolVersion) -> bool {
        let is_old = version == ProtocolVersion::TLSv1_2;
        let is_rsa = key.id() == Id::RSA && key.bits() >= MIN_RSA_KEY;
        match self.1 {
            // TLS 1.2 does not tie the digest to the curve.
            Method::Ecdsa(bits) => key.id() == Id::EC && (key.bits() == bits || (is_old && key.bits() >= 256)),
            Method::Ed25519 => key.id() == Id::ED25519,
            Method::RsaPss => is_rsa,
            Method::RsaPkcs1 => is_rsa && is_old,
        }
    }

    fn verify(self, key: &PKey<impl HasPublic>, message: &[u8], signature: &[u8]) -> Result<bool, ErrorStack> {
        let mut verifier = sign::Verifier::new(self.2(), key)?;
        if self.1 == Method::RsaPss {
            verifier.set_rsa_padding(Padding::PKCS1_PSS)?;
            verifier.set_rsa_pss_saltlen(RsaPssSaltlen::DIGEST_LENGTH)?;
        }
        verifier.verify_oneshot(signature, message)
    }

    fn sign(self, key: &PKey<Private>, message: &[u8]) -> Result<Vec<u8>, ErrorStack> {
        let mut signer = match self.1 {
            Method::Ed25519 => sign::Signer::new_without_digest(key)?,
            _ => sign::Signer::new(self.2(), key)?,
        };
        if self.1 == Method::RsaPss {
            signer.set_rsa_padding(Padding::PKCS1_PSS)?;
            signer.set_rsa_pss_saltlen(RsaPssSaltlen::DIGEST_LENGTH)?;
        }
        signer.sign_oneshot_to_vec(message)
    }
}

pub fn supported_schemes() -> Vec<SignatureScheme> {
    SCHEMES.iter().map(|scheme| scheme.0).collect()
}

pub fn verify(
    version: ProtocolVersion,
    message: &[u8],
    certificate: &CertificateDer<'_>,
    signed: &DigitallySignedStruct,
) -> Result<HandshakeSignatureValid, Error> {
    let key = X509::from_der(certificate).and_then(|it| it.public_key()).map_err(|_| CertificateError::BadEncoding)?;
    let scheme = SCHEMES.iter().find(|scheme| scheme.0 == signed.scheme && scheme.suits(&key, version));
    match scheme.map(|scheme| scheme.verify(&key, message, signed.signature())) {
        Some(Ok(true)) => Ok(HandshakeSignatureValid::assertion()),
        _ => Err(CertificateError::BadSignature.into()),
    }
}

/// A client certificate with its key.
pub struct Identity(pub(super) CertifiedKey);

impl Identity {
    /// The key is PEM, and holds PKCS #1, PKCS #8 or SEC 1.
    pub fn new(chain: Vec<CertificateDer<'static>>, key: &[u8]) -> io::Result<Self> {
        let der = PrivateKeyDer::from_pem_slice(without_bom(key)).ok();
        if let Some(Ok(usual)) =
            der.as_ref().map(|der| CertifiedKey::from_der(chain.clone(), der.clone_key(), &provider()))
        {
            return Ok(Self(usual));
        }
        let key = der.and_then(|der| PKey::private_key_from_der(der.secret_der()).ok());
        let key = key.ok_or_else(|| io::Error::other("the client's key is not a PEM key, or is encrypted"))?;
        let certified = chain.first().and_then(|leaf| X509::from_der(leaf).and_then(|it| it.public_key()).ok());
        if !certified.is_some_and(|certified| certified.public_eq(&key)) {
            return Err(io::Error::other("the client's key does not belong to its certificate"));
        }
        Ok(Self(CertifiedKey::new(chain, Arc::new(ClientKey(key)))))
    }
}

/// OpenSSL's `Debug` shows only the algorithm of a key.
#[derive(Debug)]
struct ClientKey(PKey<Private>);

#[derive(Debug)]
struct ClientSigner(PKey<Private>, Scheme);

impl SigningKey for ClientKey {
    /// rustls offers only the schemes of the version in use.
    fn choose_scheme(&self, offered: &[SignatureScheme]) -> Option<Box<dyn Signer>> {
        let best = |version| SCHEMES.into_iter().find(|it| offered.contains(&it.0) && it.suits(&self.0, version));
        let scheme = best(ProtocolVersion::TLSv1_3).or_else(|| best(ProtocolVersion::TLSv1_2))?;
        Some(Box::new(ClientSigner(self.0.clone(), scheme)))
    }

    fn algorithm(&self) -> SignatureAlgorithm {
        match self.0.id() {
            Id::EC => SignatureAlgorithm::ECDSA,
            Id::ED25519 => SignatureAlgorithm::ED25519,
            _ => SignatureAlgorithm::RSA,
        }
    }
}

impl Signer for ClientSigner {
    fn sign(&self, message: &[u8]) -> Result<Vec<u8>, Error> {
        self.1.sign(&self.0, message).map_err(|error| Error::General(format!("the client's key cannot sign: {error}")))
    }

    fn scheme(&self) -> SignatureScheme {
        self.1.0
    }
}
