//! Opens a connection to one Redis, to a Cluster, or to the master that the sentinels name.
//!
//! The redis crate's own Sentinel client asks the sentinels one after another, so a frozen one delays every
//! failover, and it does not notice a master that has been replaced but still answers.

use std::time::Duration;

use futures_util::future::select_ok;
use redis::aio::MultiplexedConnection;
use redis::cluster::ClusterClientBuilder;
use redis::cluster_async::ClusterConnection;
use redis::io::tcp::TcpSettings;
use redis::{ConnectionAddr, ConnectionInfo, IntoConnectionInfo, RedisResult};

use crate::config::services::{Redis, RedisServers};
use crate::config::values::Secret;

/// The timeout of one command.
pub const TIMEOUT: Duration = Duration::from_millis(800);
const CONNECT_TIMEOUT: Duration = Duration::from_millis(500);
const ASK_SENTINEL_EVERY: Duration = Duration::from_secs(1);

#[derive(Clone)]
pub enum Connection {
    One(MultiplexedConnection),
    Cluster(ClusterConnection),
}

/// A host and port, as a sentinel names them.
pub type Master = (String, u16);

/// `timeout` is for one command.
pub async fn connect(settings: &Redis, timeout: Duration) -> RedisResult<(Connection, Option<Master>)> {
    match &settings.servers {
        RedisServers::Single(url) => Ok((Connection::One(connect_one(info(url)?, settings).await?), None)),
        RedisServers::Cluster(urls) => {
            let mut cluster = ClusterClientBuilder::new(urls.iter().map(info).collect::<RedisResult<Vec<_>>>()?)
                .connection_timeout(CONNECT_TIMEOUT)
                .response_timeout(timeout)
                .retries(3)
                .min_retry_wait(10)
                .max_retry_wait(100)
                .tcp_settings(TcpSettings::default().set_nodelay(true));
            if let Some(certificates) = certificates(settings) {
                cluster = cluster.certs(certificates);
            }
            Ok((Connection::Cluster(cluster.build()?.get_async_connection().await?), None))
        }
        RedisServers::Sentinel { sentinels, master, username, password } => {
            let through = async |url: &Secret| {
                let (_, named) = consult(url, master, settings).await?;
                let (sentinel, (host, port)) = (info(url)?, named.clone());
                let address = match sentinel.addr() {
                    ConnectionAddr::TcpTls { .. } => {
                        ConnectionAddr::TcpTls { host, port, insecure: false, tls_params: None }
                    }
                    _ => ConnectionAddr::Tcp(host, port),
                };
                let mut login = redis::RedisConnectionInfo::default();
                if let Some(username) = username {
                    login = login.set_username(username);
                }
                if let Some(password) = password {
                    login = login.set_password(password.reveal());
                }
                let connection = connect_one(sentinel.set_addr(address).set_redis_settings(login), settings).await?;
                RedisResult::Ok((Connection::One(connection), Some(named)))
            };
            // All are asked at once, so a frozen sentinel delays nothing. A wrong answer ends in READONLY.
            Ok(select_ok(sentinels.iter().map(|url| Box::pin(through(url)))).await?.0)
        }
    }
}

/// Returns once a sentinel names another master than `current`, and never without Sentinel. A master that has
/// been replaced goes on answering until the sentinels reach it, so no error would tell.
pub async fn master_replaced(settings: &Redis, current: Option<Master>) {
    let (RedisServers::Sentinel { sentinels, master, .. }, Some(current)) = (&settings.servers, current) else {
        return std::future::pending().await;
    };
    let mut sentinel = None;
    loop {
        tokio::time::sleep(ASK_SENTINEL_EVERY).await;
        let answer = match sentinel.take() {
            Some(connection) => ask(connection, master).await,
            None => select_ok(sentinels.iter().map(|url| Box::pin(consult(url, master, settings))))
                .await
                .map(|first| first.0),
        };
        match answer {
            Ok((_, named)) if named != current => return,
            answer => sentinel = answer.ok().map(|(connection, _)| connection),
        }
    }
}

async fn consult(sentinel: &Secret, name: &str, settings: &Redis) -> RedisResult<(MultiplexedConnection, Master)> {
    ask(connect_one(info(sentinel)?, settings).await?, name).await
}

async fn ask(mut sentinel: MultiplexedConnection, name: &str) -> RedisResult<(MultiplexedConnection, Master)> {
    let question = redis::cmd("SENTINEL").arg("get-master-addr-by-name").arg(name).clone();
    let answer = tokio::time::timeout(CONNECT_TIMEOUT, question.query_async(&mut sentinel)).await;
    let found: Option<Master> = answer.map_err(std::io::Error::from)??;
    Ok((sentinel, found.ok_or((redis::ErrorKind::Client, "the sentinels know no master of that name"))?))
}

fn info(url: &Secret) -> RedisResult<ConnectionInfo> {
    url.reveal().into_connection_info()
}

async fn connect_one(info: ConnectionInfo, settings: &Redis) -> RedisResult<MultiplexedConnection> {
    let info = info.set_tcp_settings(TcpSettings::default().set_nodelay(true));
    let client = match certificates(settings) {
        Some(certificates) => redis::Client::build_with_tls(info, certificates)?,
        None => redis::Client::open(info)?,
    };
    let timeouts =
        redis::AsyncConnectionConfig::new().set_connection_timeout(Some(CONNECT_TIMEOUT)).set_response_timeout(None);
    client.get_multiplexed_async_connection_with_config(&timeouts).await
}

fn certificates(settings: &Redis) -> Option<redis::TlsCertificates> {
    let client_tls = settings.client.as_ref().map(|client| redis::ClientTlsConfig {
        client_cert: client.chain_pem.clone().into_bytes(),
        client_key: client.key_pem.reveal().into(),
    });
    let root_cert = settings.ca_pem.clone().map(String::into_bytes);
    (client_tls.is_some() || root_cert.is_some()).then_some(redis::TlsCertificates { client_tls, root_cert })
}
