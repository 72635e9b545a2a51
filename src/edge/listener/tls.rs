//! TLS with rustls. Each handshake looks up its certificate, so a reload or a renewal swaps it.

use std::sync::Arc;

use rustls::crypto::aws_lc_rs::cipher_suite::TLS13_AES_128_GCM_SHA256;
use rustls::crypto::aws_lc_rs::kx_group::{SECP256R1, SECP384R1, X25519, X25519MLKEM768};
use rustls::crypto::{CryptoProvider, SupportedKxGroup, aws_lc_rs};
use rustls::server::{ClientHello, NoServerSessionStorage, ResolvesServerCert};
use rustls::sign::CertifiedKey;

use crate::config::https;
use crate::edge::Gateway;

/// An authority offers only this when it checks a TLS-ALPN-01 challenge (RFC 8737).
const ACME_PROTOCOL: &[u8] = b"acme-tls/1";

/// Without P-384, and with it. rustls picks that group whenever a client lists it, whatever the order of ours.
pub fn configs(gateway: &'static Gateway) -> anyhow::Result<[rustls::ServerConfig; 2]> {
    let cheap = [X25519MLKEM768, X25519, SECP256R1];
    Ok([config(gateway, cheap.into())?, config(gateway, [&cheap[..], &[SECP384R1]].concat())?])
}

fn config(
    gateway: &'static Gateway,
    kx_groups: Vec<&'static dyn SupportedKxGroup>,
) -> anyhow::Result<rustls::ServerConfig> {
    let mut provider = CryptoProvider { kx_groups, ..aws_lc_rs::default_provider() };
    // AES-128 is as safe as a connection needs, and with its SHA-256 the cheapest.
    provider.cipher_suites.sort_by_key(|suite| *suite != TLS13_AES_128_GCM_SHA256);
    let mut config = rustls::ServerConfig::builder_with_provider(Arc::new(provider))
        .with_safe_default_protocol_versions()?
        .with_no_client_auth()
        .with_cert_resolver(Arc::new(BySni(gateway)));
    config.alpn_protocols = vec![b"h2".into(), b"http/1.1".into(), ACME_PROTOCOL.into()];
    // A ticket carries its session, so resumption needs no memory for any number of clients.
    config.ticketer = aws_lc_rs::Ticketer::new()?;
    config.session_storage = Arc::new(NoServerSessionStorage {});
    config.send_tls13_tickets = 1;
    config.ignore_client_order = true;
    Ok(config)
}

struct BySni(&'static Gateway);

impl std::fmt::Debug for BySni {
    fn fmt(&self, out: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        out.write_str("BySni")
    }
}

impl ResolvesServerCert for BySni {
    fn resolve(&self, hello: ClientHello<'_>) -> Option<Arc<CertifiedKey>> {
        if hello.alpn().is_some_and(|protocols| protocols.eq([ACME_PROTOCOL])) {
            return self.0.certificates.tls_alpn_answer(hello.server_name()?);
        }
        let (rules, issued) = (self.0.rules.load(), self.0.certificates.current());
        let all = || issued.iter().chain(&rules.config.listen.certificates);
        let name = hello.server_name().filter(|_| all().count() > 1);
        name.and_then(|name| all().find(|pair| https::covers(pair, name))).or(all().next()).cloned()
    }
}
