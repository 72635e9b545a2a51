//! The least that a server can do: an epoll loop that answers each read with the same bytes, parsing nothing.

use std::convert::Infallible;
use std::io::{ErrorKind, Read, Write};
use std::net::SocketAddr;
use std::os::fd::AsRawFd;
use std::process::Command;

use anyhow::Result;
use mio::net::{TcpListener, TcpStream};
use mio::{Events, Interest, Poll, Token};

use super::{Role, Subject};
use crate::machine::Core;

const REPLY: &[u8] = b"HTTP/1.1 409 Conflict\r\nContent-Length: 19\r\n\r\n{\"code\":\"sold_out\"}";
const LISTENER: Token = Token(usize::MAX);

pub fn floor() -> Result<Subject> {
    let subject = Subject::new("Bare epoll loop", Role::Aside)?;
    let mut command = Command::new(std::env::current_exe()?);
    command.arg(format!("--floor={}", subject.http.address));
    Ok(subject.launch(Core::Server, command))
}

pub fn serve_floor(address: SocketAddr) -> Result<Infallible> {
    let (mut poll, mut events) = (Poll::new()?, Events::with_capacity(1024));
    let mut listener = TcpListener::bind(address)?;
    socket2::SockRef::from(&listener).listen(4096)?;
    poll.registry().register(&mut listener, LISTENER, Interest::READABLE)?;
    // By descriptor.
    let mut sockets: Vec<Option<TcpStream>> = Vec::new();
    let mut buffer = [0; 4096];
    loop {
        poll.poll(&mut events, None)?;
        for event in &events {
            if event.token() == LISTENER {
                while let Ok((mut socket, _)) = listener.accept() {
                    let slot = socket.as_raw_fd() as usize;
                    poll.registry().register(&mut socket, Token(slot), Interest::READABLE)?;
                    sockets.resize_with(sockets.len().max(slot + 1), || None);
                    sockets[slot] = Some(socket);
                }
            } else {
                sockets[event.token().0].take_if(|socket| match socket.read(&mut buffer) {
                    Ok(length) => length == 0 || socket.write_all(REPLY).is_err(),
                    Err(error) => error.kind() != ErrorKind::WouldBlock,
                });
            }
        }
    }
}
