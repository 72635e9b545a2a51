//! A connection to one Redis, a Sentinel's master or a Cluster, that mends itself.
//!
//! An error means "unknown": the command may have run. So every script is safe to repeat.

use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail};
use redis::aio::{ConnectionLike, MultiplexedConnection};
use redis::cluster::ClusterClientBuilder;
use redis::cluster_async::ClusterConnection;
use redis::io::tcp::TcpSettings;
use redis::{
    Cmd, ConnectionAddr, ConnectionInfo, FromRedisValue, IntoConnectionInfo, RedisError, RedisResult, ToRedisArgs,
    Value,
};
use tokio::sync::{Notify, watch};

use super::scripts::{Keys, Script};
use crate::config::services::{Redis, RedisServers};
use crate::config::values::Secret;
use crate::tasks::Task;
use crate::telemetry::metrics::METRICS;

pub const TIMEOUT: Duration = Duration::from_millis(800);
const CONNECT_TIMEOUT: Duration = Duration::from_millis(500);
const BETWEEN_CONNECTS: Duration = Duration::from_millis(100);

#[derive(Clone)]
enum Connection {
    One(MultiplexedConnection),
    Cluster(ClusterConnection),
}

/// The result of the latest attempt to connect.
struct Attempt {
    number: u64,
    connection: Result<Connection, RedisError>,
}

pub struct Link {
    pub keys: Keys,
    latest: watch::Receiver<Attempt>,
    reconnect: Arc<Notify>,
    _connector: Task,
}

impl Link {
    /// Its I/O runs on the current runtime.
    pub fn new(settings: &Redis) -> Link {
        let unconnected = std::io::Error::from(std::io::ErrorKind::NotConnected).into();
        let (attempts, latest) = watch::channel(Attempt { number: 0, connection: Err(unconnected) });
        let reconnect = Arc::new(Notify::new());
        let (wanted, own_settings) = (reconnect.clone(), settings.clone());
        let connector = Task::spawn(async move {
            loop {
                wanted.notified().await;
                let connection = connect(&own_settings).await;
                attempts.send_modify(|latest| {
                    latest.number += 1;
                    // The old connection to a cluster still serves its healthy nodes.
                    if connection.is_ok() || !matches!(latest.connection, Ok(Connection::Cluster(_))) {
                        latest.connection = connection;
                    }
                });
                // Requests made meanwhile were about the old connection.
                let _ = futures_util::FutureExt::now_or_never(wanted.notified());
                tokio::time::sleep(BETWEEN_CONNECTS).await;
            }
        });
        Link { keys: Keys::new(&settings.prefix), latest, reconnect, _connector: connector }
    }

    pub async fn query<T: FromRedisValue>(&self, command: &Cmd) -> Result<T> {
        Ok(redis::from_redis_value(counted(self.send(command).await)?)?)
    }

    pub async fn run<T: FromRedisValue>(
        &self,
        script: &Script,
        keys: &[String],
        args: impl ToRedisArgs + Sync,
    ) -> Result<T> {
        let call = |name: &str, body: &str| {
            let mut command = redis::cmd(name);
            command.arg(body).arg(keys.len()).arg(keys).arg(&args);
            command
        };
        let reply = match self.send(&call("EVALSHA", &script.sha)).await {
            // Not SCRIPT LOAD, which needs every node of a cluster to answer.
            Err(error) if error.code() == Some("NOSCRIPT") => self.send(&call("EVAL", &script.source)).await,
            reply => reply,
        };
        Ok(redis::from_redis_value(counted(reply)?)?)
    }

    async fn send(&self, command: &Cmd) -> RedisResult<Value> {
        let mut latest = self.latest.clone();
        let first = latest.borrow().number;
        let ask = |latest: &watch::Receiver<Attempt>| {
            let connection = latest.borrow().connection.clone();
            async move {
                match connection? {
                    Connection::One(mut connection) => connection.req_packed_command(command).await?.extract_error(),
                    Connection::Cluster(mut connection) => {
                        connection.req_packed_command(command).await?.extract_error()
                    }
                }
            }
        };
        let with_one_retry = async {
            match ask(&latest).await {
                Err(error) if needs_new_connection(&error) => self.give_up_on(first),
                reply => return reply,
            }
            let _ = latest.wait_for(|attempt| attempt.number > first).await;
            ask(&latest).await
        };
        tokio::time::timeout(TIMEOUT, with_one_retry).await.unwrap_or_else(|_| {
            self.give_up_on(first);
            Err(std::io::Error::from(std::io::ErrorKind::TimedOut).into())
        })
    }

    fn give_up_on(&self, attempt: u64) {
        if self.latest.borrow().number == attempt {
            self.reconnect.notify_one();
        }
    }

    /// `Ok(false)` if Redis cannot be reached. An error is a setting that must change.
    pub async fn vet(&self) -> Result<bool> {
        let info = match self.send(redis::cmd("INFO").arg("memory").arg("server")).await {
            // A cluster answers with a map of its nodes' texts.
            Ok(info) => format!("{info:?}"),
            Err(error) if error.is_io_error() && !error.to_string().contains("certificate") => return Ok(false),
            Err(error) if error.is_cluster_error() || matches!(error.code(), Some("LOADING" | "BUSY")) => {
                return Ok(false);
            }
            Err(error) => bail!("redis: {error} (Dropgate needs Redis 7.0 or later, and the INFO command)"),
        };
        let word = |text: &str| text.chars().take_while(|c| c.is_ascii_alphanumeric() || *c == '-').collect::<String>();
        if let Some(policy) = info.split("maxmemory_policy:").skip(1).map(word).find(|policy| policy != "noeviction") {
            bail!(
                "redis: its maxmemory-policy is `{policy}`, which may evict stock and orders; set it to `noeviction`"
            );
        }
        Ok(true)
    }
}

fn counted(reply: RedisResult<Value>) -> Result<Value> {
    reply.map_err(|error| anyhow!("{error}")).context("redis").inspect_err(|_| METRICS.redis_errors.inc())
}

fn needs_new_connection(error: &RedisError) -> bool {
    error.is_io_error()
        || error.is_unrecoverable_error()
        || matches!(error.code(), None | Some("READONLY" | "MASTERDOWN" | "WRONGPASS" | "NOAUTH"))
}

async fn connect(settings: &Redis) -> RedisResult<Connection> {
    let info = |url: &Secret| url.reveal().into_connection_info();
    match &settings.servers {
        RedisServers::Single(url) => connect_one(info(url)?, settings).await.map(Connection::One),
        RedisServers::Cluster(urls) => {
            let mut cluster = ClusterClientBuilder::new(urls.iter().map(info).collect::<RedisResult<Vec<_>>>()?)
                .connection_timeout(CONNECT_TIMEOUT)
                .response_timeout(TIMEOUT)
                .retries(3)
                .min_retry_wait(10)
                .max_retry_wait(100)
                .tcp_settings(TcpSettings::default().set_nodelay(true));
            if let Some(certificates) = certificates(settings) {
                cluster = cluster.certs(certificates);
            }
            cluster.build()?.get_async_connection().await.map(Connection::Cluster)
        }
        RedisServers::Sentinel { sentinels, master, username, password } => {
            let through = async |url: &Secret| {
                let sentinel = info(url)?;
                let mut connection = connect_one(sentinel.clone(), settings).await?;
                let question = redis::cmd("SENTINEL").arg("get-master-addr-by-name").arg(master).clone();
                let answer = tokio::time::timeout(CONNECT_TIMEOUT, question.query_async(&mut connection)).await;
                let found: Option<(String, u16)> = answer.map_err(std::io::Error::from)??;
                let (host, port) =
                    found.ok_or((redis::ErrorKind::Client, "the sentinels know no master of that name"))?;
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
                connect_one(sentinel.set_addr(address).set_redis_settings(login), settings).await
            };
            // All are asked at once, so a frozen sentinel delays nothing. A wrong answer ends in READONLY.
            let first = futures_util::future::select_ok(sentinels.iter().map(|url| Box::pin(through(url)))).await?;
            Ok(Connection::One(first.0))
        }
    }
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
    settings.ca_pem.clone().map(|pem| redis::TlsCertificates { client_tls: None, root_cert: Some(pem.into_bytes()) })
}
