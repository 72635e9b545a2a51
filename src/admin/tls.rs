//! TLS on the admin port. The certificate comes from the current rules, so a reload swaps it.

use std::sync::Arc;

use rustls::sign::{CertifiedKey, SingleCertAndKey};
use tokio::net::TcpStream;
use tokio_rustls::TlsAcceptor;
use tokio_rustls::server::TlsStream;

pub async fn accept(stream: TcpStream, certificate: Arc<CertifiedKey>) -> anyhow::Result<TlsStream<TcpStream>> {
    let provider = Arc::new(rustls::crypto::aws_lc_rs::default_provider());
    let mut config = rustls::ServerConfig::builder_with_provider(provider)
        .with_safe_default_protocol_versions()?
        .with_no_client_auth()
        .with_cert_resolver(Arc::new(SingleCertAndKey::from(certificate)));
    // These settings last for one connection, so no session could be resumed.
    config.send_tls13_tickets = 0;
    Ok(TlsAcceptor::from(Arc::new(config)).accept(stream).await?)
}
