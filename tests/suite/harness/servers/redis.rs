//! One Redis server. `DROPGATE_TEST_REDIS` names another binary, such as `valkey-server`.

use std::{fs, net::SocketAddr, process::Command};

use ::redis::{Connection, FromRedisValue, RedisResult};
use tempfile::TempDir;

use super::{Authority, Process, Signal, TIMEOUT, free_address, free_port};

/// The account that a secured server gives Dropgate.
pub const REDIS_USER: &str = "shop";
pub const REDIS_PASSWORD: &str = "shop-password";
/// The password of a secured server's `default` account, which tests and the servers themselves use.
pub(super) const OWN_PASSWORD: &str = "own-password";

pub struct Redis {
    /// The plain port. On a secured server only tests use it.
    pub address: SocketAddr,
    pub tls_port: Option<u16>,
    sentinel: bool,
    process: Option<Process>,
    dir: TempDir,
}

impl Redis {
    /// Keeps nothing on disk.
    pub fn start() -> Self {
        Self::start_with("", None)
    }

    /// Adds `settings`, in the form of redis.conf. An authority turns on TLS and passwords.
    pub fn start_with(settings: &str, authority: Option<&Authority>) -> Self {
        let settings = format!("save \"\"\nrepl-diskless-sync-delay 0\n{settings}");
        let own_password = authority.map(|_| format!("masterauth {OWN_PASSWORD}")).unwrap_or_default();
        Self::launch(&format!("{settings}\n{own_password}"), authority, false)
    }

    pub(super) fn launch(settings: &str, authority: Option<&Authority>, sentinel: bool) -> Self {
        let dir = tempfile::Builder::new().prefix("dropgate-redis-").tempdir().unwrap();
        let (address, tls_port) = (free_address(), authority.map(|_| free_port()));
        let mut file = format!("bind 127.0.0.1\nport {}\ndir {:?}\n{settings}\n", address.port(), dir.path());
        if let (Some(authority), Some(port)) = (authority, tls_port) {
            let own = authority.issue(&["127.0.0.1", "localhost"]);
            file += &format!(
                "tls-port {port}\ntls-cert-file {:?}\ntls-key-file {:?}\ntls-ca-cert-file {:?}\n\
                 tls-auth-clients no\ntls-replication yes\nrequirepass {OWN_PASSWORD}\n\
                 user {REDIS_USER} on >{REDIS_PASSWORD} ~dropgate:* {}\n",
                own.cert,
                own.key,
                authority.ca,
                if sentinel { "+@all" } else { "+@all -@dangerous +info" },
            );
        }
        fs::write(dir.path().join("redis.conf"), file).unwrap();
        let mut redis = Self { address, tls_port, sentinel, process: None, dir };
        redis.restart();
        redis
    }

    /// The port for Dropgate and for other servers.
    pub fn port(&self) -> u16 {
        self.tls_port.unwrap_or(self.address.port())
    }

    pub fn url(&self) -> String {
        match self.tls_port {
            Some(port) => format!("rediss://{REDIS_USER}:{REDIS_PASSWORD}@127.0.0.1:{port}"),
            None => format!("redis://{}", self.address),
        }
    }

    pub fn connect(&self) -> RedisResult<Connection> {
        let login = self.tls_port.map(|_| format!(":{OWN_PASSWORD}@")).unwrap_or_default();
        let client = ::redis::Client::open(format!("redis://{login}{}", self.address))?;
        let connection = client.get_connection_with_timeout(TIMEOUT)?;
        connection.set_read_timeout(Some(TIMEOUT))?;
        Ok(connection)
    }

    pub fn try_query<T: FromRedisValue>(&self, words: &[&str]) -> RedisResult<T> {
        ::redis::cmd(words[0]).arg(&words[1..]).query(&mut self.connect()?)
    }

    /// `query::<u64>(&["DBSIZE"])`.
    #[track_caller]
    pub fn query<T: FromRedisValue>(&self, words: &[&str]) -> T {
        self.try_query(words).unwrap_or_else(|error| panic!("{words:?}: {error}"))
    }

    /// Runs a command whose words hold no spaces: `run("SCRIPT FLUSH")`.
    #[track_caller]
    pub fn run(&self, command: &str) {
        self.query::<()>(&command.split(' ').collect::<Vec<_>>());
    }

    /// One field of `INFO`.
    pub fn info(&self, field: &str) -> Option<String> {
        let info: String = self.try_query(&["INFO", "everything"]).ok()?;
        info.lines().find_map(|line| Some(line.strip_prefix(field)?.strip_prefix(':')?.to_owned()))
    }

    /// Commands inside scripts count too.
    pub fn commands_processed(&self) -> f64 {
        self.info("total_commands_processed").unwrap().parse().unwrap()
    }

    pub fn signal(&self, signal: Signal) {
        self.process.as_ref().unwrap().signal(signal);
    }

    pub fn kill(&mut self) {
        self.process = None;
    }

    /// `kill -9`, then a new server on the same ports and folder.
    pub fn restart(&mut self) {
        self.kill();
        let mut command = Command::new(std::env::var_os("DROPGATE_TEST_REDIS").unwrap_or("redis-server".into()));
        command.arg(self.dir.path().join("redis.conf")).args(self.sentinel.then_some("--sentinel"));
        let mut process = Process::spawn(command, &self.dir.path().join("log"));
        process.await_ready(|| self.try_query::<()>(&["PING"]).is_ok());
        self.process = Some(process);
    }
}
