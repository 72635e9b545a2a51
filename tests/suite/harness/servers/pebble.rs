//! Pebble, an ACME authority for tests, with a DNS server of its own that answers 127.0.0.1 for every name.

use std::{fs, net::SocketAddr, net::TcpStream, process::Command};

use serde_json::{Value, json};
use tempfile::TempDir;

use super::{Authority, Process, free_address};

pub struct Pebble {
    pub address: SocketAddr,
    pub management: SocketAddr,
    /// Signs the certificate of Pebble's own API.
    pub authority: Authority,
    dns: SocketAddr,
    dns_management: SocketAddr,
    process: Option<Process>,
    _dns_process: Process,
    dir: TempDir,
}

impl Pebble {
    /// It checks challenges at those two ports, and its certificates last `seconds`.
    pub fn start(http: SocketAddr, https: SocketAddr, seconds: u64) -> Self {
        let (address, management, dns, dns_management) =
            (free_address(), free_address(), free_address(), free_address());
        let (authority, dir) = (Authority::generate(), tempfile::tempdir().unwrap());
        let own = authority.issue(&["127.0.0.1"]);
        let settings = json!({"pebble": {
            "listenAddress": address, "managementListenAddress": management, "certificate": own.cert, "privateKey": own.key,
            "httpPort": http.port(), "tlsPort": https.port(), "certificateValidityPeriod": seconds,
        }});
        fs::write(dir.path().join("pebble.json"), settings.to_string()).unwrap();
        let mut command = Command::new("pebble-challtestsrv");
        command.args(["-http01=", "-https01=", "-tlsalpn01=", "-defaultIPv6="]);
        command.args([format!("-dns01={dns}"), format!("-management={dns_management}")]);
        let mut _dns_process = Process::spawn(command, &dir.path().join("dns.log"));
        _dns_process.await_ready(|| TcpStream::connect(dns_management).is_ok());
        let mut pebble = Self { address, management, authority, dns, dns_management, process: None, _dns_process, dir };
        pebble.restart();
        pebble
    }

    /// It forgets its accounts, and makes a new root.
    pub fn restart(&mut self) {
        self.stop();
        let mut command = Command::new("pebble");
        command.current_dir(self.dir.path()).args(["-config=pebble.json", &format!("-dnsserver={}", self.dns)]);
        command.envs([("PEBBLE_VA_NOSLEEP", "1"), ("PEBBLE_WFE_NONCEREJECT", "0"), ("PEBBLE_AUTHZREUSE", "0")]);
        let mut process = Process::spawn(command, &self.dir.path().join("log"));
        process.await_ready(|| [self.address, self.management].iter().all(|port| TcpStream::connect(port).is_ok()));
        self.process = Some(process);
    }

    pub fn stop(&mut self) {
        self.process = None;
    }

    /// `listen.https.acme` for `shop.test`.
    pub fn settings(&self) -> Value {
        let directory = format!("https://{}/dir", self.address);
        json!({"domains": ["shop.test"], "email": "ops@shop.test", "directory": directory, "ca": self.authority.ca})
    }

    pub async fn set_resolves(&self, host: &str, resolves: bool) {
        let url = format!("http://{}/{}-servfail", self.dns_management, if resolves { "clear" } else { "set" });
        let client = reqwest::Client::builder().no_proxy().tls_certs_only([]).build().unwrap();
        client.post(url).json(&json!({"host": host})).send().await.unwrap().error_for_status().unwrap();
    }

    /// How many certificates it has issued.
    pub fn issued(&self) -> usize {
        self.logged("Issued certificate")
    }

    pub fn orders(&self) -> usize {
        self.logged("Added order")
    }

    fn logged(&self, text: &str) -> usize {
        fs::read_to_string(self.dir.path().join("log")).unwrap().matches(text).count()
    }
}
