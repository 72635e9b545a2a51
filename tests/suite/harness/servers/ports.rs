//! Loopback ports that no other test will be given, in this process or another.
//!
//! Binding port 0 and letting go is a race: the kernel may lend that port to any outgoing connection. So ports
//! come from below the ephemeral range, in blocks, and a process owns a block by listening on its first port.

use std::{
    net::{Ipv4Addr, SocketAddr, TcpListener},
    ops::Range,
    sync::Mutex,
};

use socket2::{Domain, Socket, Type};

const PORTS: Range<u16> = 12_000..32_000;
const BLOCK: u16 = 100;

static UNUSED: Mutex<Range<u16>> = Mutex::new(0..0);

pub fn loopback(port: u16) -> SocketAddr {
    (Ipv4Addr::LOCALHOST, port).into()
}

pub fn free_address() -> SocketAddr {
    loopback(free_port())
}

pub fn free_port() -> u16 {
    let mut unused = UNUSED.lock().unwrap();
    loop {
        match unused.find(|port| can_bind(*port)) {
            Some(port) => return port,
            None => *unused = claim_block(),
        }
    }
}

fn claim_block() -> Range<u16> {
    let claim = |first: u16| Some((first, TcpListener::bind(loopback(first)).ok()?));
    let (first, listener) = PORTS.step_by(BLOCK.into()).find_map(claim).expect("every block of test ports is taken");
    std::mem::forget(listener);
    first + 1..first + BLOCK
}

/// The probe never listens, so a copy of it in a forked child cannot keep a server from the port.
fn can_bind(port: u16) -> bool {
    let probe = Socket::new(Domain::IPV4, Type::STREAM, None).unwrap();
    probe.set_reuse_address(true).unwrap();
    probe.bind(&loopback(port).into()).is_ok()
}
