use std::error::Error;
use std::fs::{self, File};
use std::io::{self, Write};
use std::path::Path;
use std::sync::Arc;

use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use rustls::{NamedGroup, ServerConfig};
use trainyard_model::access::Pin;

use crate::{pin_of, provider};

/// A server's certificate and key.
#[derive(Clone)]
pub struct Identity {
    pub config: Arc<ServerConfig>,
    /// For a certificate that we signed ourselves. One that an authority signed is renewed, so nothing may pin it.
    pub pin: Option<Pin>,
}

impl Identity {
    /// From PEM files.
    pub fn load(certificate: &Path, key: &Path) -> io::Result<Self> {
        Self::read(certificate, key).map(|identity| Self { pin: None, ..identity })
    }

    /// From `file`, which is made at the first call and holds both the certificate and its key.
    pub fn self_signed(file: &Path, host: &str) -> io::Result<Self> {
        if !file.exists() {
            let problem = |error| io::Error::other(format!("cannot create {}: {error}", file.display()));
            create(file, host).map_err(problem)?;
        }
        Self::read(file, file)
    }

    fn read(certificate: &Path, key: &Path) -> io::Result<Self> {
        let unfit = |what: &str, file: &Path, error: &dyn Error| {
            io::Error::other(format!("cannot use the {what} in {}: {error}", file.display()))
        };
        let chain: Result<Vec<_>, _> = CertificateDer::pem_file_iter(certificate).and_then(Iterator::collect);
        let chain = chain.map_err(|error| unfit("certificate", certificate, &error))?;
        let secret = PrivateKeyDer::from_pem_file(key).map_err(|error| unfit("PEM key", key, &error))?;
        let pin = chain.first().map(pin_of);
        let mut provider = provider();
        // With P-384 on offer, the server would ask a client that began with X25519 to begin again.
        provider.kx_groups.retain(|group| group.name() != NamedGroup::secp384r1);
        let config = ServerConfig::builder_with_provider(provider.into())
            .with_safe_default_protocol_versions()
            .and_then(|builder| builder.with_no_client_auth().with_single_cert(chain, secret))
            .map_err(|error| unfit("PEM certificate", certificate, &error))?;
        Ok(Self { config: config.into(), pin })
    }
}

/// Every token will pin it, so it appears whole, is synced, and replaces none.
fn create(file: &Path, host: &str) -> Result<(), Box<dyn Error>> {
    let names = [host, "localhost"].into_iter().filter(|name| name.is_ascii()).map(str::to_owned);
    let made = rcgen::generate_simple_self_signed(names.collect::<Vec<_>>())?;
    let folder = file.parent().unwrap_or(file);
    fs::create_dir_all(folder)?;
    let mut draft = tempfile::NamedTempFile::new_in(folder)?;
    draft.write_all((made.cert.pem() + &made.signing_key.serialize_pem()).as_bytes())?;
    draft.as_file().sync_all()?;
    match draft.persist_noclobber(file) {
        Err(error) if error.error.kind() != io::ErrorKind::AlreadyExists => Err(error.into()),
        _ => Ok(File::open(folder)?.sync_all()?),
    }
}
