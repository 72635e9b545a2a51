//! Order events, read by clients that are not ours: the Standard Webhooks library and `kcat`.

use std::{
    collections::{HashMap, HashSet},
    process::Command,
    sync::Arc,
};

use axum::{Router, http::StatusCode};
use parking_lot::Mutex;

use super::shop::*;
use crate::harness::*;

/// A webhook that keeps the events it accepted.
pub struct Hook {
    pub server: Origin,
    accepted: Arc<Mutex<Vec<Value>>>,
}

impl Hook {
    pub fn start() -> Self {
        Self::accepting(|_| true)
    }

    fn accepting(accepts: impl Fn(&Value) -> bool + Clone + Send + Sync + 'static) -> Self {
        let accepted = Arc::<Mutex<Vec<Value>>>::default();
        let kept = accepted.clone();
        let router = Router::new().fallback(move |axum::Json(event): axum::Json<Value>| async move {
            if !accepts(&event) {
                return StatusCode::INTERNAL_SERVER_ERROR;
            }
            kept.lock().push(event);
            StatusCode::NO_CONTENT
        });
        Self { server: Origin::serve(router), accepted }
    }

    /// Refuses each `order.held` the first time.
    pub fn reluctant() -> Self {
        let refused = Arc::new(Mutex::new(HashSet::new()));
        Self::accepting(move |event| event["type"] != "order.held" || !refused.lock().insert(event["id"].clone()))
    }

    /// The value of the `events` setting.
    pub fn setting(&self) -> Value {
        json!({"webhook": {"url": self.server.url(), "secret": WEBHOOK_SECRET}})
    }

    pub fn accepted(&self) -> Vec<Value> {
        self.accepted.lock().clone()
    }

    pub async fn await_events(&self, count: usize) -> Vec<Value> {
        await_distinct(count, async || self.accepted()).await
    }
}

/// Waits for exactly `count` different events, and returns them in the order of their first arrival.
async fn await_distinct(count: usize, read: impl AsyncFn() -> Vec<Value>) -> Vec<Value> {
    let events = eventually(&format!("{count} events arrive"), async || {
        let mut first = HashMap::new();
        let mut events = read().await;
        events.retain(|event| match first.insert(event["id"].to_string(), event.clone()) {
            Some(earlier) => {
                assert_eq!(earlier, *event, "a repeated event is the same event");
                false
            }
            None => true,
        });
        if events.len() >= count { Ok(events) } else { Err(events.len()) }
    })
    .await;
    assert_eq!(events.len(), count);
    events
}

/// The types of each order's events, in the order given: `order.held order.paid`.
pub fn stories(events: &[Value]) -> HashMap<String, String> {
    let mut stories = HashMap::<String, Vec<&str>>::new();
    for event in events {
        let order = event["data"]["order"].as_str().unwrap();
        stories.entry(order.into()).or_default().push(event["type"].as_str().unwrap());
    }
    stories.into_iter().map(|(order, types)| (order, types.join(" "))).collect()
}

/// Buys, pays and refunds an order for each of `count` new buyers. Returns what `stories` should then say.
pub async fn refund_orders(node: &Node, name: &str, count: usize) -> HashMap<String, String> {
    let lives = node.buyers(name, count).into_iter().map(async |buyer| {
        let order = buyer.hold().await;
        node.settle(&order, "pay").await.ok();
        node.settle(&order, "refund").await.ok();
        (order, "order.held order.paid order.refunded".to_owned())
    });
    futures_util::future::join_all(lives).await.into_iter().collect()
}

on_both_stores!(the_example_receiver_verifies_every_kind_of_event);

async fn the_example_receiver_verifies_every_kind_of_event(store: Store) {
    let (root, address) = (env!("CARGO_MANIFEST_DIR"), free_address());
    let url = format!("http://{address}/events");
    let product = json!({"id": "手机", "stock": 10, "price": 499_900, "per_user": 2});
    let sales =
        json!([{"id": SALE, "products": [product]}, merged(sale(1), json!({"id": "brief", "pay_within": "1s"}))]);
    let mut node =
        Node::new(store.config(json!({"sales": sales, "events": {"webhook": {"url": url, "secret": WEBHOOK_SECRET}}})));
    let mut python = Command::new(format!("{root}/target/venv/bin/python"));
    python.arg(format!("{root}/examples/webhook_receiver.py")).args(["--port", &address.port().to_string()]);
    python.current_dir(node.dir()).env("WEBHOOK_SECRET", WEBHOOK_SECRET);
    let output = node.dir().join("received");
    let mut receiver = Process::spawn(python, &output);
    receiver.await_ready(|| std::net::TcpStream::connect(address).is_ok());
    node.restart().await;

    let (ann, bob) = (node.buyer("Änn").product("手机"), node.buyer("bob").product("手机"));
    let refunded = ann.buy_quantity(&ann.token().await, 2).await.string("order");
    ann.await_status(&refunded, "held").await;
    let (cancelled, expired) = (bob.hold().await, node.buyer("cy").sale("brief").insist().await);
    for (order, action) in [(&refunded, "pay"), (&refunded, "refund"), (&cancelled, "cancel")] {
        node.settle(order, action).await.ok();
    }

    let printed = async || {
        std::fs::read_to_string(&output).unwrap().lines().filter_map(|line| serde_json::from_str(line).ok()).collect()
    };
    let events = await_distinct(7, printed).await;
    let stories = stories(&events);
    assert_eq!(stories[&refunded], "order.held order.paid order.refunded");
    assert_eq!(stories[&cancelled], "order.held order.cancelled");
    assert_eq!(stories[&expired], "order.held order.expired");
    let held = events.iter().find(|event| event["data"]["order"] == refunded).unwrap();
    // Later events may have a later one, if a busy machine stopped the hold's clock.
    let (pay_by, stored) = (&held["data"]["pay_by"], node.admin_get("/users/%C3%84nn").await);
    assert!((held["timestamp"].as_str()..=stored["orders"][0]["pay_by"].as_str()).contains(&pay_by.as_str()));
    assert_eq!(
        held["data"],
        json!({"order": refunded, "sale": SALE, "product": "手机", "user": "Änn", "quantity": 2, "price": 499_900,
               "status": "held", "pay_by": pay_by, "test": false})
    );

    // The receiver does check: under another secret it takes nothing.
    node.patch(json!({"events": {"webhook": {"secret": WEBHOOK_SECRET.replace("c2Vj", "AAAA")}}}));
    node.reload().await.ok();
    bob.hold().await;
    eventually("it refuses", async || std::fs::read_to_string(&output).unwrap().contains("code 400")).await;
    assert_eq!(printed().await.len(), 7);
}

#[tokio::test]
async fn refused_events_are_sent_again_in_order_under_the_same_id() {
    let hook = Hook::reluctant();
    let node = Node::start(config(json!({"events": hook.setting()}))).await;
    let expected = refund_orders(&node, "user", 3).await;
    assert_eq!(stories(&hook.await_events(9).await), expected);
    assert!(hook.server.seen().len() >= 12);
    for seen in hook.server.seen() {
        let event: Value = serde_json::from_slice(&seen.body).unwrap();
        assert_eq!(event["id"], seen.headers["webhook-id"].to_str().unwrap());
    }
    assert!(node.metric("events_total", &[("sink", "webhook"), ("result", "failed")]).await >= 1.0);
}

#[tokio::test]
async fn an_event_that_is_always_refused_holds_up_only_its_own_order() {
    let fixed = Arc::new(Mutex::new(false));
    let is_fixed = fixed.clone();
    let hook = Hook::accepting(move |e| *is_fixed.lock() || e["data"]["user"] != "odd0" || e["type"] != "order.held");
    let node = Node::start(config(merged(selling(100, json!({})), json!({"events": hook.setting()})))).await;
    let mut expected = refund_orders(&node, "odd", 1).await;
    let others = refund_orders(&node, "user", 20).await;
    assert_eq!(stories(&hook.await_events(60).await), others);
    *fixed.lock() = true;
    expected.extend(others);
    assert_eq!(stories(&hook.await_events(63).await), expected);
}

#[tokio::test]
async fn events_wait_out_a_webhook_outage_and_a_crash() {
    let mut hook = Hook::start();
    hook.server.stop();
    let mut node = Node::start(config(merged(selling(100, json!({})), json!({"events": hook.setting()})))).await;
    let expected = refund_orders(&node, "user", 40).await;
    let backlog = async |node: &Node| node.metric("events_backlog", &[("sink", "webhook")]).await;
    eventually("the backlog shows", async || backlog(&node).await >= 120.0).await;
    node.kill();
    hook.server.restart();
    node.restart().await;
    assert_eq!(stories(&hook.await_events(120).await), expected);
    eventually_eq("the backlog", 0.0, async || backlog(&node).await).await;
}

#[cfg(feature = "kafka")]
pub mod kafka {
    use rdkafka::{
        mocking::MockCluster,
        producer::DefaultProducerContext,
        types::{RDKafkaApiKey, RDKafkaRespErr},
    };

    use super::*;

    const TOPIC: &str = "dropgate.orders";

    pub struct Kafka(pub MockCluster<'static, DefaultProducerContext>);

    impl Kafka {
        pub fn start() -> Self {
            let cluster = MockCluster::new(1).unwrap();
            cluster.create_topic(TOPIC, 4, 1).unwrap();
            Self(cluster)
        }

        /// The value of the `events` setting.
        pub fn setting(&self) -> Value {
            json!({"kafka": {"brokers": self.0.bootstrap_servers()}})
        }

        /// Reads the topic with `kcat`, and checks that each event is keyed by its user.
        pub async fn await_events(&self, count: usize) -> Vec<Value> {
            let read = async || {
                let mut kcat = Command::new("kcat");
                kcat.args(["-C", "-b", &self.0.bootstrap_servers(), "-t", TOPIC, "-e", "-q", "-f", "%k\t%s\n"]);
                let event = |line: &str| {
                    let (key, value) = line.split_once('\t').unwrap();
                    let event: Value = serde_json::from_str(value).unwrap();
                    assert_eq!(event["data"]["user"], key);
                    event
                };
                run(kcat).await.ok().stdout.lines().map(event).collect()
            };
            await_distinct(count, read).await
        }
    }

    #[tokio::test]
    async fn kcat_reads_the_events_in_order_despite_broker_errors() {
        let kafka = Kafka::start();
        kafka.0.request_errors(RDKafkaApiKey::Produce, &[RDKafkaRespErr::RD_KAFKA_RESP_ERR_NOT_ENOUGH_REPLICAS; 3]);
        let node = Node::start(config(merged(selling(100, json!({})), json!({"events": kafka.setting()})))).await;
        let expected = refund_orders(&node, "user", 20).await;
        assert_eq!(stories(&kafka.await_events(60).await), expected);
    }

    #[tokio::test]
    async fn a_producer_with_a_fatal_error_is_replaced() {
        let kafka = Kafka::start();
        let fatal = RDKafkaRespErr::RD_KAFKA_RESP_ERR_OUT_OF_ORDER_SEQUENCE_NUMBER;
        kafka.0.request_errors(RDKafkaApiKey::Produce, &[fatal]);
        let node = Node::start(config(json!({"events": kafka.setting()}))).await;
        let expected = refund_orders(&node, "user", 3).await;
        node.await_log("had a fatal error").await;
        assert_eq!(stories(&kafka.await_events(9).await), expected);
    }

    #[tokio::test]
    async fn a_sink_that_is_down_holds_up_neither_purchases_nor_the_other_sink() {
        let (kafka, mut hook) = (Kafka::start(), Hook::start());
        let events = merged(kafka.setting(), hook.setting());
        let node = Node::start(config(merged(selling(100, json!({})), json!({"events": events})))).await;

        kafka.0.broker_down(1).unwrap();
        let mut expected = refund_orders(&node, "first", 10).await;
        assert_eq!(stories(&hook.await_events(30).await), expected);

        hook.server.stop();
        kafka.0.broker_up(1).unwrap();
        expected.extend(refund_orders(&node, "second", 10).await);
        let from_kafka = kafka.await_events(60).await;
        assert_eq!(stories(&from_kafka), expected);

        hook.server.restart();
        let from_hook = hook.await_events(60).await;
        assert_eq!((stories(&from_hook), distinct(&from_hook, "id")), (expected, distinct(&from_kafka, "id")));
    }
}

#[tokio::test]
async fn events_that_hang_are_retried_a_few_at_a_time_and_others_get_through() {
    const HANGING: usize = 100;
    let (seen, accepted) = (Arc::<Mutex<HashSet<String>>>::default(), Arc::<Mutex<Vec<Value>>>::default());
    let (first_tries, kept) = (seen.clone(), accepted.clone());
    let server = Origin::serve(Router::new().fallback(move |axum::Json(event): axum::Json<Value>| async move {
        if event["data"]["user"] == "ann" {
            kept.lock().push(event);
            return StatusCode::NO_CONTENT;
        }
        if !first_tries.lock().insert(event["id"].to_string()) {
            std::future::pending::<()>().await;
        }
        StatusCode::INTERNAL_SERVER_ERROR
    }));
    let hook = Hook { server, accepted };
    let mut node = Node::start(config(merged(json!({"events": hook.setting()}), selling(200, json!({}))))).await;
    crowd(&node.buyers("user", HANGING)).await;
    eventually_eq("the first tries", HANGING, async || seen.lock().len()).await;
    // Their failures are stored once a further round has begun.
    let rounds = || node.log().matches("refused the events").count();
    let earlier = rounds();
    eventually("the round ends", async || rounds() > earlier).await;
    let earlier = hook.server.seen().len();
    eventually("the next one begins", async || hook.server.seen().len() > earlier).await;
    node.stop().await;
    // All are due by the time that it is back.
    await_time(time_in(0.0)).await;
    let before = hook.server.seen().len();
    node.restart().await;
    eventually("a retry hangs", async || hook.server.seen().len() > before).await;
    node.buyer("ann").hold().await;
    hook.await_events(1).await;
    assert!(hook.server.seen().len() - before < HANGING, "the new event waited for every retry");
}
