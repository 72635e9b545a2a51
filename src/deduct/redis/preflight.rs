//! Finds out whether this Redis can serve Dropgate, so that a wrong setting is named before a buyer meets it.

use std::sync::Arc;
use std::time::Duration;

use anyhow::{Result, bail};
use futures_util::future::join_all;
use redis::{ErrorKind, RedisError};

use super::link::{Link, is_outage};
use super::scripts::PREFLIGHT;
use crate::config::services::{Redis, RedisServers};
use crate::domain::layout::PARTITIONS;
use crate::health;
use crate::tasks::supervise;

const RETRY_EVERY: Duration = Duration::from_secs(1);
/// Each try takes under two seconds.
const TRIES_AT_START: u32 = 3;
const HEALTH_PART: &str = "redis";

enum PreflightError {
    /// Redis did not answer, which may pass without a change of settings.
    Outage(RedisError),
    /// A setting must change. The text holds no secret.
    Unusable(String),
}

/// Fails if Redis is unusable. If it is down, the check is repeated in the background until it passes.
pub async fn check_at_start(link: &Arc<Link>, settings: &Redis) -> Result<()> {
    let is_cluster = matches!(settings.servers, RedisServers::Cluster(_));
    let mut verdict = check(link, is_cluster).await;
    // On a busy machine the first connection may time out, which would hide a wrong setting.
    for _ in 1..TRIES_AT_START {
        if matches!(&verdict, Err(PreflightError::Outage(error)) if !error.is_connection_refusal()) {
            verdict = check(link, is_cluster).await;
        }
    }
    match verdict {
        Ok(()) => {}
        Err(PreflightError::Unusable(problem)) => bail!("redis: {problem}"),
        Err(PreflightError::Outage(error)) => {
            tracing::warn!("Redis cannot be reached, or takes no writes; purchases get 503 until it does: {error}");
            let link = link.clone();
            tokio::spawn(supervise("checking Redis", move || check_until_usable(link.clone(), is_cluster)));
        }
    }
    Ok(())
}

async fn check_until_usable(link: Arc<Link>, is_cluster: bool) {
    let mut reported = String::new();
    loop {
        tokio::time::sleep(RETRY_EVERY).await;
        match check(&link, is_cluster).await {
            Ok(()) => return health::clear(HEALTH_PART),
            Err(PreflightError::Unusable(problem)) if problem != reported => {
                tracing::error!("redis: {problem}");
                health::report(HEALTH_PART, &problem);
                reported = problem;
            }
            Err(_) => {}
        }
    }
}

async fn check(link: &Link, is_cluster: bool) -> Result<(), PreflightError> {
    let info = link.send(redis::cmd("INFO").arg("memory").arg("server")).await;
    check_info(&text_of(info.map_err(|error| classify(error, is_cluster))?)).map_err(PreflightError::Unusable)?;

    // A key in every partition, so that each master of a cluster is tried.
    let keys: [_; PARTITIONS] = std::array::from_fn(|partition| [link.keys.scratch(partition)]);
    let mut outage = Ok(());
    for reply in join_all(keys.iter().map(|key| link.eval(&PREFLIGHT, key, None::<&str>))).await {
        match reply.and_then(|reply| Ok(redis::from_redis_value::<Option<(String, String)>>(reply)?)) {
            Ok(None) => {}
            // INFO has just worked outside a script, so this is not a missing right.
            Ok(Some((command, error))) if command == "INFO" => {
                return Err(PreflightError::Unusable(format!(
                    "it forbids INFO inside scripts, by which Dropgate notices a failover. Redis Cloud and Redis \
                     Software do so, and cannot be used; use Redis Open Source or Valkey ({error})"
                )));
            }
            Ok(Some((command, error))) => {
                return Err(PreflightError::Unusable(format!("it refuses the command {command}; allow it ({error})")));
            }
            Err(error) => match classify(error, is_cluster) {
                unusable @ PreflightError::Unusable(_) => return Err(unusable),
                passing => outage = Err(passing),
            },
        }
    }
    outage
}

/// A cluster answers with a map from each node to its text.
fn text_of(info: redis::Value) -> String {
    match info {
        redis::Value::Map(nodes) => nodes.into_iter().map(|(_, info)| text_of(info)).collect(),
        info => redis::from_redis_value(info).unwrap_or_default(),
    }
}

fn check_info(info: &str) -> Result<(), String> {
    let values = |field: &'static str| {
        let ends_word = |c: char| !c.is_ascii_alphanumeric() && c != '-';
        info.split(field).skip(1).filter_map(move |rest| rest.split(ends_word).next())
    };
    if values("redis_mode:").chain(values("server_mode:")).any(|mode| mode == "sentinel") {
        return Err("this is a sentinel; write `redis: {sentinel: [URL, …], master: NAME}`".into());
    }
    if let Some(major) = values("redis_version:").find(|major| major.parse().is_ok_and(|major: u32| major < 7)) {
        return Err(format!("this is Redis {major}, and Dropgate needs 7.0 or later"));
    }
    // The `volatile-` policies evict only keys that expire, and stock and orders never do.
    match values("maxmemory_policy:").find(|policy| *policy != "noeviction" && !policy.starts_with("volatile-")) {
        Some(policy) => Err(format!(
            "its maxmemory-policy is `{policy}`, which may evict stock and orders; \
             set it to `noeviction` or `volatile-lru`"
        )),
        None => Ok(()),
    }
}

fn classify(error: RedisError, is_cluster: bool) -> PreflightError {
    // The library passes on a TLS error, and any error of a cluster's first connection, only as text.
    let text = error.to_string();
    let says = |phrases: &[&str]| phrases.iter().any(|phrase| text.contains(phrase));
    let problem = if error.code() == Some("MOVED") && !is_cluster {
        "this server is one node of a cluster; write `redis: {cluster: [URL, …]}`".into()
    } else if says(&["cluster support disabled"]) {
        "this server is not part of a cluster; write `redis: URL`".into()
    } else if error.kind() == ErrorKind::AuthenticationFailed || says(&["WRONGPASS", "NOAUTH", "AuthenticationFailed"])
    {
        // The server's own words may quote the password.
        "the user name or password is wrong or missing".into()
    } else if says(&["fatal alert"]) && !says(&["InternalError"]) {
        format!("it refused the TLS handshake; if it wants a client certificate, check `redis_client` ({text})")
    } else if says(&["certificate"]) {
        format!("its certificate is not trusted; check `redis_ca` and the host's name ({text})")
    } else if is_outage(&error) || says(&["max number of clients"]) {
        return PreflightError::Outage(error);
    } else {
        format!("{text} (Dropgate needs INFO, EVAL and EVALSHA, and the keys under `redis_prefix`)")
    };
    PreflightError::Unusable(problem)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_script_tries_every_command_that_any_script_calls() {
        for file in std::fs::read_dir(concat!(env!("CARGO_MANIFEST_DIR"), "/lua")).unwrap() {
            let source = std::fs::read_to_string(file.unwrap().path()).unwrap();
            for command in source.split("call('").skip(1).filter_map(|rest| rest.split('\'').next()) {
                assert!(PREFLIGHT.source.contains(&format!("{{ '{command}'")), "preflight.lua lacks {command}");
            }
        }
    }

    #[test]
    fn a_redis_before_version_seven_is_named() {
        assert!(check_info("redis_version:6.2.14\r\n").unwrap_err().contains("Redis 6"));
        assert_eq!(check_info("redis_version:10.0.1\r\n"), Ok(()));
    }
}
