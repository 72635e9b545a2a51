//! The servers that Dropgate talks to: Redis and the event sinks.

use anyhow::{Context, Result, anyhow, bail, ensure};
use base64::Engine;
use redis::IntoConnectionInfo;
use rustls::sign::CertifiedKey;

use crate::config::file::{self, RedisGroup};
use crate::config::pem;
use crate::config::source::Source;
use crate::config::values::{Secret, SecretRef, UrlOr};

#[derive(Clone)]
pub struct Redis {
    pub servers: RedisServers,
    pub ca_pem: Option<String>,
    pub client: Option<ClientCertificate>,
    pub prefix: String,
}

/// What Dropgate shows to a Redis that asks for a certificate.
#[derive(Clone)]
pub struct ClientCertificate {
    pub chain_pem: String,
    pub key_pem: Secret,
}

#[derive(Clone)]
pub enum RedisServers {
    Single(Secret),
    Cluster(Vec<Secret>),
    Sentinel { sentinels: Vec<Secret>, master: String, username: Option<String>, password: Option<Secret> },
}

impl Redis {
    pub(in crate::config) fn build(
        written: &UrlOr<RedisGroup>,
        file: &file::File,
        source: &mut Source,
    ) -> Result<Redis> {
        let (ca, prefix) = (file.redis_ca.as_deref(), file.redis_prefix.as_str());
        let mut url = |written: &SecretRef| {
            let url = source.secret("redis", written, 1)?;
            let info = url.reveal().into_connection_info().ok();
            let info = info.context("redis: expected a URL such as redis://127.0.0.1:6379")?;
            ensure!(
                file.redis_client.is_none() || matches!(info.addr(), redis::ConnectionAddr::TcpTls { .. }),
                "redis_client: a certificate needs TLS, so every URL in `redis` must start with rediss://"
            );
            Ok(url)
        };
        let servers = match written {
            UrlOr::Url(one) => RedisServers::Single(url(one)?),
            UrlOr::Several(group) => match (&group.cluster.0[..], &group.sentinel.0[..], &group.master) {
                (nodes @ [_, ..], [], None) if group.username.is_none() && group.password.is_none() => {
                    RedisServers::Cluster(nodes.iter().map(url).collect::<Result<_>>()?)
                }
                ([], sentinels @ [_, ..], Some(master)) => {
                    let sentinels = sentinels.iter().map(url).collect::<Result<_>>()?;
                    source.hide("redis", format!("{master} {:?}", group.username).as_bytes());
                    let password =
                        group.password.as_ref().map(|secret| source.secret("redis", secret, 1)).transpose()?;
                    RedisServers::Sentinel {
                        sentinels,
                        master: master.clone(),
                        username: group.username.clone(),
                        password,
                    }
                }
                _ => bail!("redis: expected a URL, {{cluster: [URL, …]}} or {{sentinel: [URL, …], master: NAME}}"),
            },
        };
        ensure!(!prefix.contains(['{', '}']), "redis_prefix: braces would change how Redis Cluster places keys");
        let ca_pem = ca.map(|path| source.text("redis_ca", path)).transpose()?;
        let client = file.redis_client.as_ref().filter(|_| source.readable.include("redis_client"));
        let client = client.map(|pair| ClientCertificate::build(pair, source)).transpose()?;
        Ok(Redis { servers, ca_pem, client, prefix: prefix.into() })
    }
}

impl ClientCertificate {
    fn build(file::CertPair { cert, key }: &file::CertPair, source: &mut Source) -> Result<ClientCertificate> {
        let (cert_setting, key_setting) = ("redis_client.cert", "redis_client.key");
        let chain = pem::certificates(source, cert_setting, cert)?;
        let private = pem::private_key(source, key_setting, key)?;
        CertifiedKey::from_der(chain, private, &rustls::crypto::aws_lc_rs::default_provider())
            .with_context(|| format!("redis_client: {} and {} are not a pair", cert.display(), key.display()))?;
        // The library takes only PEM, and needs each block on lines of its own.
        let mut text = |setting, path| -> Result<String> {
            Ok(pem::read(source, setting, path)?.into_iter().map(|block| block.text + "\n").collect())
        };
        Ok(ClientCertificate { chain_pem: text(cert_setting, cert)?, key_pem: Secret(text(key_setting, key)?) })
    }
}

#[derive(Clone, PartialEq)]
pub struct Webhook {
    pub url: Secret,
    pub key: Vec<u8>,
}

impl Webhook {
    pub(in crate::config) fn build(written: file::Webhook, source: &mut Source) -> Result<Webhook> {
        let url = source.secret("events.webhook.url", &written.url, 1)?;
        crate::config::http_url(url.reveal()).context("events.webhook.url")?;
        let secret = source.secret("events.webhook.secret", &written.secret, 1)?;
        let key = base64::prelude::BASE64_STANDARD.decode(secret.reveal().trim_start_matches("whsec_")).ok();
        let key = key.filter(|key| key.len() >= 24);
        let key =
            key.ok_or_else(|| anyhow!("events.webhook.secret: expected `whsec_` and at least 24 bytes in base64"))?;
        Ok(Webhook { url, key })
    }
}

#[derive(Clone, PartialEq)]
pub struct Kafka {
    pub brokers: String,
    pub topic: String,
    pub options: Vec<(String, Secret)>,
}

impl Kafka {
    pub(in crate::config) fn build(written: file::Kafka, source: &mut Source) -> Result<Kafka> {
        ensure!(cfg!(feature = "kafka"), "events.kafka: this binary was built without `--features kafka`");
        ensure!(!written.brokers.0.is_empty(), "events.kafka.brokers: the list is empty");
        let mut options = Vec::new();
        for (name, value) in written.options {
            let value = source.secret(&format!("events.kafka.options.{name}"), &value, 0)?;
            options.push((name, value));
        }
        let topic = written.topic.unwrap_or_else(|| "dropgate.orders".into());
        Ok(Kafka { brokers: written.brokers.0.join(","), topic, options })
    }
}
