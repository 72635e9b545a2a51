//! The servers under measurement, each a real process with its own folder.

mod floor;
mod gateway;
mod peers;
mod pingora;
mod replay;

use std::fs;
use std::net::{SocketAddr, TcpStream};
use std::os::unix::fs::PermissionsExt;
use std::process::Command;
use std::sync::{Arc, LazyLock};

use anyhow::Result;
use dropgate::loadgen::{Client, Reply, Target, tls};
use openssl::{pkey::PKey, rsa::Rsa};
use rustls::client::Resumption;
use rustls::crypto::aws_lc_rs::{self, cipher_suite, kx_group};
use rustls::pki_types::{CertificateDer, pem::PemObject};
use tempfile::TempDir;

use crate::browser::RECORDING;
use crate::load::{HOST, Request};
use crate::machine::{self, Core};
use crate::servers::{Process, free_address};
use crate::shop::Certificate;
pub use floor::{TlsLibrary, floor, serve_floor};
pub use gateway::{Gateway, sale, settings};
pub use peers::*;
pub use pingora::{BARE_PINGORA, bare_pingora, serve_pingora};
pub use replay::{VISIT_FLOOR, serve_replay, visit_floor};

/// Each kind of certificate and its key, in PEM.
static IDENTITIES: LazyLock<[(String, String); 2]> = LazyLock::new(|| {
    let generate = || {
        // rcgen's default is P-384, which OpenSSL signs with many times more slowly.
        let ecdsa = rcgen::KeyPair::generate_for(&rcgen::PKCS_ECDSA_P256_SHA256)?;
        let rsa = PKey::from_rsa(Rsa::generate(2048)?)?.private_key_to_pem_pkcs8()?;
        let signed = |key: rcgen::KeyPair| {
            anyhow::Ok((
                rcgen::CertificateParams::new([HOST.to_owned()])?.self_signed(&key)?.pem(),
                key.serialize_pem(),
            ))
        };
        anyhow::Ok([signed(ecdsa)?, signed(rcgen::KeyPair::from_pem(str::from_utf8(&rsa)?)?)?])
    };
    generate().expect("both kinds of key are supported")
});

/// How a server's figures are used.
#[derive(Clone, Copy, PartialEq)]
pub enum Role {
    Ours,
    Peer,
    /// The Dropgate that `--before` names.
    Before,
    /// A floor, or Dropgate in another setting.
    Aside,
}

pub struct Subject {
    pub name: &'static str,
    pub role: Role,
    pub http: Target,
    https: SocketAddr,
    // Before the folder, so that it ends first.
    process: Option<Process>,
    dir: TempDir,
}

impl Subject {
    fn new(name: &'static str, role: Role) -> Result<Self> {
        // nginx's worker drops root, and must still get in.
        let dir = tempfile::Builder::new().prefix("dropgate-bench-").tempdir()?;
        fs::set_permissions(&dir, fs::Permissions::from_mode(0o755))?;
        let subject =
            Self { name, role, http: Target::plain(free_address()), https: free_address(), process: None, dir };
        subject.with_certificate(Certificate::Ecdsa)
    }

    fn with_certificate(self, kind: Certificate) -> Result<Self> {
        let (cert, key) = &IDENTITIES[kind as usize];
        self.write("cert.pem", cert)?;
        self.write("key.pem", key)?;
        self.write("both.pem", &format!("{cert}{key}"))?;
        Ok(self)
    }

    pub fn read(&self, name: &str) -> Result<String> {
        Ok(fs::read_to_string(self.dir.path().join(name))?)
    }

    pub fn write(&self, name: &str, text: &str) -> Result<()> {
        let path = self.dir.path().join(name);
        path.parent().map(fs::create_dir_all).transpose()?;
        Ok(fs::write(path, text)?)
    }

    fn spawn(&mut self, core: Core, mut command: Command) -> &mut Process {
        command.current_dir(&self.dir);
        self.process.insert(core.host(|| Process::spawn(command, &self.dir.path().join("log"))))
    }

    fn launch(mut self, core: Core, command: Command) -> Self {
        let http = self.http.clone();
        let probe = Request { method: "GET", path: "/drop/".into(), headers: Vec::new() };
        self.spawn(core, command)
            .await_ready(|| TcpStream::connect(http.address).is_ok() && ask(&http, &probe).is_ok());
        self
    }

    pub fn pids(&self) -> Vec<u32> {
        self.process.iter().flat_map(|process| machine::family(process.pid())).collect()
    }

    /// TLS 1.3 with X25519 and AES-128-GCM, which every server here has, and no resumption.
    pub fn https(&self, protocol: &str) -> Result<Target> {
        let mut provider = aws_lc_rs::default_provider();
        provider.cipher_suites = vec![cipher_suite::TLS13_AES_128_GCM_SHA256];
        provider.kx_groups = vec![kx_group::X25519];
        let mut config = self.pinned(provider)?;
        config.alpn_protocols = vec![protocol.into()];
        config.resumption = Resumption::disabled();
        Ok(Target { address: self.https, tls: Some(Arc::new(config)) })
    }

    /// TLS with Chromium's offers.
    pub fn https_as_chromium(&self) -> Result<Target> {
        Ok(Target { address: self.https, tls: Some(Arc::new(self.pinned(RECORDING.provider())?)) })
    }

    fn pinned(&self, provider: rustls::crypto::CryptoProvider) -> Result<rustls::ClientConfig> {
        Ok(tls::pinned_with(CertificateDer::from_pem_slice(self.read("cert.pem")?.as_bytes())?, provider)?)
    }
}

pub fn block_on<T>(future: impl Future<Output = T>) -> Result<T> {
    Ok(tokio::runtime::Builder::new_current_thread().enable_all().build()?.block_on(future))
}

/// One request outside any timing.
pub fn ask(target: &Target, request: &Request) -> Result<Reply> {
    let mut client = Client::new(target.clone());
    Ok(block_on(client.send(request.method, &request.path, &request.header_refs()))??)
}
