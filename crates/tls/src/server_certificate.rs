//! The certificate that a server shows: one from files, or one that it signs itself.

use std::error::Error;
use std::fs::{self, File};
use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use rustls::{NamedGroup, ServerConfig};
use trainyard_model::access::Pin;

use crate::{pin_of, provider};

/// A server's certificate and key.
#[derive(Clone)]
pub struct ServerCertificate {
    pub config: Arc<ServerConfig>,
    /// Only a self-signed certificate has a pin. One that an authority signed is renewed, so nothing may pin it.
    pub pin: Option<Pin>,
}

/// The message has its cause in it, since the API passes it on as text.
#[derive(Debug, thiserror::Error)]
pub enum CertificateLoadError {
    #[error("cannot create {}: {problem}", file.display())]
    CannotCreate { file: PathBuf, problem: Cause },
    #[error("cannot use the {what} in {}: {problem}", file.display())]
    Unusable { what: &'static str, file: PathBuf, problem: Cause },
}

type Cause = Box<dyn Error + Send + Sync>;

impl ServerCertificate {
    /// Reads two PEM files.
    pub fn load(certificate: &Path, key: &Path) -> Result<Self, CertificateLoadError> {
        Self::read(certificate, key).map(|identity| Self { pin: None, ..identity })
    }

    /// Reads `file`, which is made at the first call and holds both the certificate and its key.
    pub fn self_signed(file: &Path, host: &str) -> Result<Self, CertificateLoadError> {
        if !file.exists() {
            create(file, host)
                .map_err(|problem| CertificateLoadError::CannotCreate { file: file.to_owned(), problem })?;
        }
        Self::read(file, file)
    }

    fn read(certificate: &Path, key: &Path) -> Result<Self, CertificateLoadError> {
        let unusable =
            |what, file: &Path, problem: Cause| CertificateLoadError::Unusable { what, file: file.to_owned(), problem };
        let chain: Result<Vec<_>, _> = CertificateDer::pem_file_iter(certificate).and_then(Iterator::collect);
        let chain = chain.map_err(|error| unusable("certificate", certificate, error.into()))?;
        let secret = PrivateKeyDer::from_pem_file(key).map_err(|error| unusable("PEM key", key, error.into()))?;
        let pin = chain.first().map(pin_of);
        let mut provider = provider();
        // With P-384 on offer, the server would ask a client that began with X25519 to begin again.
        provider.kx_groups.retain(|group| group.name() != NamedGroup::secp384r1);
        let config = ServerConfig::builder_with_provider(provider.into())
            .with_safe_default_protocol_versions()
            .and_then(|builder| builder.with_no_client_auth().with_single_cert(chain, secret))
            .map_err(|error| unusable("PEM certificate", certificate, error.into()))?;
        Ok(Self { config: config.into(), pin })
    }
}

/// Every token will pin the certificate, so its file appears whole, is synced, and replaces none.
fn create(file: &Path, host: &str) -> Result<(), Cause> {
    let names = [host, "localhost"].into_iter().filter(|name| name.is_ascii()).map(str::to_owned);
    let made = rcgen::generate_simple_self_signed(names.collect::<Vec<_>>())?;
    let folder = file.parent().unwrap_or(file);
    fs::create_dir_all(folder)?;
    let mut temporary = tempfile::NamedTempFile::new_in(folder)?;
    temporary.write_all((made.cert.pem() + &made.signing_key.serialize_pem()).as_bytes())?;
    temporary.as_file().sync_all()?;
    match temporary.persist_noclobber(file) {
        Err(error) if error.error.kind() != io::ErrorKind::AlreadyExists => Err(error.into()),
        _ => Ok(File::open(folder)?.sync_all()?),
    }
}
