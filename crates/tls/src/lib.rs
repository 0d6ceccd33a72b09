//! TLS: the certificate that a server shows, and whom a client trusts.

mod client_certificate;
mod server_certificate;
mod trust;
mod version1;

pub use client_certificate::ClientCertificate;
use ring::digest::{SHA256, digest};
use rustls::crypto::CryptoProvider;
use rustls::pki_types::CertificateDer;
pub use server_certificate::{CertificateLoadError, ServerCertificate};
use trainyard_model::access::Pin;
pub use trust::{Roots, Trust};

#[expect(deprecated, reason = "ring has no post-quantum key exchange, but builds with a C compiler alone")]
fn provider() -> CryptoProvider {
    let mut provider = rustls::crypto::ring::default_provider();
    // Each command shakes hands anew, and with P-384 that takes longer than the rest of a submit.
    provider.kx_groups.sort_by_key(|group| group.name() != rustls::NamedGroup::X25519);
    provider
}

/// Sets up TLS for a library that makes its own connections.
pub fn install_provider() {
    // This fails only if it has been done before.
    let _ = provider().install_default();
}

fn pin_of(certificate: &CertificateDer<'_>) -> Pin {
    Pin(u128::from_be_bytes(digest(&SHA256, certificate).as_ref().as_chunks().0[0]))
}
