//! Counts what a serving thread allocates while it refuses requests through a real socket.
//! It has a binary of its own because it replaces the allocator.

#[path = "suite/harness/publish.rs"]
mod publish;

use std::alloc::{GlobalAlloc, Layout, System};
use std::io::{Read, Write};
use std::net::{TcpListener, TcpStream};
use std::sync::Arc;
use std::sync::atomic::{AtomicI32, AtomicUsize, Ordering::SeqCst};
use std::time::Duration;

use dropgate::config::Config;
use dropgate::deduct::Store;
use dropgate::domain::ids::OrderId;
use dropgate::edge::{Gateway, Listener, Threads};
use dropgate::gate::{Signer, Ticket};
use dropgate::loadgen::Logins;
use serde_json::json;

const SECRET: &str = "a secret of at least thirty-two bytes";
const REQUESTS: usize = 500;

static WATCHED_THREAD: AtomicI32 = AtomicI32::new(0);
static ALLOCATIONS: AtomicUsize = AtomicUsize::new(0);

struct Counting;

// SAFETY: every call goes to the system's allocator unchanged.
unsafe impl GlobalAlloc for Counting {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        if rustix::thread::gettid().as_raw_nonzero().get() == WATCHED_THREAD.load(SeqCst) {
            ALLOCATIONS.fetch_add(1, SeqCst);
        }
        unsafe { System.alloc(layout) }
    }

    unsafe fn dealloc(&self, pointer: *mut u8, layout: Layout) {
        unsafe { System.dealloc(pointer, layout) }
    }
}

#[global_allocator]
static ALLOCATOR: Counting = Counting;

fn watch_serving_thread() {
    let tasks = std::fs::read_dir("/proc/self/task").unwrap().map(|task| task.unwrap().path());
    let serving = tasks.filter(|task| std::fs::read_to_string(task.join("comm")).is_ok_and(|name| name == "edge-0\n"));
    let id = serving.last().expect("a serving thread").file_name().unwrap().to_str().unwrap().parse().unwrap();
    WATCHED_THREAD.store(id, SeqCst);
}

async fn start(folder: &std::path::Path) -> (Threads, TcpStream) {
    let settings = json!({
        "admin": {"token": SECRET}, "secret": SECRET, "auth": {"secret": SECRET, "cookie": "session"}, "threads": 1,
        "trusted_proxies": ["127.0.0.1"], "deny": {"users": ["banned"]}, "cors": {"origins": ["https://shop.example"]},
        "limits": {"ip": "100000/s", "user": {"rate": "1/h", "burst": 3 * REQUESTS}},
        "sales": [
            {"id": "launch", "guests": true, "products": [{"id": "gone", "stock": 0}]},
            {"id": "crowded", "drop": 1, "products": [{"id": "phone", "stock": 5}]},
            {"id": "later", "opens": "2999-01-01T00:00:00Z", "products": [{"id": "phone", "stock": 5}]},
        ],
    });
    let path = folder.join("dropgate.yaml");
    std::fs::write(&path, settings.to_string()).unwrap();
    let config = Arc::new(Config::load(&path).unwrap());
    let store = Store::open(&config, true).await.unwrap();
    publish::publish(store.ledger().unwrap(), &config).await;
    let channel = dropgate::fleet::Channel::open(&config, true);
    let gateway = Gateway::new(dropgate::service::rules(config, &store, None), store, channel).unwrap();
    while gateway.rules.load().live_sales.values().any(|live| live.view.total().is_none()) {
        tokio::time::sleep(Duration::from_millis(5)).await;
    }
    let socket = TcpListener::bind("127.0.0.1:0").unwrap();
    socket.set_nonblocking(true).unwrap();
    let client = TcpStream::connect(socket.local_addr().unwrap()).unwrap();
    client.set_read_timeout(Some(Duration::from_secs(30))).unwrap();
    (Threads::start(gateway, &[Listener { socket, tls: false }]).unwrap(), client)
}

fn purchase(sale: &str, product: &str, user: &str, login_secret: &str, token_secret: &str) -> String {
    let ticket = Ticket { order: OrderId::generate(1), expires: 1 << 40, place: 0 };
    format!(
        "POST /drop/sales/{sale}/products/{product}/buy HTTP/1.1\r\nHost: shop.example\r\nOrigin: https://shop.example\r\n\
         X-Forwarded-For: 192.0.2.7\r\nAuthorization: Bearer {}\r\nX-Drop-Token: {}\r\nContent-Length: 0\r\n\r\n",
        Logins::new(login_secret.as_bytes()).mint(user, 1 << 40),
        Signer::new(&[token_secret]).token(sale, product, user, &ticket),
    )
}

fn allocations_for(client: &mut TcpStream, request: &str, code: &str, times: usize) -> usize {
    let before = ALLOCATIONS.load(SeqCst);
    for _ in 0..times {
        client.write_all(request.as_bytes()).unwrap();
        let mut reply = [0; 2048];
        let length = client.read(&mut reply).unwrap();
        let reply = String::from_utf8_lossy(&reply[..length]);
        assert!(reply.contains(&format!(r#"{{"code":"{code}""#)), "wanted {code}, got {reply}");
    }
    ALLOCATIONS.load(SeqCst) - before
}

#[test]
fn a_refusal_in_the_lane_allocates_nothing() {
    let folder = tempfile::tempdir().unwrap();
    let runtime = tokio::runtime::Runtime::new().unwrap();
    let (threads, mut client) = runtime.block_on(start(folder.path()));
    runtime.block_on(threads.ping());
    watch_serving_thread();

    let honest = |sale, product, user| purchase(sale, product, user, SECRET, SECRET);
    let warm_up = allocations_for(&mut client, &honest("crowded", "phone", "eager"), "try_again", 3 * REQUESTS);
    assert!(warm_up > 0, "the first request sets up buffers, so the counter must see something");
    let in_cookies = honest("launch", "gone", "split")
        .replace("Authorization: Bearer e", "Cookie: session=old; session=older; session.0=e; session.1=");
    let guest = "guest:0123456789abcdef01";
    let buyer = String::from_utf8_lossy(Signer::new(&[SECRET]).write_guest(guest, &mut [0; _])).into_owned();
    let as_guest =
        honest("launch", "gone", guest).replace("Authorization:", &format!("Cookie: dropgate_buyer={buyer}; x="));
    let refusals = [
        ("sold_out", as_guest),
        ("sold_out", in_cookies),
        ("bad_request", honest("launch", "gone", "vague").replace("/buy", "/buy?qty=2")),
        ("sold_out", honest("launch", "gone", "late")),
        ("try_again", honest("crowded", "phone", "unlucky")),
        ("rate_limited", honest("crowded", "phone", "eager")),
        ("not_open", honest("later", "phone", "early")),
        ("unknown_product", honest("launch", "nothing", "lost")),
        ("denied", honest("launch", "gone", "banned")),
        ("unauthenticated", purchase("launch", "gone", "forger", "wrong", SECRET)),
        ("bad_token", purchase("launch", "gone", "forger", SECRET, "wrong")),
    ];
    for (code, request) in refusals {
        // A user's first request makes their place in the limiter.
        allocations_for(&mut client, &request, code, 1);
        assert_eq!(allocations_for(&mut client, &request, code, REQUESTS), 0, "allocations for {REQUESTS} of {code}");
    }
}
