//! A gateway that listens for TLS, and TLS and HTTP/2 clients for it.

use std::{net::SocketAddr, sync::Arc};

use bytes::Bytes;
use h2::client::{ResponseFuture, SendRequest};
use rustls::{
    ClientConfig, RootCertStore, SupportedProtocolVersion,
    pki_types::{CertificateDer, pem::PemObject},
};
use tokio::net::TcpStream;
use tokio_rustls::{TlsConnector, client::TlsStream};

use super::{Wire, connect, reply_of};
use crate::harness::*;

pub struct Secure {
    pub node: Node,
    pub authority: Authority,
    pub certificate: Certificate,
    pub address: SocketAddr,
}

impl Secure {
    /// Starts `config(patch)` with a certificate for `shop.test` and `127.0.0.1`.
    pub async fn start(patch: Value) -> Self {
        Self::start_by(Node::start, patch).await
    }

    pub async fn start_by(start: impl AsyncFnOnce(Value) -> Node, patch: Value) -> Self {
        let (authority, address) = (Authority::generate(), free_address());
        let certificate = authority.issue(&["shop.test", "127.0.0.1"]);
        let https = json!({"address": address, "cert": certificate.cert, "key": certificate.key});
        let node = start(merged(config(json!({"listen": {"https": https}})), patch)).await;
        Self { node, authority, certificate, address }
    }

    /// Connections from one connector share a session cache.
    pub fn connector(&self, alpn: &str, versions: &[&'static SupportedProtocolVersion]) -> TlsConnector {
        self.connector_with(rustls::crypto::aws_lc_rs::default_provider(), alpn, versions)
    }

    pub fn connector_with(
        &self,
        provider: rustls::crypto::CryptoProvider,
        alpn: &str,
        versions: &[&'static SupportedProtocolVersion],
    ) -> TlsConnector {
        let mut roots = RootCertStore::empty();
        roots.add(CertificateDer::from_pem_file(&self.authority.ca).unwrap()).unwrap();
        let builder = ClientConfig::builder_with_provider(Arc::new(provider));
        let builder = builder.with_protocol_versions(versions).unwrap();
        let mut config = builder.with_root_certificates(roots).with_no_client_auth();
        config.alpn_protocols = alpn.split(',').map(Into::into).collect();
        Arc::new(config).into()
    }

    pub async fn handshake(&self, connector: &TlsConnector, name: &'static str) -> TlsStream<TcpStream> {
        self.try_handshake(connector, name).await.unwrap()
    }

    pub async fn try_handshake(
        &self,
        connector: &TlsConnector,
        name: &'static str,
    ) -> std::io::Result<TlsStream<TcpStream>> {
        let handshake = connector.connect(name.try_into().unwrap(), connect(self.address).await);
        tokio::time::timeout(TIMEOUT, handshake).await.expect("the handshake neither ends nor fails")
    }

    pub async fn stream(&self, alpn: &str) -> TlsStream<TcpStream> {
        self.handshake(&self.connector(alpn, rustls::ALL_VERSIONS), "shop.test").await
    }

    pub async fn http1(&self) -> Wire {
        Wire::over(self.stream("http/1.1").await)
    }

    pub async fn http2(&self) -> Http2 {
        Http2::over(self.stream("h2").await).await
    }

    pub fn url(&self, path: &str) -> String {
        format!("https://{}{path}", self.address)
    }
}

pub struct Http2(SendRequest<Bytes>);

impl Http2 {
    pub async fn over(stream: TlsStream<TcpStream>) -> Self {
        let (requests, connection) = h2::client::handshake(stream).await.unwrap();
        tokio::spawn(connection);
        Self(requests)
    }

    pub async fn is_open(&self) -> bool {
        self.0.clone().ready().await.is_ok()
    }

    /// Takes the arguments of `head`, and sends no body.
    pub async fn ask(&self, method_and_target: &str, headers: &[&str]) -> Reply {
        Self::reply(self.open(method_and_target, headers, true).await.0).await
    }

    pub async fn open(&self, line: &str, headers: &[&str], end: bool) -> (ResponseFuture, h2::SendStream<Bytes>) {
        let (method, target) = line.split_once(' ').unwrap();
        let mut request = http::Request::builder().method(method).uri(format!("https://shop.test{target}"));
        for (name, value) in headers.iter().map(|line| line.split_once(':').unwrap()) {
            request = request.header(name, value.trim());
        }
        self.0.clone().ready().await.unwrap().send_request(request.body(()).unwrap(), end).unwrap()
    }

    /// Status 0 if the stream or its connection fails.
    pub async fn reply(response: ResponseFuture) -> Reply {
        let whole = async {
            let (head, mut stream) = response.await?.into_parts();
            let mut body = Vec::new();
            while let Some(chunk) = stream.data().await.transpose()? {
                stream.flow_control().release_capacity(chunk.len())?;
                body.extend(chunk);
            }
            Ok::<_, h2::Error>(reply_of(head.status.as_u16(), head.headers, &body))
        };
        let reply = tokio::time::timeout(TIMEOUT, whole).await.expect("the stream neither ends nor fails");
        reply.unwrap_or_else(|error| reply_of(0, http::HeaderMap::new(), error.to_string().as_bytes()))
    }
}
