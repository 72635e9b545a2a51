//! PgBouncer in front of a PostgreSQL server.

use std::{fs, net::SocketAddr};

use super::{Database, Process, free_address};

pub struct PgBouncer {
    pub address: SocketAddr,
    _process: Process,
}

impl PgBouncer {
    /// Its defaults, but for `settings`, in the form of pgbouncer.ini.
    pub fn before(database: &Database, settings: &str) -> Self {
        let address = free_address();
        let file = format!(
            "[databases]\ndropgate = host=127.0.0.1 port={} user=dropgate\n[pgbouncer]\nlisten_addr = 127.0.0.1\n\
             listen_port = {}\nunix_socket_dir =\nauth_type = any\n{settings}\n",
            database.address.port(),
            address.port()
        );
        fs::write(database.dir().join("pgbouncer.ini"), file).unwrap();
        let mut command = database.command("pgbouncer");
        command.arg("pgbouncer.ini");
        let mut process = Process::spawn(command, &database.dir().join("pgbouncer.log"));
        process.await_ready(|| std::net::TcpStream::connect(address).is_ok());
        Self { address, _process: process }
    }
}
