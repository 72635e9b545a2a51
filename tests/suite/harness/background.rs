//! A server inside the test process, on a thread of its own so that a test may block while it runs.

use std::{net::SocketAddr, thread::JoinHandle};

use tokio::{net::TcpListener, sync::oneshot};

use super::block_until;

/// Dropping it closes the port and ends every task that the server spawned.
pub struct Background {
    running: Option<(oneshot::Sender<()>, JoinHandle<()>)>,
}

impl Background {
    pub fn serve(address: SocketAddr, server: impl AsyncFnOnce(TcpListener) + Send + 'static) -> Self {
        // A child that another test is just starting holds copies of our old sockets until its `exec`.
        let listener = block_until("the port is free", || std::net::TcpListener::bind(address).ok());
        listener.set_nonblocking(true).unwrap();
        let (stop, stopped) = oneshot::channel();
        let thread = std::thread::spawn(move || {
            tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap().block_on(async {
                tokio::select! {
                    () = server(TcpListener::from_std(listener).unwrap()) => {}
                    _ = stopped => {}
                }
            });
        });
        Self { running: Some((stop, thread)) }
    }
}

impl Drop for Background {
    fn drop(&mut self) {
        if let Some((stop, thread)) = self.running.take() {
            drop(stop);
            let _ = thread.join();
        }
    }
}
