//! Keeping the origin standing: the cache for real browsers, routes, the bound on requests, and the waiting room.

mod bound;
mod room;
mod routes;
mod sharing;

use super::{clients::*, *};

const PAGE_VIEW: &str = "Accept: text/html,*/*";

/// A browser that keeps the room's cookie.
#[derive(Clone, Default)]
struct Visitor {
    cookie: Option<String>,
}

impl Visitor {
    async fn view(&mut self, node: &Node, path: &str) -> Reply {
        let cookie = self.cookie.as_ref().map(|cookie| format!("Cookie: {cookie}"));
        let headers: Vec<_> = [PAGE_VIEW].into_iter().chain(cookie.as_deref()).collect();
        let reply = Wire::once(node, head(&format!("GET {path}"), &headers)).await;
        self.keep_cookie(&reply);
        reply
    }

    fn keep_cookie(&mut self, reply: &Reply) {
        if let Some(line) = reply.header("set-cookie") {
            self.cookie = line.split(';').next().map(String::from);
        }
    }

    /// Reloads as the waiting page says, until it is served.
    async fn wait_for(&mut self, node: &Node, path: &str) -> Reply {
        let start = std::time::Instant::now();
        loop {
            let reply = self.view(node, path).await;
            let Some(seconds) = reply.header("refresh") else { return reply };
            assert!(start.elapsed() < 2 * TIMEOUT, "still waiting: {reply:?}");
            tokio::time::sleep(std::time::Duration::from_secs(seconds.parse().unwrap())).await;
        }
    }
}

fn is_waiting(reply: &Reply) -> bool {
    reply.status == 503 && reply.header("refresh").is_some()
}
