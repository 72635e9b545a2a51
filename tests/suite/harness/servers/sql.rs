//! PostgreSQL, MariaDB and MySQL servers, with their default durability and one empty database.

use std::{
    fs,
    net::SocketAddr,
    os::unix::process::CommandExt,
    path::{Path, PathBuf},
    process::Command,
};

use tempfile::TempDir;

use super::{Process, Signal, block_until, free_address};

/// PostgreSQL refuses to run as root, so root runs it and MariaDB as `nobody`.
const NOBODY: u32 = 65_534;

#[derive(Clone, Copy, PartialEq)]
enum Engine {
    Postgres,
    MariaDb,
    MySql,
}

pub struct Database {
    pub address: SocketAddr,
    engine: Engine,
    process: Option<Process>,
    dir: TempDir,
}

impl Database {
    pub fn postgres() -> Self {
        let database = Self::new(Engine::Postgres);
        let mut initdb = database.command("initdb");
        succeed(initdb.args(["-D", "data", "-U", "dropgate", "-A", "trust", "-E", "UTF8", "--no-locale", "--no-sync"]));
        database.open()
    }

    /// Needs no system tables, since it checks no grants.
    pub fn mariadb() -> Self {
        let database = Self::new(Engine::MariaDb);
        succeed(database.command("mkdir").arg("data"));
        // InnoDB's new files survive a crash only after one clean shutdown.
        succeed(database.mariadbd().arg("--bootstrap"));
        database.open()
    }

    /// MySQL 8 or later, with a password and no TLS: the first login after a start then needs the server's RSA key.
    pub fn mysql() -> Self {
        let database = Self::new(Engine::MySql);
        succeed(database.mysqld().arg("--initialize-insecure"));
        let database = database.open();
        database.sql("CREATE USER dropgate IDENTIFIED BY 'password'; GRANT ALL ON dropgate.* TO dropgate");
        database
    }

    /// A copy of this PostgreSQL server that follows it.
    pub(super) fn standby(&self) -> Self {
        let mut standby = Self::new(Engine::Postgres);
        let mut copy = standby.command("pg_basebackup");
        succeed(copy.args(["-D", "data", "-c", "fast", "--no-sync", "-d", &self.url()]));
        standby.follow(self.address);
        standby
    }

    /// Starts this PostgreSQL server as a standby.
    pub(super) fn follow(&mut self, primary: SocketAddr) {
        let settings = self.dir().join("data/postgresql.auto.conf");
        let source = format!("primary_conninfo = 'host=127.0.0.1 port={} user=dropgate'\n", primary.port());
        fs::write(&settings, fs::read_to_string(&settings).unwrap() + &source).unwrap();
        succeed(self.command("touch").arg("data/standby.signal"));
        self.restart();
    }

    /// PostgreSQL's fast shutdown, which sends a standby all that was committed.
    pub(super) fn shut_down(&mut self) {
        let mut process = self.process.take().unwrap();
        process.signal(Signal::INT);
        block_until("PostgreSQL ends", || process.exit_status());
    }

    pub(super) fn dir(&self) -> &Path {
        self.dir.path()
    }

    fn new(engine: Engine) -> Self {
        let dir = tempfile::Builder::new().prefix("dropgate-sql-").tempdir().unwrap();
        if rustix::process::geteuid().is_root() {
            std::os::unix::fs::chown(dir.path(), Some(NOBODY), Some(NOBODY)).unwrap();
        }
        Self { address: free_address(), engine, process: None, dir }
    }

    fn open(mut self) -> Self {
        self.restart();
        succeed(&mut self.client(None, "CREATE DATABASE dropgate"));
        self
    }

    /// The value of the `ledger` setting.
    pub fn url(&self) -> String {
        self.url_via(self.address)
    }

    /// The same through a relay.
    pub fn url_via(&self, address: SocketAddr) -> String {
        match self.engine {
            Engine::Postgres => format!("postgres://dropgate@{address}/dropgate"),
            Engine::MariaDb => format!("mysql://dropgate@{address}/dropgate"),
            Engine::MySql => format!("mysql://dropgate:password@{address}/dropgate?ssl-mode=disabled"),
        }
    }

    /// Bytes on the wire that are in a COMMIT and in no other statement.
    pub fn commit_text(&self) -> &'static str {
        if self.engine == Engine::Postgres { "COMMIT\0" } else { "COMMIT" }
    }

    /// Runs SQL with the server's own client, and returns the rows as lines of tab-separated values.
    pub fn sql(&self, sql: &str) -> String {
        succeed(&mut self.client(Some("dropgate"), sql))
    }

    /// Ends the server as a crash would, with no checkpoint.
    pub fn kill(&mut self) {
        let Some(mut process) = self.process.take() else { return };
        // After SIGKILL, PostgreSQL would leave its children and shared memory behind.
        if self.engine == Engine::Postgres && process.exit_status().is_none() {
            process.signal(Signal::QUIT);
            block_until("PostgreSQL ends", || process.exit_status());
        }
    }

    /// Starts the server on the same port and data.
    pub fn restart(&mut self) {
        self.kill();
        let command = match self.engine {
            Engine::Postgres => self.postmaster(),
            Engine::MariaDb => self.mariadbd(),
            Engine::MySql => self.mysqld(),
        };
        let mut process = Process::spawn(command, &self.dir.path().join("log"));
        process.await_ready(|| self.client(None, "SELECT 1").output().is_ok_and(|output| output.status.success()));
        self.process = Some(process);
    }

    fn postmaster(&self) -> Command {
        let mut command = self.command("postgres");
        command.args(["-D", "data", "-h", "127.0.0.1", "-k", "", "-p", &self.address.port().to_string()]);
        command
    }

    fn mariadbd(&self) -> Command {
        let (dir, mut command) = (self.dir.path().display(), self.command("mariadbd"));
        command.args(["--no-defaults", "--skip-grant-tables", "--skip-name-resolve", "--bind-address=127.0.0.1"]);
        command.args([format!("--datadir={dir}/data"), format!("--tmpdir={dir}"), format!("--socket={dir}/socket")]);
        command.arg(format!("--port={}", self.address.port()));
        command
    }

    /// The one that scripts/setup.sh installed or linked. It keeps the caller's user, who can read the checkout.
    fn mysqld(&self) -> Command {
        let program = concat!(env!("CARGO_MANIFEST_DIR"), "/target/mysql/bin/mysqld");
        let (dir, mut command) = (self.dir.path().display(), Command::new(program));
        command.args(["--no-defaults", "--bind-address=127.0.0.1", "--mysqlx=OFF", "--performance-schema=OFF"]);
        command.args([format!("--datadir={dir}/data"), format!("--tmpdir={dir}"), format!("--socket={dir}/socket")]);
        command.args([format!("--port={}", self.address.port()), "--secure-file-priv=NULL".into()]);
        command.args(rustix::process::geteuid().is_root().then_some("--user=root"));
        command
    }

    fn client(&self, database: Option<&str>, sql: &str) -> Command {
        let port = self.address.port().to_string();
        let mut command = self.command(if self.engine == Engine::Postgres { "psql" } else { "mariadb" });
        match self.engine {
            Engine::Postgres => command
                .args(["-XAtq", "-F", "\t", "-h", "127.0.0.1", "-p", &port, "-U", "dropgate", "-c", sql])
                .arg(database.unwrap_or("postgres")),
            Engine::MariaDb => {
                command.args(["--no-defaults", "-BN", "-h", "127.0.0.1", "-P", &port, "-e", sql]).args(database)
            }
            Engine::MySql => {
                command.args(["--no-defaults", "-BN", "-S", "./socket", "-u", "root", "-e", sql]).args(database)
            }
        };
        command
    }

    pub(super) fn command(&self, program: &str) -> Command {
        let mut command = Command::new(locate(program));
        command.current_dir(self.dir.path());
        if rustix::process::geteuid().is_root() {
            command.uid(NOBODY).gid(NOBODY);
        }
        command
    }
}

impl Drop for Database {
    fn drop(&mut self) {
        self.kill();
    }
}

/// Debian keeps both servers off a normal user's `PATH`.
fn locate(program: &str) -> PathBuf {
    let versions = fs::read_dir("/usr/lib/postgresql").into_iter().flatten().flatten();
    let newest = versions.map(|version| version.path().join("bin").join(program)).filter(|path| path.exists()).max();
    let sbin = Some(Path::new("/usr/sbin").join(program)).filter(|path| path.exists());
    newest.or(sbin).unwrap_or_else(|| program.into())
}

fn succeed(command: &mut Command) -> String {
    let output = command.output();
    let output =
        output.unwrap_or_else(|error| panic!("{command:?}: {error}; scripts/setup.sh installs what tests need"));
    assert!(output.status.success(), "{command:?}: {}", String::from_utf8_lossy(&output.stderr));
    String::from_utf8_lossy(&output.stdout).trim_end().to_owned()
}
