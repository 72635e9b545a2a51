//! Starting, reloading, upgrading and stopping, and what systemd hears of it.

use std::{
    cell::Cell,
    collections::BTreeSet,
    path::{Path, PathBuf},
    process::Command,
};

use futures_util::future::join_all;
use tokio::{
    net::UnixDatagram,
    sync::{mpsc, watch},
};

use super::{clients::*, *};

async fn serving_pid(node: &Node) -> u64 {
    eventually("the status is known", async || node.admin_get("/status").await["pid"].as_u64()).await
}

/// Puts a program at `name` in the node's folder, replacing the file as a package manager would. Another process
/// writes it, since a file that any of our children holds open for writing cannot be run.
async fn install(node: &Node, name: &str, source: impl Into<PathBuf>) -> PathBuf {
    let (mut install, path) = (Command::new("install"), node.dir().join(name));
    install.arg(source.into()).arg(&path);
    run(install).await.ok();
    path
}

/// Runs the binary from a shell, after `prelude`.
async fn start_after(node: &mut Node, prelude: &str) {
    let script = node.write("start.sh", format!("#!/bin/sh\n{prelude}\nexec '{BINARY}' \"$@\"\n"));
    node.binary = install(node, "start", script).await;
    node.restart().await;
}

/// Buys without pause, on a new connection each time, so that a refused or dropped one cannot go unseen.
async fn keep_buying(node: &Node, name: usize, done: &Cell<bool>) -> Vec<String> {
    let mut orders = Vec::new();
    while !done.get() {
        let login = bearer(&format!("user{name}-{}", orders.len()));
        let token = Wire::once(node, head(&format!("POST {PHONE}/token"), &[&login])).await.string("token");
        let buy = head(&format!("POST {PHONE}/buy"), &[&login, &format!("X-Drop-Token: {token}")]);
        let known = eventually("the outcome is known", async || {
            Some(Wire::once(node, &buy).await).filter(|reply| reply.status != 503)
        });
        orders.push(known.await.expect(202, "ordered").string("order"));
        Wire::once(node, head("POST /form", &[])).await.ok();
        tokio::time::sleep(std::time::Duration::from_millis(5)).await;
    }
    orders
}

async fn await_each_order_once(node: &Node, mut acknowledged: Vec<String>) {
    acknowledged.sort();
    assert!(acknowledged.len() > 10);
    eventually("the ledger holds each acknowledged order once", async || {
        let orders = node.ledger_orders(SALE).await;
        let mut held: Vec<_> = orders.iter().map(|order| order["order"].as_str().unwrap()).collect();
        held.sort();
        held == acknowledged
    })
    .await;
    eventually("the audit agrees", async || node.admin_get("/sales/launch/audit").await["ok"] == true).await;
}

async fn reloads_and_upgrades_under_load_lose_no_connection_and_no_order(store: Store) {
    let origin = Origin::start();
    let node =
        Node::start(store.config(json!({"threads": 2, "origin": origin.url(), "sales": [sale(1_000_000)]}))).await;
    let done = Cell::new(false);
    let operate = async {
        let mut pids = BTreeSet::from([serving_pid(&node).await]);
        for round in 0..100 {
            let changed = merged(node.config.clone(), json!({"deny": {"users": [format!("nobody{round}")]}}));
            node.write("dropgate.yaml", changed.to_string());
            assert_ne!(node.admin_post("/reload").await.ok()["changes"], json!([]));
            if round % 20 == 10 {
                let pid = node.admin_post("/upgrade").await.ok()["pid"].as_u64().unwrap();
                eventually_eq("the serving process", pid, async || serving_pid(&node).await).await;
                pids.insert(pid);
            }
        }
        done.set(true);
        assert_eq!(pids.len(), 6);
    };
    let ((), orders) = tokio::join!(operate, join_all((0..4).map(|name| keep_buying(&node, name, &done))));
    await_each_order_once(&node, orders.concat()).await;
}
on_both_stores!(reloads_and_upgrades_under_load_lose_no_connection_and_no_order);

/// The fleet starts on the last release, which `scripts/setup.sh test` builds.
#[tokio::test]
async fn fleet_upgrades_one_process_at_a_time_under_load_and_loses_no_order() {
    let (origin, store, database) = (Origin::start(), Store::redis(), Database::postgres());
    let rules = json!({"threads": 2, "origin": origin.url(), "ledger": database.url(), "sales": [sale(1_000_000)]});
    let earlier = Path::new(env!("CARGO_MANIFEST_DIR")).join("target/earlier/dropgate");
    let mut nodes = Vec::new();
    for role in ["worker", "worker", "gateway", "gateway"] {
        let mut node = Node::new(store.config(rules.clone()));
        (node.role, node.binary) = (role, install(&node, "dropgate", &earlier).await);
        node.restart().await;
        nodes.push(node);
    }
    let done = Cell::new(false);
    let upgrade = async {
        let await_more_orders = async || {
            let before = nodes[0].ledger_orders(SALE).await.len();
            eventually("orders go on", async || nodes[0].ledger_orders(SALE).await.len() > before + 50).await;
        };
        for node in &nodes {
            await_more_orders().await;
            install(node, "dropgate", BINARY).await;
            node.cli(&["upgrade"]).await.ok();
            eventually("the new process serves", async || serving_pid(node).await != u64::from(node.pid())).await;
        }
        await_more_orders().await;
        done.set(true);
    };
    let buyers = join_all((0..4).map(|name| keep_buying(&nodes[2 + name % 2], name, &done)));
    let ((), orders) = tokio::join!(upgrade, buyers);
    await_each_order_once(&nodes[1], orders.concat()).await;
    nodes[2].settle(&orders[0][0], "pay").await.ok();

    // Each process knows that its file is in force, so an edit on any of them needs no force.
    nodes[3].patch(json!({"deny": {"users": ["bob"]}}));
    assert_eq!(nodes[3].reload().await.ok()["published"], true);
    for node in &mut nodes {
        node.patch(json!({"deny": {"users": ["bob"]}}));
        node.admin_get("/readyz").await.ok();
    }
    nodes[0].await_no_alarm().await;
}

#[tokio::test]
async fn failed_upgrade_leaves_the_old_process_serving() {
    let mut node = Node::new(config(json!({})));
    node.binary = install(&node, "dropgate", BINARY).await;
    node.restart().await;
    let assert_fails = async || {
        assert_eq!(node.admin_post("/upgrade").await.status, 409);
        assert_eq!(serving_pid(&node).await, u64::from(node.pid()));
        Wire::once(&node, head(&format!("GET {PHONE}"), &[])).await.ok();
    };

    node.write("dropgate.yaml", "sales: [");
    assert_fails().await;
    node.save();
    for broken in ["#!/bin/sh\nexit 1\n", "#!/bin/sh\nexit 0\n", "#!/missing\n"] {
        install(&node, "dropgate", node.write("broken", broken)).await;
        assert_fails().await;
    }

    install(&node, "dropgate", BINARY).await;
    node.signal(Signal::USR2);
    assert!(node.exited().await.success());
    assert_ne!(serving_pid(&node).await, u64::from(node.pid()));
    node.buyer("ann").hold().await;
}

#[tokio::test]
async fn upgrade_applies_settings_that_a_reload_refuses() {
    let mut secure = Secure::start(json!({})).await;
    let (old, new) = (secure.node.address, free_address());
    secure.node.patch(json!({"threads": 2, "listen": {"http": new}}));
    let message = secure.node.reload().await.expect(409, "refused").string("message");
    assert!(message.contains("threads") || message.contains("listen.http"), "{message}");
    secure.node.cli(&["upgrade"]).await.ok();
    assert!(secure.node.exited().await.success());
    secure.node.address = new;
    secure.node.get(PHONE).await.ok();
    secure.http2().await.ask(&format!("GET {PHONE}"), &[]).await.ok();
    assert!(tokio::net::TcpStream::connect(old).await.is_err(), "the old port is still open");
}

#[tokio::test]
async fn sigterm_finishes_requests_and_does_not_wait_for_idle_connections() {
    let (release, released) = watch::channel(false);
    let origin = Origin::serve(Router::new().fallback(move || async move {
        released.clone().wait_for(|released| *released).await.unwrap();
    }));
    let timeouts = json!({"drain": "1h", "idle": "1h", "header": "1h"});
    let mut secure = Secure::start(json!({"origin": origin.url(), "timeouts": timeouts})).await;
    let (mut idle, mut busy, http2) = (secure.http1().await, secure.http1().await, secure.http2().await);
    idle.ask(head(&format!("GET {PHONE}"), &[])).await.ok();
    busy.send(head("POST /form", &[])).await;
    let (busy_stream, _) = http2.open("POST /form", &[], true).await;
    eventually_eq("the requests at the origin", 2, async || origin.seen().len()).await;

    secure.node.signal(Signal::TERM);
    idle.closed().await;
    eventually("the port is closed", async || tokio::net::TcpStream::connect(secure.address).await.is_err()).await;
    release.send_replace(true);
    busy.reply().await.ok();
    Http2::reply(busy_stream).await.ok();
    assert!(secure.node.exited().await.success());
}

#[tokio::test]
async fn drain_ends_at_its_deadline() {
    let origin = Origin::serve(Router::new().fallback(std::future::pending::<()>));
    let mut node = before(&origin, json!({"timeouts": {"drain": "1s", "origin": "1h"}})).await;
    let mut stuck = Wire::to(&node).await;
    stuck.send(head("GET /", &[])).await;
    eventually_eq("the requests at the origin", 1, async || origin.seen().len()).await;
    assert!(node.stop().await.success());
}

#[tokio::test]
async fn port_in_use_ends_the_process_with_a_message() {
    let first = Node::start(config(json!({"threads": 2}))).await;
    let clashes = [
        (first.address, json!({"listen": {"http": first.address}})),
        (first.admin_address, json!({"admin": {"listen": first.admin_address}})),
    ];
    for (address, patch) in clashes {
        let mut second = Node::new(config(patch));
        second.spawn();
        assert_eq!(second.exited().await.code(), Some(1));
        assert!(second.log().contains(&address.to_string()) && second.log().contains("in use"), "{}", second.log());
    }
}

#[tokio::test]
async fn descriptor_limit_is_raised_at_start() {
    let mut node = Node::new(config(json!({})));
    start_after(&mut node, "ulimit -Sn 256; ulimit -Hn 4000").await;
    assert_eq!(node.metric("process_max_fds", &[]).await, 4000.0);
}

#[tokio::test]
async fn low_descriptor_limit_sheds_connections_and_keeps_selling() {
    let _turn = heavy_turn().await;
    let mut node = Node::new(config(json!({"timeouts": {"header": "1h"}})));
    start_after(&mut node, "ulimit -n 512").await;
    let ann = node.buyer("ann");
    let token = ann.token().await;
    let mut flood = Vec::new();
    for _ in 0..600 {
        flood.push(Wire::to(&node).await);
    }
    flood[599].reply().await.expect(503, "unavailable");
    ann.buy(&token).await.expect(202, "ordered");
}

#[tokio::test]
async fn hanging_origin_cannot_use_up_the_descriptors() {
    let origin = Origin::serve(Router::new().fallback(std::future::pending::<()>));
    let mut node = Node::new(config(json!({"origin": origin.url(), "timeouts": {"origin": "1h"}})));
    start_after(&mut node, "ulimit -n 1024").await;
    let _turn = heavy_turn().await;
    let mut waiting = Vec::new();
    for _ in 0..300 {
        let mut wire = Wire::to(&node).await;
        wire.send(head("POST /form", &[])).await;
        waiting.push(wire);
    }
    assert_eq!(waiting[299].reply().await.status, 503);
    node.buyer("ann").hold().await;
    assert!(origin.seen().len() <= 128, "{} requests reached the origin", origin.seen().len());
}

/// Stands in for systemd's notification socket.
struct Systemd(mpsc::UnboundedReceiver<String>);

impl Systemd {
    fn listen(path: &Path) -> Self {
        let (socket, (heard, messages)) = (UnixDatagram::bind(path).unwrap(), mpsc::unbounded_channel());
        tokio::spawn(async move {
            let mut message = [0; 4096];
            while let Ok(length) = socket.recv(&mut message).await {
                let _ = heard.send(String::from_utf8_lossy(&message[..length]).into_owned());
            }
        });
        Self(messages)
    }

    /// Skips messages until one has `line`, and returns it. Fails on a `STOPPING` that is not asked for.
    async fn hears(&mut self, line: &str) -> String {
        let listen = async {
            loop {
                let message = self.0.recv().await.unwrap();
                if message.lines().any(|found| found == line) {
                    return message;
                }
                assert!(!message.contains("STOPPING"), "systemd would stop the service");
            }
        };
        tokio::time::timeout(TIMEOUT, listen).await.unwrap_or_else(|_| panic!("systemd never heard {line}"))
    }
}

#[tokio::test]
async fn systemd_hears_of_readiness_reloads_upgrades_and_the_watchdog() {
    let mut node = Node::new(config(json!({})));
    let path = node.dir().join("notify");
    let mut systemd = Systemd::listen(&path);
    let prelude = format!("export NOTIFY_SOCKET='{}' WATCHDOG_USEC=1000000 WATCHDOG_PID=$$", path.display());
    let address = node.address;
    tokio::join!(start_after(&mut node, &prelude), async {
        systemd.hears("READY=1").await;
        Wire::over(connect(address).await).ask(head(&format!("GET {PHONE}"), &[])).await.ok();
    });
    systemd.hears("WATCHDOG=1").await;

    // A refused reload must end with READY too, or systemd would wait for it and then kill the service.
    for text in ["sales: [".to_owned(), node.config.to_string()] {
        node.write("dropgate.yaml", text);
        node.signal(Signal::HUP);
        assert!(systemd.hears("RELOADING=1").await.contains("MONOTONIC_USEC="));
        systemd.hears("READY=1").await;
    }

    let pid = node.admin_post("/upgrade").await.ok()["pid"].as_i64().unwrap();
    systemd.hears(&format!("MAINPID={pid}")).await;
    assert!(node.exited().await.success());
    for _ in 0..systemd.0.len() + 2 {
        systemd.hears("WATCHDOG=1").await;
    }

    rustix::process::kill_process(rustix::process::Pid::from_raw(pid as i32).unwrap(), Signal::TERM).unwrap();
    systemd.hears("STOPPING=1").await;
}
