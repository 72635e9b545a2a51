//! The least that a server can do: an epoll loop that answers each read with the same bytes, parsing nothing.
//! With TLS it shows what each library costs by itself.

use std::convert::Infallible;
use std::io::{ErrorKind, Read, Write};
use std::net::SocketAddr;
use std::os::fd::AsRawFd;
use std::process::Command;
use std::sync::Arc;

use anyhow::Result;
use mio::net::{TcpListener, TcpStream};
use mio::{Events, Interest, Poll, Token};
use openssl::ssl::{Ssl, SslAcceptor, SslFiletype, SslMethod, SslSessionCacheMode, SslStream};
use rustls::crypto::aws_lc_rs;
use rustls::pki_types::{CertificateDer, PrivateKeyDer, pem::PemObject};

use super::{Role, Subject};
use crate::machine::Core;

const REPLY: &[u8] = b"HTTP/1.1 409 Conflict\r\nContent-Length: 19\r\n\r\n{\"code\":\"sold_out\"}";
const LISTENER: Token = Token(usize::MAX);

#[derive(Clone, Copy, Debug, clap::ValueEnum)]
pub enum TlsLibrary {
    Rustls,
    Openssl,
}

pub fn floor(tls: Option<TlsLibrary>) -> Result<Subject> {
    let name = match tls {
        None => "Bare epoll loop",
        Some(TlsLibrary::Rustls) => "Bare loop with rustls",
        Some(TlsLibrary::Openssl) => "Bare loop with OpenSSL",
    };
    let mut subject = Subject::new(name, Role::Aside)?;
    let mut command = Command::new(std::env::current_exe()?);
    command.args(tls.map(|library| format!("--floor-tls={library:?}").to_lowercase()));
    if tls.is_some() {
        subject.http = subject.https("http/1.1")?;
    }
    command.arg(format!("--floor={}", subject.http.address));
    Ok(subject.launch(Core::Server, command))
}

/// Both libraries send one ticket and keep no sessions, as Dropgate does.
pub(super) fn rustls_config() -> Result<rustls::ServerConfig> {
    let (cert, key) = (CertificateDer::from_pem_file("cert.pem")?, PrivateKeyDer::from_pem_file("key.pem")?);
    let mut config = rustls::ServerConfig::builder_with_provider(Arc::new(aws_lc_rs::default_provider()))
        .with_safe_default_protocol_versions()?
        .with_no_client_auth()
        .with_single_cert(vec![cert], key)?;
    (config.ticketer, config.send_tls13_tickets) = (aws_lc_rs::Ticketer::new()?, 1);
    Ok(config)
}

pub fn serve_floor(address: SocketAddr, tls: Option<TlsLibrary>) -> Result<Infallible> {
    match tls {
        None => refuse_all(address, false, Ok),
        Some(TlsLibrary::Rustls) => {
            let config = Arc::new(rustls_config()?);
            refuse_all(address, true, |socket| {
                Ok(rustls::StreamOwned::new(rustls::ServerConnection::new(config.clone())?, socket))
            })
        }
        Some(TlsLibrary::Openssl) => {
            // The profile that Pingora's OpenSSL back end starts from.
            let mut acceptor = SslAcceptor::mozilla_intermediate_v5(SslMethod::tls())?;
            acceptor.set_certificate_chain_file("cert.pem")?;
            acceptor.set_private_key_file("key.pem", SslFiletype::PEM)?;
            acceptor.set_num_tickets(1)?;
            acceptor.set_session_cache_mode(SslSessionCacheMode::OFF);
            acceptor.set_read_ahead(true);
            let context = acceptor.build().into_context();
            refuse_all(address, true, |socket| {
                let mut session = Ssl::new(&context)?;
                session.set_accept_state();
                Ok(SslStream::new(session, socket)?)
            })
        }
    }
}

/// A stream that `buffers` must be read until it has nothing left.
fn refuse_all<Stream: Read + Write>(
    address: SocketAddr,
    buffers: bool,
    open: impl Fn(TcpStream) -> Result<Stream>,
) -> Result<Infallible> {
    let mut buffer = [0; 4096];
    serve(address, open, |stream| {
        loop {
            match stream.read(&mut buffer) {
                Ok(length) if length == 0 || stream.write_all(REPLY).is_err() => return true,
                Ok(_) if buffers => {}
                Ok(_) => return false,
                Err(error) => return error.kind() != ErrorKind::WouldBlock,
            }
        }
    })
}

/// `has_ended` is called for a stream that has something to read.
pub(super) fn serve<Stream>(
    address: SocketAddr,
    open: impl Fn(TcpStream) -> Result<Stream>,
    mut has_ended: impl FnMut(&mut Stream) -> bool,
) -> Result<Infallible> {
    let (mut poll, mut events) = (Poll::new()?, Events::with_capacity(1024));
    let mut listener = TcpListener::bind(address)?;
    socket2::SockRef::from(&listener).listen(4096)?;
    socket2::SockRef::from(&listener).set_tcp_nodelay(true)?;
    poll.registry().register(&mut listener, LISTENER, Interest::READABLE)?;
    // By descriptor.
    let mut streams: Vec<Option<Stream>> = Vec::new();
    loop {
        poll.poll(&mut events, None)?;
        for event in &events {
            if event.token() == LISTENER {
                while let Ok((mut socket, _)) = listener.accept() {
                    let slot = socket.as_raw_fd() as usize;
                    poll.registry().register(&mut socket, Token(slot), Interest::READABLE)?;
                    streams.resize_with(streams.len().max(slot + 1), || None);
                    streams[slot] = Some(open(socket)?);
                }
            } else {
                streams[event.token().0].take_if(&mut has_ended);
            }
        }
    }
}
