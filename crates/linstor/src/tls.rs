use std::{fmt, sync::Arc};

use rustls::{
    ClientConfig, ConfigBuilder, RootCertStore,
    client::WantsClientCert,
    pki_types::{
        CertificateDer, PrivateKeyDer,
        pem::{self, PemObject},
    },
};

/// Mutual TLS under a private authority, which is the only one trusted.
#[derive(Clone)]
pub struct Tls(pub(crate) ClientConfig);

/// Never quotes the input, which holds a private key.
#[derive(Debug, thiserror::Error)]
pub enum InvalidTls {
    #[error("the {0} is not valid PEM")]
    Pem(&'static str),
    #[error("the certificates cannot be used: {0}")]
    Unusable(#[from] rustls::Error),
}

impl Tls {
    /// Takes `ca.crt`, `tls.crt` and `tls.key` of a `kubernetes.io/tls` Secret.
    pub fn from_pem(authority: &[u8], certificate: &[u8], key: &[u8]) -> Result<Self, InvalidTls> {
        let mut roots = RootCertStore::empty();
        for root in certificates(authority, "CA certificate")? {
            roots.add(root)?;
        }
        let chain = certificates(certificate, "client certificate")?;
        let key = PrivateKeyDer::from_pem_slice(key).map_err(|_| InvalidTls::Pem("client key"))?;
        Ok(Self(trusting(roots)?.with_client_auth_cert(chain, key)?))
    }

    /// For plain HTTP, which must work where the system has no certificate store.
    pub(crate) fn trusting_nobody() -> Result<Self, InvalidTls> {
        Ok(Self(trusting(RootCertStore::empty())?.with_no_client_auth()))
    }
}

fn certificates(text: &[u8], what: &'static str) -> Result<Vec<CertificateDer<'static>>, InvalidTls> {
    let found: Result<Vec<_>, pem::Error> = CertificateDer::pem_slice_iter(text).collect();
    found.ok().filter(|found| !found.is_empty()).ok_or(InvalidTls::Pem(what))
}

fn trusting(roots: RootCertStore) -> Result<ConfigBuilder<ClientConfig, WantsClientCert>, rustls::Error> {
    #[allow(deprecated, reason = "ring is the provider that kube uses")]
    let provider = Arc::new(rustls::crypto::ring::default_provider());
    Ok(ClientConfig::builder_with_provider(provider)
        .with_safe_default_protocol_versions()?
        .with_root_certificates(roots))
}

impl fmt::Debug for Tls {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Tls").finish_non_exhaustive()
    }
}
