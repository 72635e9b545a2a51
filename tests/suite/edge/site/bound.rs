//! The bound on requests at the origin. How well it is chosen is measured by the benchmark.

use std::cell::Cell;
use std::sync::Arc;

use axum::routing::get;
use futures_util::{StreamExt, future::join_all};
use tokio::sync::Semaphore;

use super::*;

/// Each request takes one of `workers` for as many milliseconds as its path's first segment says.
fn origin_of(workers: Arc<Semaphore>) -> Origin {
    Origin::serve(Router::new().fallback(async move |head: Parts| {
        let _worker = workers.acquire().await.unwrap();
        let milliseconds = head.uri.path().split('/').nth(1).unwrap().parse().unwrap();
        tokio::time::sleep(Duration::from_millis(milliseconds)).await;
        [("cache-control", "private")]
    }))
}

#[tokio::test]
async fn holders_go_first_then_visitors_who_are_in_then_newcomers() {
    let workers = Arc::new(Semaphore::new(0));
    let origin = origin_of(workers.clone());
    let site = json!({"concurrency": 1, "room": {"admit": "1000/s"}});
    let node = before(&origin, json!({"site": site, "auth": {"cookie": "session"}})).await;
    node.buyer("ann").hold().await;
    let mut let_in = Visitor::default();
    workers.add_permits(1);
    let_in.view(&node, "/0/first").await.ok();
    let blocking = workers.acquire().await.unwrap();

    let holder = format!("Cookie: session={}", jwt(json!({"sub": "ann"})));
    let pass = format!("Cookie: {}", let_in.cookie.unwrap());
    let requests =
        [("busy", "A: b"), ("other", "A: b"), ("new", PAGE_VIEW), ("gone", &pass), ("in", &pass), ("holder", &holder)];
    let mut wires = Vec::new();
    for (n, (name, line)) in requests.into_iter().enumerate() {
        wires.push(Wire::to(&node).await);
        wires[n].send(head(&format!("GET /0/{name}"), &[line])).await;
        let seen = async || node.metric("origin_queue", &[]).await + node.metric("origin_requests", &[]).await;
        eventually_eq("the number of requests", n as f64 + 1.0, seen).await;
    }
    wires.remove(3);
    eventually_eq("the visitors who wait", 1.0, async || {
        node.metric("origin_queue", &[("priority", "admitted")]).await
    })
    .await;
    drop(blocking);
    join_all(wires.iter_mut().map(Wire::reply)).await;
    let order: Vec<_> = origin.seen().into_iter().map(|seen| seen.target[3..].to_owned()).collect();
    assert_eq!(order, ["first", "busy", "holder", "in", "new", "other"]);
}

#[tokio::test]
async fn customer_whose_request_is_queued_before_the_crowd_is_noticed_is_in() {
    let workers = Arc::new(Semaphore::new(1));
    let origin = origin_of(workers.clone());
    let node = before(&origin, json!({"site": {"concurrency": 1}})).await;
    let customer = head("GET /0/basket", &[PAGE_VIEW, "Cookie: sid=k3v9q2x7m4c8z1b6t5"]);
    Wire::once(&node, &customer).await.ok();
    let blocking = workers.acquire().await.unwrap();
    let (mut busy, mut queued) = (Wire::to(&node).await, Wire::to(&node).await);
    busy.send(head("GET /0/busy", &[])).await;
    eventually_eq("the requests at the origin", 1.0, async || node.metric("origin_requests", &[]).await).await;
    queued.send(customer).await;
    eventually_eq("the queue", 1.0, async || node.metric("origin_queue", &[]).await).await;
    assert_eq!(node.metric("origin_queue", &[("priority", "admitted")]).await, 1.0);
    drop(blocking);
    queued.reply().await.ok();
}

#[tokio::test]
async fn crowd_opens_the_room_by_itself_and_everyone_gets_in() {
    let origin = origin_of(Arc::new(Semaphore::new(4)));
    let node = before(&origin, json!({"threads": 2, "auth": {"cookie": "session"}})).await;
    node.buyer("ann").hold().await;
    let (is_over, most_waiting) = (Cell::new(false), Cell::new(0.0_f64));
    let crowd = async {
        let mut visitors = vec![Visitor::default(); 500];
        let replies = join_all(visitors.iter_mut().map(|visitor| visitor.wait_for(&node, "/100/shoe"))).await;
        is_over.set(true);
        assert!(replies.iter().all(|reply| reply.status == 200));
    };
    let holder = async {
        let mut limits = Vec::new();
        while !is_over.get() {
            let cookie = Some(format!("session={}", jwt(json!({"sub": "ann"}))));
            Visitor { cookie }.view(&node, "/100/checkout").await.ok();
            Wire::once(&node, head("POST /100/callback", &[])).await.ok();
            most_waiting.set(most_waiting.get().max(node.metric("room_waiting", &[]).await));
            limits.push(node.metric("origin_limit", &[]).await as u32);
        }
        limits.sort_unstable();
        assert!(limits[limits.len() / 2] <= 20, "{limits:?}");
    };
    tokio::join!(crowd, holder);
    assert!(most_waiting.get() > 50.0, "{most_waiting:?}");
    assert_eq!(origin.hits("/100/shoe"), 500);
}

#[tokio::test]
async fn origin_below_its_capacity_never_shows_the_room() {
    let origin = origin_of(Arc::new(Semaphore::new(1000)));
    let node = before(&origin, json!({"threads": 2})).await;
    let visit = async |n: u64| {
        tokio::time::sleep(Duration::from_millis(20 * n)).await;
        let milliseconds = [5, 50, 5, 500, 20, 5000, 100, 2000][n as usize % 8];
        let reply = Visitor::default().view(&node, &format!("/{milliseconds}/{n}")).await;
        assert_eq!((reply.status, reply.header("set-cookie")), (200, None), "{n}");
    };
    join_all((0..400).map(visit)).await;
}

#[tokio::test]
async fn with_the_bound_and_the_room_off_every_request_goes_to_the_origin() {
    let origin = origin_of(Arc::new(Semaphore::new(0)));
    let node = before(&origin, json!({"site": {"concurrency": "off", "room": {"admit": "off"}}})).await;
    let mut wires = Vec::new();
    for n in 0..200 {
        wires.push(Wire::to(&node).await);
        wires[n].send(head(&format!("GET /0/{n}"), &[PAGE_VIEW])).await;
    }
    eventually_eq("the requests at the origin", 200, async || origin.seen().len()).await;
    assert_eq!(node.metric("origin_queue", &[]).await, 0.0);
}

/// While 150 loops send what `request` gives, ten visitors who are in get their pages and ten new ones get in.
async fn visitors_are_served_beside(request: impl Fn(usize, &str) -> String) {
    let origin = origin_of(Arc::new(Semaphore::new(4)));
    let routes = json!([{"path": "/50/hooks/", "room": "off"}, {"path": "/50/checkout/", "orders": SALE}]);
    let session = json!({"url": format!("{}/50/me", origin.url()), "cookie": "sid"});
    let site = json!({"routes": routes, "room": {"admit": "20/s"}});
    let node = before(&origin, json!({"threads": 2, "site": site, "auth": {"session": session}})).await;
    let mut visitors = vec![Visitor::default(); 21];
    for visitor in &mut visitors[..11] {
        visitor.wait_for(&node, "/0/first").await.ok();
    }
    let (copied, sent) = (visitors.remove(0).cookie.unwrap(), Cell::new(0));
    let script = async |_| {
        loop {
            Wire::once(&node, request(sent.replace(sent.get() + 1), &copied)).await;
            tokio::time::sleep(Duration::from_millis(100)).await;
        }
    };
    let visit = async |visitor: &mut Visitor| {
        visitor.wait_for(&node, "/50/page").await.ok();
        for _ in 0..3 {
            visitor.view(&node, "/50/page").await.ok();
        }
    };
    let visits = async {
        eventually("the scripts have filled the queue", async || sent.get() > 200).await;
        let before = origin.seen().len();
        join_all(visitors.iter_mut().map(visit)).await;
        origin.seen().len() - before
    };
    tokio::select! {
        _ = join_all((0..150).map(script)) => unreachable!(),
        // In order of arrival, each of a visitor's four pages would wait for 150 others.
        pages = visits => assert!(pages < 500, "{pages} pages were made meanwhile"),
    }
}

#[tokio::test]
async fn loops_on_one_copied_pass_get_one_visitors_share() {
    visitors_are_served_beside(|_, pass| head("GET /50/loop", &[PAGE_VIEW, &format!("Cookie: {pass}")])).await;
}

#[tokio::test]
async fn loops_on_a_route_without_the_room_do_not_starve_visitors() {
    visitors_are_served_beside(|_, _| head("GET /50/hooks/", &[PAGE_VIEW])).await;
}

#[tokio::test]
async fn loops_with_made_up_sessions_do_not_starve_visitors() {
    visitors_are_served_beside(|number, _| head("GET /50/checkout/", &[&format!("Cookie: sid={number}")])).await;
}

#[tokio::test]
async fn streamed_page_holds_its_slot_until_its_last_byte_and_an_event_stream_holds_none() {
    let endless = |kind| async move {
        let first = futures_util::stream::iter([Ok::<_, std::io::Error>("start")]);
        ([("content-type", kind)], axum::body::Body::from_stream(first.chain(futures_util::stream::pending())))
    };
    let origin = Origin::serve(
        Router::new()
            .route("/page", get(move || endless("text/html")))
            .route("/sized", get(async move || ([("content-length", "100")], endless("text/html").await)))
            .route("/events", get(move || endless("text/event-stream"))),
    );
    for page in ["/page", "/sized"] {
        let node = before(&origin, json!({"site": {"concurrency": 1}})).await;
        let mut wires = Vec::new();
        for path in ["/events", "/events", page, "/events"] {
            wires.push(Wire::to(&node).await);
            wires.last_mut().unwrap().send(head(&format!("GET {path}"), &[])).await;
            if path == page {
                eventually_eq("the page's requests", 1, async || origin.hits(page)).await;
            } else if wires.len() < 4 {
                wires.last_mut().unwrap().through(b"start").await.unwrap();
            }
        }
        eventually_eq("the queue", 1.0, async || node.metric("origin_queue", &[]).await).await;
        wires.remove(2);
        wires[2].through(b"start").await.unwrap();
    }
}
