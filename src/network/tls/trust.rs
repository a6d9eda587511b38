//! Checks a server's certificate.

use super::{certificates, signature};
use openssl::error::ErrorStack;
use openssl::stack::Stack;
use openssl::x509::store::X509StoreBuilder;
use openssl::x509::verify::{X509CheckFlags, X509VerifyFlags, X509VerifyParam};
use openssl::x509::{X509, X509PurposeId, X509StoreContext, X509VerifyResult};
use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::client::{verify_server_cert_signed_by_trust_anchor, verify_server_name};
use rustls::crypto::WebPkiSupportedAlgorithms;
use rustls::pki_types::{CertificateDer, ServerName, UnixTime};
use rustls::{
    CertificateError, DigitallySignedStruct, Error, OtherError, ProtocolVersion, RootCertStore, SignatureScheme,
};
use std::io;
use std::path::PathBuf;
use std::sync::{Arc, LazyLock};

static SYSTEM_ANCHORS: LazyLock<RootCertStore> = LazyLock::new(|| {
    let mut roots = RootCertStore::empty();
    roots.add_parsable_certificates(rustls_native_certs::load_native_certs().certs);
    roots
});

/// The CAs that may sign a server's certificate. A trusted certificate is also accepted as the server's own.
#[derive(Debug)]
pub enum Trust {
    /// The system's CAs, plus the given ones.
    SystemAnd(Vec<CertificateDer<'static>>),
    Only(Vec<CertificateDer<'static>>),
    /// Only the CAs in a file, which is read for each handshake because it may be rotated.
    File(PathBuf),
    /// A kubeconfig's `insecure-skip-tls-verify`.
    Anyone,
}

#[derive(Debug, thiserror::Error)]
pub enum Rejection {
    #[error("the server's TLS certificate is from an unknown authority")]
    UnknownAuthority,
    #[error("the server's TLS certificate is self-signed")]
    SelfSigned,
    #[error("the server's TLS certificate is not valid for name {0}")]
    WrongName(String),
    #[error("the server's TLS certificate is refused: {0}")]
    Invalid(String),
}

impl Rejection {
    pub fn within(error: &io::Error) -> Option<&Self> {
        match error.get_ref()?.downcast_ref()? {
            Error::InvalidCertificate(CertificateError::Other(OtherError(cause))) => cause.downcast_ref(),
            _ => None,
        }
    }

    /// Maps OpenSSL's `X509_V_ERR_*` numbers to a rejection.
    fn of(result: X509VerifyResult, name: &ServerName<'_>) -> Self {
        match result.as_raw() {
            2 | 7 | 19..=21 => Self::UnknownAuthority,
            18 => Self::SelfSigned,
            62 | 64 => Self::WrongName(name.to_str().into_owned()),
            _ => Self::Invalid(result.error_string().to_owned()),
        }
    }
}

#[derive(Debug)]
pub struct Verifier {
    trust: Trust,
    algorithms: WebPkiSupportedAlgorithms,
}

/// The certificates that a server presented, and the name that they must be valid for.
struct Presented<'a> {
    leaf: &'a CertificateDer<'a>,
    chain: &'a [CertificateDer<'a>],
    name: &'a ServerName<'a>,
}

impl Verifier {
    pub fn new(trust: Trust, algorithms: WebPkiSupportedAlgorithms) -> Self {
        Self { trust, algorithms }
    }

    fn check(&self, presented: &Presented, now: UnixTime) -> Result<(), Rejection> {
        match &self.trust {
            Trust::Anyone => Ok(()),
            Trust::Only(given) => self.check_against(given, presented, now),
            Trust::File(path) => {
                let given = std::fs::read(path).and_then(|pem| certificates("it", &pem));
                let unreadable = |error| Rejection::Invalid(format!("cannot read {}: {error}", path.display()));
                self.check_against(&given.map_err(unreadable)?, presented, now)
            }
            Trust::SystemAnd(_) if self.check_strictly(&SYSTEM_ANCHORS, presented, now).is_ok() => Ok(()),
            Trust::SystemAnd(given) => self.check_against(given, presented, now).or_else(|_| {
                // The system's CAs are loaded again each time: this path is rare, and caching would cost megabytes.
                presented.check([parse(given), parse(&rustls_native_certs::load_native_certs().certs)].concat())
            }),
        }
    }

    fn check_against(&self, given: &[CertificateDer], presented: &Presented, now: UnixTime) -> Result<(), Rejection> {
        let mut anchors = RootCertStore::empty();
        anchors.add_parsable_certificates(given.iter().cloned());
        self.check_strictly(&anchors, presented, now).or_else(|_| presented.check(parse(given)))
    }

    /// Verifies with rustls alone.
    fn check_strictly(&self, anchors: &RootCertStore, presented: &Presented, now: UnixTime) -> Result<(), Error> {
        let leaf = presented.leaf.try_into()?;
        verify_server_cert_signed_by_trust_anchor(&leaf, anchors, presented.chain, now, self.algorithms.all)?;
        verify_server_name(&leaf, presented.name)
    }
}

impl Presented<'_> {
    fn check(&self, trusted: Vec<X509>) -> Result<(), Rejection> {
        match self.verify(trusted) {
            Ok(None) => Ok(()),
            Ok(Some(result)) => Err(Rejection::of(result, self.name)),
            Err(_) => Err(Rejection::Invalid("it is malformed".into())),
        }
    }

    /// Verifies with OpenSSL. Returns `None` if the certificate is valid.
    fn verify(&self, trusted: Vec<X509>) -> Result<Option<X509VerifyResult>, ErrorStack> {
        let mut rules = X509VerifyParam::new()?;
        // As in Go: any trusted certificate ends a chain, SHA-1 is refused, and the common name is ignored.
        rules.set_flags(X509VerifyFlags::PARTIAL_CHAIN)?;
        rules.set_auth_level(1);
        rules.set_purpose(X509PurposeId::SSL_SERVER)?;
        rules.set_hostflags(X509CheckFlags::NEVER_CHECK_SUBJECT | X509CheckFlags::NO_PARTIAL_WILDCARDS);
        match self.name {
            ServerName::IpAddress(address) => rules.set_ip((*address).into())?,
            name => rules.set_host(name.to_str().trim_end_matches('.'))?,
        }
        let mut store = X509StoreBuilder::new()?;
        store.set_param(&rules)?;
        trusted.into_iter().try_for_each(|certificate| store.add_cert(certificate))?;
        let mut chain = Stack::new()?;
        parse(self.chain).into_iter().try_for_each(|certificate| chain.push(certificate))?;
        let leaf = X509::from_der(self.leaf)?;
        X509StoreContext::new()?
            .init(&store.build(), &leaf, &chain, |context| Ok((!context.verify_cert()?).then(|| context.error())))
    }
}

fn parse(certificates: &[CertificateDer<'_>]) -> Vec<X509> {
    certificates.iter().filter_map(|der| X509::from_der(der).ok()).collect()
}

impl ServerCertVerifier for Verifier {
    fn verify_server_cert(
        &self,
        leaf: &CertificateDer<'_>,
        chain: &[CertificateDer<'_>],
        name: &ServerName<'_>,
        _ocsp: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified, Error> {
        match self.check(&Presented { leaf, chain, name }, now) {
            Ok(()) => Ok(ServerCertVerified::assertion()),
            Err(rejection) => Err(CertificateError::Other(OtherError(Arc::new(rejection))).into()),
        }
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signed: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        rustls::crypto::verify_tls12_signature(message, certificate, signed, &self.algorithms)
            .or_else(|_| signature::verify(ProtocolVersion::TLSv1_2, message, certificate, signed))
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signed: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        rustls::crypto::verify_tls13_signature(message, certificate, signed, &self.algorithms)
            .or_else(|_| signature::verify(ProtocolVersion::TLSv1_3, message, certificate, signed))
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        signature::supported_schemes()
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::network::tls::{Identity, config, provider};
    use openssl::asn1::Asn1Time;
    use openssl::ec::{EcGroup, EcKey};
    use openssl::hash::MessageDigest;
    use openssl::nid::Nid;
    use openssl::pkey::{PKey, Private};
    use openssl::x509::X509Name;
    use openssl::x509::extension::{BasicConstraints, ExtendedKeyUsage, SubjectAlternativeName};
    use rustls::sign::SingleCertAndKey;
    use rustls::{ClientConnection, ServerConfig, ServerConnection, SupportedProtocolVersion};

    type Issued = (X509, PKey<Private>);

    /// A certificate for `localhost`, with a key that rustls alone refuses. The words of `about` vary it.
    fn issue(about: &str, issuer: Option<&Issued>) -> Result<Issued, ErrorStack> {
        let key = PKey::from_ec_key(EcKey::generate(EcGroup::from_curve_name(Nid::SECP521R1)?.as_ref())?)?;
        let mut name = X509Name::builder()?;
        let mut certificate = X509::builder()?;
        name.append_entry_by_text("CN", about)?;
        let name = name.build();
        certificate.set_version(2)?;
        certificate.set_subject_name(&name)?;
        certificate.set_issuer_name(issuer.map_or(&name, |issuer| issuer.0.subject_name()))?;
        certificate.set_pubkey(&key)?;
        certificate.set_not_before(Asn1Time::from_unix(0)?.as_ref())?;
        let end = if about.contains("expired") { Asn1Time::from_unix(1) } else { Asn1Time::days_from_now(1) };
        certificate.set_not_after(end?.as_ref())?;
        let names = SubjectAlternativeName::new().dns("localhost").build(&certificate.x509v3_context(None, None))?;
        certificate.append_extension(names)?;
        if about.contains("authority") {
            certificate.append_extension(BasicConstraints::new().ca().build()?)?;
        }
        if about.contains("client") {
            certificate.append_extension(ExtendedKeyUsage::new().client_auth().build()?)?;
        }
        let digest = if about.contains("sha1") { MessageDigest::sha1() } else { MessageDigest::sha512() };
        certificate.sign(issuer.map_or(&key, |issuer| &issuer.1), digest)?;
        Ok((certificate.build(), key))
    }

    fn accepts(trusted: &Issued, shown: &[&Issued]) -> bool {
        let der = |issued: &Issued| CertificateDer::from(issued.0.to_der().unwrap());
        let shown: Vec<_> = shown.iter().map(|issued| der(issued)).collect();
        let algorithms = provider().signature_verification_algorithms;
        let presented = Presented { leaf: &shown[0], chain: &shown[1..], name: &"localhost".try_into().unwrap() };
        Verifier::new(Trust::Only(vec![der(trusted)]), algorithms).check(&presented, UnixTime::now()).is_ok()
    }

    /// Shakes hands in memory with a server that shows the trusted `shown`, and signs with the key of `signer`.
    fn shakes_hands(shown: &Issued, signer: &Issued, version: &'static SupportedProtocolVersion) -> bool {
        let chain = |issued: &Issued| vec![CertificateDer::from(issued.0.to_der().unwrap())];
        let mut identity = Identity::new(chain(signer), &signer.1.private_key_to_pem_pkcs8().unwrap()).unwrap().0;
        identity.cert = chain(shown);
        let server = ServerConfig::builder_with_provider(provider().into()).with_protocol_versions(&[version]).unwrap();
        let server = server.with_no_client_auth().with_cert_resolver(Arc::new(SingleCertAndKey::from(identity)));
        let mut server = ServerConnection::new(server.into()).unwrap();
        let client = config(Trust::Only(chain(shown)), None).unwrap();
        let mut client = ClientConnection::new(client, "localhost".try_into().unwrap()).unwrap();
        while client.is_handshaking() {
            let mut sent = Vec::new();
            let mut answered = Vec::new();
            assert!(client.write_tls(&mut sent).unwrap() > 0);
            server.read_tls(&mut sent.as_slice()).unwrap();
            server.process_new_packets().unwrap();
            server.write_tls(&mut answered).unwrap();
            client.read_tls(&mut answered.as_slice()).unwrap();
            if let Err(error) = client.process_new_packets() {
                assert_eq!(error, CertificateError::BadSignature.into());
                return false;
            }
        }
        true
    }

    #[test]
    fn a_server_must_hold_the_key_of_the_certificate_that_it_shows() {
        let [own, other] = [(); 2].map(|()| issue("server", None).unwrap());
        for version in [&rustls::version::TLS12, &rustls::version::TLS13] {
            assert!(shakes_hands(&own, &own, version) && !shakes_hands(&own, &other, version), "{version:?}");
        }
    }

    #[test]
    fn any_trusted_certificate_ends_a_chain_but_only_a_sound_chain_counts() {
        let issue = |about, issuer: Option<&Issued>| issue(about, issuer).unwrap();
        let root = issue("authority", None);
        let middle = issue("middle authority", Some(&root));
        let server = issue("server", Some(&middle));
        assert!([&root, &middle, &server].iter().all(|trusted| accepts(trusted, &[&server, &middle])));
        assert!(accepts(&root, &[&root]) && !accepts(&root, &[&server]));
        assert!(!accepts(&issue("authority", None), &[&server, &middle, &root]));
        assert!(!accepts(&root, &[&issue("from a server", Some(&server)), &server, &middle]));
        for about in ["expired", "client", "sha1"] {
            assert!(!accepts(&root, &[&issue(about, Some(&root))]), "{about}");
        }
        let expired = issue("expired", Some(&root));
        assert!(!accepts(&expired, &[&expired]));
    }
}
