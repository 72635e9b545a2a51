//! Slow clients finish what they started, cost little, and take nothing from the others.

use std::time::Duration;

use axum::{body::Body, routing::get};
use futures_util::{StreamExt, future::join_all, stream};

use super::{clients::*, *};

const STEP: Duration = Duration::from_millis(100);

#[tokio::test]
async fn stalled_stream_of_the_widget_or_a_cached_page_costs_at_most_12_kib() {
    let origin = origin_with(|_| ([HOUR], vec![b'x'; 200_000]));
    let secure = Secure::start(json!({"origin": origin.url(), "threads": 2, "timeouts": {"write": "1h"}})).await;
    secure.http2().await.ask("GET /page", &[]).await.ok();
    let mut stalled = Vec::new();
    for path in ["/drop/dropgate.js", "/page"] {
        let before = memory(&secure.node).await;
        for _ in 0..100 {
            stalled.push(secure.stalled_streams(path).await);
        }
        let kib_each = (memory(&secure.node).await - before) * 1024.0 / 10_000.0;
        println!("{path}: {kib_each:.1} KiB a stream");
        assert!(kib_each <= 12.0, "{path}: {kib_each} KiB a stream");
    }
}

/// `/download` never ends, `/hang` never answers, and any other path is an ordinary personal page.
fn slow_origin() -> Origin {
    let endless = || stream::once(async { Ok::<_, std::io::Error>("start") }).chain(stream::pending());
    let personal = [("cache-control", "private")];
    let router = Router::new()
        .route("/download", get(async move || (personal, Body::from_stream(endless()))))
        .route("/hang", axum::routing::post(std::future::pending::<()>));
    Origin::serve(router.fallback(async || "page"))
}

#[tokio::test]
async fn downloads_stalled_streams_and_a_hanging_path_leave_the_site_to_others() {
    let _turn = heavy_turn().await;
    let origin = slow_origin();
    let secure = Secure::start(json!({"origin": origin.url(), "threads": 2, "timeouts": {"origin": "1h"}})).await;
    let (node, mut held) = (&secure.node, Vec::new());
    for _ in 0..700 {
        let (mut download, mut hanging) = (Wire::from("127.0.0.2", node).await, Wire::from("127.0.0.3", node).await);
        download.send(head("GET /download", &[])).await;
        assert_eq!(download.reply_head().await.unwrap().0, 200);
        hanging.send(head("POST /hang", &[])).await;
        held.extend([download, hanging]);
    }
    for _ in 0..10 {
        held.push(secure.stalled_streams("/download").await);
    }
    assert_eq!(Wire::from("127.0.0.4", node).await.ask(head("GET /account", &[])).await.text, "page");
    assert!(!node.log().contains("the origin failed"), "{}", node.log());
}

#[tokio::test]
async fn client_or_path_past_its_share_of_the_origin_connections_is_refused_alone() {
    let origin = slow_origin();
    // With 1,024 descriptors, 256 are for the origin.
    let small = under_ulimit("-n 1024", config(json!({"origin": origin.url(), "timeouts": {"origin": "1h"}}))).await;
    let (mut held, mut statuses) = (Vec::new(), Vec::new());
    for _ in 0..150 {
        let mut wire = Wire::from("127.0.0.2", &small).await;
        wire.send(head("GET /download", &[])).await;
        statuses.push(wire.reply_head().await.unwrap().0);
        held.push(wire);
    }
    assert_eq!(statuses, [[200].repeat(128), [503].repeat(22)].concat());
    for n in 0..150 {
        let mut wire = Wire::from(&format!("127.0.1.{}", n + 1), &small).await;
        wire.send(head("POST /hang", &[])).await;
        held.push(wire);
    }
    eventually_eq("the requests that hang", 64, async || origin.hits("/hang")).await;
    assert_eq!(Wire::from("127.0.0.4", &small).await.ask(head("GET /account", &[])).await.text, "page");
    small.await_log("has used its share").await;
    assert!(!small.log().contains("the origin failed"));
}

#[tokio::test]
async fn large_file_read_slowly_over_http2_completes() {
    const SIZE: usize = 2 << 20;
    let origin = origin_with(|_| ([HOUR], vec![b'x'; SIZE]));
    let secure = Secure::start(json!({"origin": origin.url(), "timeouts": {"write": "2s"}})).await;
    let read_slowly = async |headers: &[&str]| {
        let (response, _) = secure.http2().await.open("GET /file", headers, true).await;
        let (mut body, mut length) = (response.await.unwrap().into_body(), 0);
        while let Some(chunk) = body.data().await.transpose().unwrap() {
            length += chunk.len();
            tokio::time::sleep(Duration::from_micros(2 * chunk.len() as u64)).await;
            body.flow_control().release_capacity(chunk.len()).unwrap();
        }
        length
    };
    // The first visitor fills the cache. Then come the short way to the page, and Pingora's.
    assert_eq!(read_slowly(&[]).await, SIZE);
    assert_eq!(tokio::join!(read_slowly(&[]), read_slowly(&["Range: bytes=1-"])), (SIZE, SIZE - 1));
    assert_eq!(origin.seen().len(), 1);
}

#[tokio::test]
async fn steady_upload_outlasts_the_body_timeout_and_a_trickle_gets_408() {
    let origin = Origin::start();
    let secure = Secure::start(json!({"origin": origin.url(), "timeouts": {"body": "2s"}})).await;
    let over_http1 = async |piece: usize, pieces: usize| {
        let mut wire = Wire::to(&secure.node).await;
        wire.send(head("POST /upload", &[&format!("Content-Length: {}", piece * pieces)])).await;
        loop {
            wire.send(vec![b'b'; piece]).await;
            if let Ok(head) = tokio::time::timeout(STEP, wire.reply_head()).await {
                return head.unwrap().0;
            }
        }
    };
    let over_http2 = async |piece: usize, pieces: usize| {
        let (mut response, mut body) = secure.http2().await.open("POST /upload", &[], false).await;
        for sent in 1.. {
            let _ = body.send_data(vec![b'b'; piece].into(), sent == pieces);
            if let Ok(response) = tokio::time::timeout(STEP, &mut response).await {
                return response.unwrap().status().as_u16();
            }
        }
        unreachable!()
    };
    let stopped = async { Wire::once(&secure.node, head("POST /upload", &["Content-Length: 9"]) + "b").await.status };
    let statuses = tokio::join!(
        async {
            let mut wire = Wire::to(&secure.node).await;
            wire.send(head("POST /upload", &["Content-Length: 500000"])).await;
            for _ in 0..50 {
                tokio::time::sleep(STEP).await;
                wire.send([b'b'; 10_000]).await;
            }
            wire.reply().await.status
        },
        over_http2(10_000, 50),
        over_http1(1, 10_000),
        over_http2(1, 10_000),
        stopped
    );
    assert_eq!(statuses, (200, 200, 408, 408, 408));
}

#[tokio::test]
async fn large_upload_over_http2_gets_a_window_for_a_long_round_trip() {
    let origin = Origin::serve(Router::new().fallback(std::future::pending::<()>));
    let secure = Secure::start(json!({"origin": origin.url()})).await;
    let (_response, mut body) = secure.http2().await.open("POST /upload", &["Content-Length: 9000000"], false).await;
    body.send_data(vec![b'b'; 9_000_000].into(), true).unwrap();
    eventually("the upload arrives", async || origin.seen().iter().any(|seen| seen.body.len() == 9_000_000)).await;

    let mut wire = secure.frames().await;
    let pseudo = [(":method", "POST"), (":scheme", "https"), (":authority", "shop.test"), (":path", "/upload")];
    wire.send(frame(HEADERS, END_HEADERS, 1, &fields(&pseudo))).await;
    let settings = wire.frame(|frame| frame.kind == SETTINGS).await.unwrap().payload;
    assert!(settings.chunks(6).any(|setting| setting == [0, 4, 0, 32, 0, 0]), "each stream's window is 2 MiB");
    let update = wire.frame(|frame| frame.kind == WINDOW_UPDATE && frame.stream == 0).await.unwrap();
    assert_eq!(u32::from_be_bytes(update.payload.try_into().unwrap()), (2 << 20) - 65_535);
}

#[tokio::test]
async fn browser_that_cancels_all_its_requests_keeps_its_connection() {
    let origin = Origin::start();
    let secure = Secure::start(json!({"origin": origin.url()})).await;
    let mut wire = secure.frames().await;
    let streams = (0..99).map(|n| 2 * n + 1);
    let opened = streams.clone().flat_map(|stream| get_frame(stream, &format!("/{stream}"), &[]));
    let cancelled = streams.flat_map(|stream| frame(RST_STREAM, 0, stream, &[0, 0, 0, 8]));
    wire.send(opened.chain(cancelled).chain(get_frame(201, "/next", &[])).collect::<Vec<_>>()).await;
    let next = wire.frame(|frame| frame.kind == DATA && frame.stream == 201).await;
    assert_eq!(next.unwrap().payload, b"origin /next");
}

#[tokio::test]
async fn idle_websockets_leave_the_site_to_others() {
    let _turn = heavy_turn().await;
    let address = free_address();
    let _origin = Background::serve(address, async |listener| {
        while let Ok((socket, _)) = listener.accept().await {
            tokio::spawn(async {
                let mut wire = Wire::over(socket);
                while !wire.through(b"\r\n\r\n").await?.starts_with(b"GET /chat") {
                    wire.send("HTTP/1.1 200 OK\r\nContent-Length: 4\r\n\r\npage").await;
                }
                wire.send("HTTP/1.1 101 Switching\r\nConnection: upgrade\r\nUpgrade: websocket\r\n\r\n").await;
                std::future::pending::<Option<()>>().await
            });
        }
    });
    let node = Node::start(config(json!({"origin": format!("http://{address}"), "threads": 2}))).await;
    let mut idle = Vec::new();
    for _ in 0..700 {
        let mut wire = Wire::from("127.0.0.2", &node).await;
        wire.send(head("GET /chat", &["Connection: upgrade", "Upgrade: websocket"])).await;
        assert_eq!(wire.reply_head().await.unwrap().0, 101);
        idle.push(wire);
    }
    assert_eq!(Wire::from("127.0.0.4", &node).await.ask(head("GET /account", &[])).await.text, "page");
}

#[tokio::test]
async fn quiet_websocket_and_event_stream_outlast_the_timeouts_of_a_page() {
    let address = free_address();
    let _origin = Background::serve(address, async |listener| {
        while let Ok((socket, _)) = listener.accept().await {
            tokio::spawn(async {
                let mut wire = Wire::over(socket);
                let reply = match wire.through(b"\r\n\r\n").await? {
                    request if request.starts_with(b"GET /silent") => std::future::pending().await,
                    request if request.starts_with(b"GET /events") => "HTTP/1.1 200 OK\r\nContent-Length: 4\r\n\r\n",
                    _ => "HTTP/1.1 101 Switching\r\nConnection: upgrade\r\nUpgrade: websocket\r\n\r\n",
                };
                wire.send(reply).await;
                tokio::time::sleep(Duration::from_secs(4)).await;
                wire.send("news").await.then_some(())
            });
        }
    });
    let timeouts = json!({"origin": "1s", "body": "1s", "idle": "1s", "write": "1s"});
    let node = Node::start(config(json!({"origin": format!("http://{address}"), "timeouts": timeouts}))).await;
    let upgrade = ["Connection: upgrade", "Upgrade: websocket"];
    let listen = async |(line, headers): (&str, &[&str])| {
        let mut wire = Wire::to(&node).await;
        wire.send(head(line, &[headers, &["Connection: close"]].concat())).await;
        (wire.reply_head().await.map(|head| head.0), String::from_utf8(wire.closed().await).unwrap())
    };
    let cases =
        [("GET /chat", &upgrade[..]), ("GET /events", &["Accept: text/event-stream"]), ("GET /silent", &upgrade)];
    let heard = join_all(cases.map(listen)).await;
    assert_eq!(heard, [(Some(101), "news".into()), (Some(200), "news".into()), (None, String::new())]);
}
