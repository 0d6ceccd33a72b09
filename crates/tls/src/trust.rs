//! Checking a server's certificate. The system's authorities are those of the keychain on macOS.

use std::path::PathBuf;
use std::sync::Arc;

use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::client::{verify_server_cert_signed_by_trust_anchor, verify_server_name};
use rustls::crypto::{
    WebPkiSupportedAlgorithms, verify_tls12_signature, verify_tls13_signature, verify_tls13_signature_with_raw_key,
};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, ServerName, UnixTime};
use rustls::server::ParsedCertificate;
use rustls::{ClientConfig, DigitallySignedStruct, Error, RootCertStore, SignatureScheme};
use trainyard_model::access::Pin;

use crate::{pin_of, provider, version1};

/// Which certificates a client accepts.
#[derive(Clone, Debug)]
pub enum Trust {
    /// Any certificate. This keeps out only those who listen in.
    Anyone,
    /// A certificate that these authorities have signed, for any name.
    Signed(Roots),
    /// A certificate that these authorities have signed for the server's name.
    Named(Roots),
    /// This very certificate, or one that the system's authorities have signed for the server's name.
    Pinned(Pin),
}

#[derive(Clone, Debug)]
pub enum Roots {
    System,
    File(PathBuf),
}

impl Trust {
    pub fn config(self) -> Result<ClientConfig, Error> {
        let provider = provider();
        let verifier = Verifier { trust: self, algorithms: provider.signature_verification_algorithms };
        let builder = ClientConfig::builder_with_provider(provider.into()).with_safe_default_protocol_versions()?;
        Ok(builder.dangerous().with_custom_certificate_verifier(Arc::new(verifier)).with_no_client_auth())
    }
}

impl Roots {
    /// This is called only when a certificate needs them, since the system's take longer to read than a submit takes.
    fn load(&self) -> Result<Vec<CertificateDer<'static>>, Error> {
        match self {
            Self::System => match rustls_native_certs::load_native_certs() {
                found if found.certs.is_empty() && !found.errors.is_empty() => {
                    Err(Error::General(found.errors[0].to_string()))
                }
                found => Ok(found.certs),
            },
            Self::File(path) => CertificateDer::pem_file_iter(path)
                .and_then(Iterator::collect)
                .map_err(|error| Error::General(format!("cannot read {}: {error}", path.display()))),
        }
    }
}

#[derive(Debug)]
struct Verifier {
    trust: Trust,
    algorithms: WebPkiSupportedAlgorithms,
}

impl ServerCertVerifier for Verifier {
    fn verify_server_cert(
        &self,
        shown: &CertificateDer<'_>,
        intermediates: &[CertificateDer<'_>],
        name: &ServerName<'_>,
        _ocsp: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified, Error> {
        let signed_by = |roots: &Roots| {
            let parsed = ParsedCertificate::try_from(shown)?;
            let roots = roots.load()?;
            // `openssl req -x509` makes a certificate that is its own authority.
            if !roots.contains(shown) {
                let mut store = RootCertStore::empty();
                store.add_parsable_certificates(roots);
                verify_server_cert_signed_by_trust_anchor(&parsed, &store, intermediates, now, self.algorithms.all)?;
            }
            Ok::<_, Error>(parsed)
        };
        match &self.trust {
            Trust::Anyone => {}
            Trust::Pinned(pin) if *pin == pin_of(shown) => {}
            Trust::Pinned(_) => verify_server_name(&signed_by(&Roots::System)?, name)?,
            Trust::Signed(roots) => signed_by(roots).map(drop)?,
            Trust::Named(roots) => verify_server_name(&signed_by(roots)?, name)?,
        }
        Ok(ServerCertVerified::assertion())
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        verify_tls12_signature(message, certificate, signature, &self.algorithms)
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        match version1::public_key(certificate) {
            Some(key) => verify_tls13_signature_with_raw_key(message, &key, signature, &self.algorithms),
            None => verify_tls13_signature(message, certificate, signature, &self.algorithms),
        }
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.algorithms.supported_schemes()
    }
}
