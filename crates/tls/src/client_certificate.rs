//! Logging in with a certificate, as a PostgreSQL server may demand.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use rustls::sign::{CertifiedKey, SingleCertAndKey};
use rustls::{ClientConfig, Error};

/// The PEM files with which a client logs in.
#[derive(Clone, Debug)]
pub struct ClientCertificate {
    pub chain: PathBuf,
    pub key: PathBuf,
}

impl ClientCertificate {
    /// The certificate is not parsed: rustls refuses version 1, which is what `openssl x509 -req` makes.
    pub fn add_to(&self, config: &mut ClientConfig) -> Result<(), Error> {
        let unreadable = |what: &str, path: &Path, error| {
            Error::General(format!("cannot read {what} from {}: {error}", path.display()))
        };
        let chain = CertificateDer::pem_file_iter(&self.chain)
            .and_then(Iterator::collect)
            .map_err(|error| unreadable("a certificate", &self.chain, error))?;
        let key = PrivateKeyDer::from_pem_file(&self.key)
            .map_err(|error| unreadable("an unencrypted key", &self.key, error))?;
        let key = config.crypto_provider().key_provider.load_private_key(key)?;
        config.client_auth_cert_resolver = Arc::new(SingleCertAndKey::from(CertifiedKey::new(chain, key)));
        Ok(())
    }
}
