//! A connection to one Redis, a Sentinel's master or a Cluster, that reconnects by itself.
//!
//! An error means "unknown": the command may have run. So every script is safe to repeat.

use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result};
use redis::aio::ConnectionLike;
use redis::{Cmd, ErrorKind, FromRedisValue, RedisError, RedisResult, ToRedisArgs, Value};
use tokio::sync::{Notify, watch};

use super::connect::{self, Connection, TIMEOUT};
use super::scripts::{KeyNames, Script};
use crate::config::services::Redis;
use crate::domain::store_error::StoreError;
use crate::tasks::{Task, supervise};
use crate::telemetry::metrics::METRICS;

const BETWEEN_CONNECTS: Duration = Duration::from_millis(100);

/// The result of the latest attempt to connect.
struct ConnectAttempt {
    number: u64,
    connection: Result<Connection, RedisError>,
}

pub struct Link {
    pub keys: KeyNames,
    timeout: Duration,
    latest: watch::Receiver<ConnectAttempt>,
    reconnect: Arc<Notify>,
    _connector: Task,
}

impl Link {
    /// The link's I/O runs on the current runtime.
    pub fn new(settings: &Redis) -> Link {
        Link::for_blocking_reads(settings, Duration::ZERO)
    }

    /// A link for commands that wait up to `block`. While one waits, it holds up all others on the link.
    pub fn for_blocking_reads(settings: &Redis, block: Duration) -> Link {
        let timeout = TIMEOUT + block;
        let unconnected = std::io::Error::from(std::io::ErrorKind::NotConnected).into();
        let (attempts, latest) = watch::channel(ConnectAttempt { number: 0, connection: Err(unconnected) });
        let reconnect = Arc::new(Notify::new());
        let (wanted, own_settings) = (reconnect.clone(), settings.clone());
        let connector = Task::spawn(supervise("connecting to Redis", move || {
            keep_connected(own_settings.clone(), timeout, wanted.clone(), attempts.clone())
        }));
        Link { keys: KeyNames::new(&settings.prefix), timeout, latest, reconnect, _connector: connector }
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
        Ok(redis::from_redis_value(counted(self.eval(script, keys, args).await)?)?)
    }

    /// Like `run`, but returns Redis's own error.
    pub async fn eval(&self, script: &Script, keys: &[String], args: impl ToRedisArgs + Sync) -> RedisResult<Value> {
        let changes = keys.first().filter(|_| script.is_on_shelf).map(|shelf| self.keys.changes_beside(shelf));
        let call = |name: &str, body: &str| {
            let mut command = redis::cmd(name);
            command.arg(body).arg(keys.len() + changes.iter().len()).arg(keys).arg(&changes).arg(&args);
            command
        };
        match self.send(&call("EVALSHA", &script.sha)).await {
            // EVAL also loads the script. SCRIPT LOAD would need every node of a cluster to answer.
            Err(error) if error.code() == Some("NOSCRIPT") => self.send(&call("EVAL", &script.source)).await,
            reply => reply,
        }
    }

    /// Like `query`, but returns Redis's own error.
    pub async fn send(&self, command: &Cmd) -> RedisResult<Value> {
        let mut latest = self.latest.clone();
        let first = latest.borrow().number;
        let ask = |latest: &watch::Receiver<ConnectAttempt>| {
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
        tokio::time::timeout(self.timeout, with_one_retry).await.unwrap_or_else(|_| {
            self.give_up_on(first);
            Err(std::io::Error::from(std::io::ErrorKind::TimedOut).into())
        })
    }

    fn give_up_on(&self, attempt: u64) {
        if self.latest.borrow().number == attempt {
            self.reconnect.notify_one();
        }
    }
}

async fn keep_connected(
    settings: Redis,
    timeout: Duration,
    wanted: Arc<Notify>,
    attempts: watch::Sender<ConnectAttempt>,
) {
    let mut master = None;
    loop {
        tokio::select! {
            () = wanted.notified() => {}
            () = connect::master_replaced(&settings, master.take()) => {}
        }
        let connection = connect::connect(&settings, timeout).await.map(|(connection, named)| {
            master = named;
            connection
        });
        attempts.send_modify(|latest| {
            latest.number += 1;
            // The old connection to a cluster still serves its healthy nodes.
            if connection.is_ok() || !matches!(latest.connection, Ok(Connection::Cluster(_))) {
                latest.connection = connection;
            }
        });
        // Requests to reconnect that came meanwhile were about the old connection, so they are dropped.
        let _ = futures_util::FutureExt::now_or_never(wanted.notified());
        tokio::time::sleep(BETWEEN_CONNECTS).await;
    }
}

fn counted(reply: RedisResult<Value>) -> Result<Value> {
    reply.map_err(|error| typed(&error)).context("redis").inspect_err(|_| METRICS.redis_errors.inc())
}

fn typed(error: &RedisError) -> StoreError {
    if error.is_timeout() {
        StoreError::Timeout
    } else if is_outage(error) {
        StoreError::Outage(error.to_string())
    } else {
        StoreError::Failed(error.to_string())
    }
}

/// A server that is starting, failing over or out of space counts as down.
pub fn is_outage(error: &RedisError) -> bool {
    const CODES: [&str; 7] = ["LOADING", "BUSY", "READONLY", "NOREPLICAS", "MASTERDOWN", "MISCONF", "OOM"];
    error.is_io_error()
        || error.is_cluster_error()
        || error.kind() == ErrorKind::ClusterConnectionNotFound
        || error.code().is_some_and(|code| CODES.contains(&code))
}

fn needs_new_connection(error: &RedisError) -> bool {
    error.is_io_error()
        || error.is_unrecoverable_error()
        || matches!(error.code(), None | Some("READONLY" | "NOREPLICAS" | "MASTERDOWN" | "WRONGPASS" | "NOAUTH"))
}
