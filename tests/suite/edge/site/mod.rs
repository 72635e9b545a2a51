//! Keeping the origin standing: the cache for real browsers, routes, the bound on requests, and the waiting room.

mod bound;
mod line;
mod room;
mod routes;
mod sharing;

use std::time::Duration;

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
            tokio::time::sleep(Duration::from_secs(seconds.parse().unwrap())).await;
        }
    }
}

fn is_waiting(reply: &Reply) -> bool {
    reply.status == 503 && reply.header("refresh").is_some()
}

fn shop() -> Origin {
    origin_with(|head| match head.uri.path() {
        "/cached" => ([HOUR], "cached").into_response(),
        "/expired" => ([HOUR, ("age", "3599")], "expired").into_response(),
        _ => ([("cache-control", "no-cache")], format!("page [{}]", header(&head.headers, "cookie"))).into_response(),
    })
}

fn admitting(rate: &str, origin: &Origin) -> Value {
    json!({"origin": origin.url(), "threads": 2, "site": {"room": {"admit": rate}}})
}

/// Lets one visitor in, who uses up the allowance. Returns them, and the next one, who waits.
async fn fill(node: &Node) -> (Visitor, Visitor) {
    let (mut first, mut second) = (Visitor::default(), Visitor::default());
    first.view(node, "/").await.ok();
    assert!(is_waiting(&second.view(node, "/").await));
    (first, second)
}
