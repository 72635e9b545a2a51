//! One `dropgate` process, with a folder of its own.

use std::{
    fs,
    net::SocketAddr,
    path::{Path, PathBuf},
    process::{Command, ExitStatus},
};

use reqwest::{Client, Method, RequestBuilder};
use serde_json::{Value, json};
use tempfile::TempDir;

use super::{ADMIN_TOKEN, Process, Reply, Signal, client, eventually, free_address, merged, send, send_until_known};

pub const BINARY: &str = env!("CARGO_BIN_EXE_dropgate");

/// What a command printed, and its exit status.
#[derive(Debug)]
pub struct Output {
    pub code: i32,
    pub stdout: String,
    pub stderr: String,
}

impl Output {
    #[track_caller]
    pub fn ok(self) -> Self {
        assert_eq!(self.code, 0, "{self:?}");
        self
    }

    #[track_caller]
    pub fn json(&self) -> Value {
        serde_json::from_str(&self.stdout).unwrap_or_else(|error| panic!("{error}: {self:?}"))
    }
}

/// Runs any program to its end.
pub async fn run(command: impl Into<tokio::process::Command>) -> Output {
    let mut command = command.into();
    let output = command.kill_on_drop(true).output().await;
    let output = output.unwrap_or_else(|error| panic!("{command:?}: {error}; scripts/setup.sh installs test tools"));
    let text = |bytes: &[u8]| String::from_utf8_lossy(bytes).into_owned();
    Output { code: output.status.code().unwrap_or(-1), stdout: text(&output.stdout), stderr: text(&output.stderr) }
}

/// Runs `dropgate ARGS` in `dir`.
pub async fn dropgate(dir: &Path, args: &[&str]) -> Output {
    let mut command = Command::new(BINARY);
    command.current_dir(dir).args(args);
    run(command).await
}

/// Killed on drop, with any process it has handed over to. A failing test prints the end of its log.
pub struct Node {
    /// Patch it, then `reload` or `restart`.
    pub config: Value,
    pub role: &'static str,
    /// The one just built, unless `DROPGATE_TEST_BINARY` names another.
    pub binary: PathBuf,
    pub env: Vec<(String, String)>,
    /// Further options of `run`.
    pub options: Vec<String>,
    pub address: SocketAddr,
    pub admin_address: SocketAddr,
    pub http: Client,
    process: Option<Process>,
    dir: TempDir,
}

impl Node {
    /// Writes `dropgate.yaml` but starts nothing, so that a test can first `write` files or set `env`.
    /// `listen.http` and `admin.listen` get free ports unless `config` has them.
    pub fn new(config: Value) -> Self {
        let addresses = json!({"listen": {"http": free_address()}, "admin": {"listen": free_address()}});
        let config = merged(addresses, config);
        let address = |value: &Value| value.as_str().map_or_else(free_address, |text| text.parse().unwrap());
        let node = Self {
            address: address(&config["listen"]["http"]),
            admin_address: address(&config["admin"]["listen"]),
            config,
            role: "all",
            binary: std::env::var_os("DROPGATE_TEST_BINARY").unwrap_or(BINARY.into()).into(),
            env: Vec::new(),
            options: Vec::new(),
            http: client(),
            process: None,
            dir: tempfile::Builder::new().prefix("dropgate-node-").tempdir().unwrap(),
        };
        node.save();
        node
    }

    pub async fn start(config: Value) -> Self {
        Self::start_as("all", config).await
    }

    pub async fn start_as(role: &'static str, config: Value) -> Self {
        let mut node = Self::new(config);
        node.role = role;
        node.restart().await;
        node
    }

    /// For a process whose stores are down.
    pub async fn start_unready(config: Value) -> Self {
        let mut node = Self::new(config);
        node.restart_unready().await;
        node
    }

    /// For another process, which needs ports of its own.
    pub fn config_without_addresses(&self) -> Value {
        merged(self.config.clone(), json!({"listen": null, "admin": {"listen": null}}))
    }

    pub fn dir(&self) -> &Path {
        self.dir.path()
    }

    /// Writes a file beside the configuration.
    pub fn write(&self, name: &str, content: impl AsRef<[u8]>) -> PathBuf {
        let path = self.dir().join(name);
        fs::write(&path, content).unwrap();
        path
    }

    /// Writes `config` to `dropgate.yaml`.
    pub fn save(&self) {
        self.write("dropgate.yaml", serde_json::to_string_pretty(&self.config).unwrap());
    }

    /// Merges `patch` into `config` and saves it.
    pub fn patch(&mut self, patch: Value) {
        self.config = merged(self.config.take(), patch);
        self.save();
    }

    /// Starts a process on the file as it is on disk, and does not wait for it. Kills any present one.
    pub fn spawn(&mut self) {
        self.kill();
        let mut command = Command::new(&self.binary);
        command.args(["run", "--role", self.role, "-c"]).arg(self.dir().join("dropgate.yaml"));
        command.args(&self.options).envs(self.env.iter().cloned());
        self.process = Some(Process::spawn(command, &self.dir().join("log")));
    }

    /// Saves `config`, kills any present process, starts one and waits until it is ready.
    pub async fn restart(&mut self) {
        self.save();
        self.spawn();
        self.ready().await;
    }

    /// The same for a process that serves, but says at `/readyz` that it is not ready. Returns what it says.
    pub async fn restart_unready(&mut self) -> String {
        self.save();
        self.spawn();
        self.await_probe("/healthz").await;
        let probe = self.admin_get("/readyz").await;
        assert_eq!(probe.status, 503);
        probe.text
    }

    pub async fn ready(&mut self) {
        self.await_probe("/readyz").await;
    }

    pub async fn await_probe(&mut self, path: &str) {
        eventually(&format!("{path} passes"), async || {
            assert_eq!(self.process.as_mut().unwrap().exit_status(), None, "dropgate ended");
            let probe = self.admin_get(path).await;
            if probe.status == 200 { Ok(()) } else { Err(probe.text) }
        })
        .await;
    }

    /// The process that was started, not one that it has handed over to.
    pub fn pid(&self) -> u32 {
        self.process.as_ref().unwrap().pid()
    }

    pub fn signal(&self, signal: Signal) {
        self.process.as_ref().unwrap().signal(signal);
    }

    /// `kill -9`.
    pub fn kill(&mut self) {
        self.process = None;
    }

    pub fn has_ended(&mut self) -> bool {
        self.process.as_mut().is_none_or(|process| process.exit_status().is_some())
    }

    /// Waits for the process to end by itself.
    pub async fn exited(&mut self) -> ExitStatus {
        eventually("dropgate ends", async || self.process.as_mut().unwrap().exit_status()).await
    }

    /// SIGTERM, and the exit status.
    pub async fn stop(&mut self) -> ExitStatus {
        self.signal(Signal::TERM);
        self.exited().await
    }

    /// Saves `config` and asks for a reload: 200 `{changes}` or 409 `{message}`.
    pub async fn reload(&self) -> Reply {
        self.save();
        self.admin_post("/reload").await
    }

    /// Standard output and error of every run so far.
    pub fn log(&self) -> String {
        String::from_utf8_lossy(&fs::read(self.dir().join("log")).unwrap_or_default()).into_owned()
    }

    pub async fn await_log(&self, text: &str) {
        eventually(&format!("the log says {text:?}"), async || self.log().contains(text)).await;
    }

    /// Runs `dropgate ARGS` in this node's folder, where `-c` defaults to its file.
    pub async fn cli(&self, args: &[&str]) -> Output {
        let mut command = Command::new(&self.binary);
        command.current_dir(self.dir()).args(args).envs(self.env.iter().cloned());
        run(command).await
    }

    pub fn url(&self, path: &str) -> String {
        format!("http://{}{path}", self.address)
    }

    /// An anonymous GET on the public port.
    pub async fn get(&self, path: &str) -> Reply {
        send(self.http.get(self.url(path))).await
    }

    pub fn admin_url(&self, path: &str) -> String {
        format!("http://{}{path}", self.admin_address)
    }

    pub fn admin(&self, method: Method, path: &str) -> RequestBuilder {
        self.http.request(method, self.admin_url(path)).bearer_auth(ADMIN_TOKEN)
    }

    pub async fn admin_get(&self, path: &str) -> Reply {
        send(self.admin(Method::GET, path)).await
    }

    pub async fn admin_post(&self, path: &str) -> Reply {
        send(self.admin(Method::POST, path)).await
    }

    /// `pay`, `cancel` or `refund`, repeated until the outcome is known.
    pub async fn settle(&self, order: &str, action: &str) -> Reply {
        send_until_known(self.admin(Method::POST, &format!("/orders/{order}/{action}"))).await
    }

    /// Every order of the sale in the ledger.
    pub async fn ledger_orders(&self, sale: &str) -> Vec<Value> {
        let reply = send_until_known(self.admin(Method::GET, &format!("/sales/{sale}/orders"))).await.ok();
        reply.text.lines().map(|line| serde_json::from_str(line).unwrap()).collect()
    }

    /// The sum of the series of `dropgate_{name}` that carry every given label, or 0 without any:
    /// `metric("requests_total", &[("code", "ordered")])`.
    pub async fn metric(&self, name: &str, labels: &[(&str, &str)]) -> f64 {
        let name = format!("dropgate_{name}");
        let page = self.admin_get("/metrics").await.ok().text;
        let values = page.lines().filter_map(|line| {
            let (series, value) = line.rsplit_once(' ')?;
            let labelled = labels.iter().all(|(key, value)| series.contains(&format!("{key}=\"{value}\"")));
            (series.split('{').next() == Some(&name) && labelled).then(|| value.parse::<f64>().unwrap())
        });
        values.sum()
    }
}

impl Drop for Node {
    fn drop(&mut self) {
        if std::thread::panicking() {
            let log = self.log();
            let lines: Vec<_> = log.lines().collect();
            let tail = lines[lines.len().saturating_sub(40)..].join("\n");
            eprintln!("--- log of {} at {}\n{tail}", self.role, self.admin_address);
        }
    }
}

/// Runs `script`, a path from the project's root, in the virtualenv that holds the Python test tools.
pub async fn python(script: &str, args: &[&str]) -> Output {
    let root = Path::new(env!("CARGO_MANIFEST_DIR"));
    let mut command = Command::new(root.join("target/venv/bin/python"));
    command.arg("-B").arg(root.join(script)).args(args);
    run(command).await
}
