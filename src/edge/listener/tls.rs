//! TLS with rustls. Certificates come from the current rules, so a reload swaps them.

use std::sync::Arc;

use rustls::crypto::aws_lc_rs;
use rustls::server::{ClientHello, NoServerSessionStorage, ParsedCertificate, ResolvesServerCert};
use rustls::sign::CertifiedKey;

use crate::edge::Gateway;

pub fn acceptor(gateway: &'static Gateway) -> anyhow::Result<tokio_rustls::TlsAcceptor> {
    let mut config = rustls::ServerConfig::builder_with_provider(Arc::new(aws_lc_rs::default_provider()))
        .with_safe_default_protocol_versions()?
        .with_no_client_auth()
        .with_cert_resolver(Arc::new(BySni(gateway)));
    config.alpn_protocols = vec![b"h2".into(), b"http/1.1".into()];
    // A ticket carries its session, so resumption needs no memory for any number of clients.
    config.ticketer = aws_lc_rs::Ticketer::new()?;
    config.session_storage = Arc::new(NoServerSessionStorage {});
    config.send_tls13_tickets = 1;
    Ok(Arc::new(config).into())
}

struct BySni(&'static Gateway);

impl std::fmt::Debug for BySni {
    fn fmt(&self, out: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        out.write_str("BySni")
    }
}

impl ResolvesServerCert for BySni {
    fn resolve(&self, hello: ClientHello<'_>) -> Option<Arc<CertifiedKey>> {
        let rules = self.0.rules.load();
        let certificates = &rules.config.listen.certificates;
        let name = hello.server_name().filter(|_| certificates.len() > 1).and_then(|name| name.try_into().ok());
        let covers = |pair: &&Arc<CertifiedKey>| {
            let parsed = pair.cert.first().and_then(|certificate| ParsedCertificate::try_from(certificate).ok());
            parsed
                .zip(name.as_ref())
                .is_some_and(|(parsed, name)| rustls::client::verify_server_name(&parsed, name).is_ok())
        };
        name.as_ref().and_then(|_| certificates.iter().find(covers)).or(certificates.first()).cloned()
    }
}
