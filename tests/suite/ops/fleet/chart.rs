//! The Helm chart's pods and job, run as processes with the settings, arguments and secrets that it gives them.

use std::cell::{Cell, RefCell};
use std::net::SocketAddr;
use std::process::Command;
use std::time::{Duration, Instant};

use futures_util::future::join_all;
use serde::Deserialize;

use super::*;
use crate::ops::in_project;

const LAG: Duration = Duration::from_secs(5);

/// `helm template` on the example's values, with `patch`.
async fn render(patch: Value) -> Output {
    let values = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&values, patch.to_string()).unwrap();
    let mut helm = Command::new(in_project("target/helm/bin/helm"));
    helm.current_dir(in_project("deploy/helm"));
    helm.args(["template", "shop", ".", "--values", "example/values.yaml", "--values"]).arg(values.path());
    run(helm).await
}

struct Release {
    objects: Vec<Value>,
    /// The Secret's keys.
    secret: Value,
}

impl Release {
    async fn new(values: Value, secret: Value) -> Release {
        let text = render(values).await.ok().stdout;
        let objects = serde_yaml::Deserializer::from_str(&text).map(|document| Value::deserialize(document).unwrap());
        Release { objects: objects.collect(), secret }
    }

    fn object(&self, kind: &str, name: &str) -> &Value {
        let name = format!("shop-dropgate-{name}");
        let found = self.objects.iter().find(|object| object["kind"] == kind && object["metadata"]["name"] == name);
        found.unwrap_or_else(|| panic!("the chart has no {kind} {name}"))
    }

    /// The arguments and the environment of an object's container.
    fn container(&self, kind: &str, name: &str) -> (Vec<String>, Vec<(String, String)>) {
        let container = &self.object(kind, name)["spec"]["template"]["spec"]["containers"][0];
        let text = |value: &Value| value.as_str().unwrap().to_owned();
        let variable = |variable: &Value| {
            let key = variable["valueFrom"]["secretKeyRef"]["key"].as_str();
            (text(&variable["name"]), text(key.map_or(&variable["value"], |key| &self.secret[key])))
        };
        let list = |field: &str| container[field].as_array().unwrap().iter();
        (list("args").map(text).collect(), list("env").map(variable).collect())
    }

    /// It differs from a pod in its ports and its folder.
    async fn start_pod(&self, role: &'static str) -> Node {
        let settings = self.object("ConfigMap", "settings")["data"]["dropgate.yaml"].as_str().unwrap();
        let own = json!({"listen": null, "admin": {"listen": null}, "data_dir": null});
        let mut node = Node::new(merged(serde_yaml::from_str(settings).unwrap(), own));
        let (mut args, env) = self.container("Deployment", role);
        (node.role, node.options, node.env) = (role, args.split_off(3), env);
        assert_eq!(args, ["run", "--role", role]);
        node.restart().await;
        node
    }

    async fn run_job(&self, worker: &Node) -> Output {
        let (folder, (args, env)) = (tempfile::tempdir().unwrap(), self.container("Job", "apply"));
        for (name, content) in self.object("ConfigMap", "rules")["binaryData"].as_object().unwrap() {
            let content = base64::Engine::decode(&base64::prelude::BASE64_STANDARD, content.as_str().unwrap());
            std::fs::write(folder.path().join(name), content.unwrap()).unwrap();
        }
        let mut job = Command::new(BINARY);
        job.current_dir(&folder).args(args).envs(env).env("DROPGATE_ADMIN", worker.admin_url(""));
        run(job).await
    }
}

/// Takes turns among its backends, and goes on sending to one for `LAG` after it was told to stop.
#[derive(Default)]
struct Balancer {
    backends: RefCell<Vec<(SocketAddr, Option<Instant>)>>,
    /// The requests that went to a backend that was stopping.
    late: Cell<usize>,
}

impl Balancer {
    fn add(&self, address: SocketAddr) {
        self.backends.borrow_mut().push((address, None));
    }

    fn remove(&self, address: SocketAddr) {
        self.backends.borrow_mut().iter_mut().find(|backend| backend.0 == address).unwrap().1 = Some(Instant::now());
    }

    fn url(&self, path: &str) -> String {
        let mut backends = self.backends.borrow_mut();
        backends.retain(|(_, stopping_since)| stopping_since.is_none_or(|since| since.elapsed() < LAG));
        backends.rotate_left(1);
        self.late.set(self.late.get() + usize::from(backends[0].1.is_some()));
        format!("http://{}{path}", backends[0].0)
    }
}

/// A page, a purchase and its payment, again and again. No request is repeated. Returns how many orders were paid.
async fn keep_shopping(site: &Balancer, admin: &Balancer, name: usize, done: &Cell<bool>) -> u64 {
    let (http, product, mut paid) = (client(), format!("/drop/sales/{SALE}/products/{PRODUCT}"), 0);
    while !done.get() {
        let login = jwt(json!({"sub": format!("user{name}-{paid}")}));
        let post = |tail: &str| http.post(site.url(&format!("{product}/{tail}"))).bearer_auth(&login);
        send(http.get(site.url("/"))).await.ok();
        let token = send(post("token")).await.ok().string("token");
        let order = send(post("buy").header("X-Drop-Token", token)).await.expect(202, "ordered").string("order");
        let orders = async || send(http.get(site.url(&format!("{product}/orders"))).bearer_auth(&login)).await.ok();
        eventually("the order is held", async || orders().await["orders"][0]["status"] == "held").await;
        send(http.post(admin.url(&format!("/orders/{order}/pay"))).bearer_auth(ADMIN_TOKEN)).await.ok();
        paid += 1;
    }
    paid
}

#[tokio::test]
async fn a_rolling_update_behind_a_lagging_balancer_fails_no_request() {
    const STOCK: u64 = 1_000_000;
    let (redis, database, origin) = (Redis::start(), Database::postgres(), Origin::start());
    let secret = json!({
        "secret": TOKEN_SECRET, "admin-token": ADMIN_TOKEN, "jwt-secret": JWT_SECRET,
        "redis": redis.url(), "ledger": database.url(),
    });
    let values = json!({
        "settings": {"origin": origin.url(), "threads": 1},
        "rules": "limits: {ip: off, user: off}\nsales: [{id: launch, products_file: products.csv}]\n",
        "ruleFiles": {"products.csv": format!("id,stock\n{PRODUCT},{STOCK}\n")},
    });
    let release = Release::new(values, secret).await;
    // Payments go to every process, so some are on their way from a gateway when a worker stops.
    let (site, admin, done) = (Balancer::default(), Balancer::default(), Cell::new(false));
    let start = async |role| {
        let pod = release.start_pod(role).await;
        admin.add(pod.admin_address);
        if role == "gateway" {
            site.add(pod.address);
        }
        pod
    };
    let mut pods = Vec::new();
    for role in ["worker", "worker", "gateway", "gateway", "gateway"] {
        pods.push(start(role).await);
    }
    release.run_job(&pods[0]).await.ok();

    let rolling = async {
        let mut old_pods = Vec::new();
        for pod in &mut pods {
            let old = std::mem::replace(pod, start(pod.role).await);
            old.signal(Signal::TERM);
            admin.remove(old.admin_address);
            if old.role == "gateway" {
                site.remove(old.address);
            }
            eventually_eq("/readyz", 503, async || old.admin_get("/readyz").await.status).await;
            old_pods.push(old);
        }
        for mut old in old_pods {
            assert!(old.exited().await.success());
        }
        done.set(true);
    };
    let ((), paid) = tokio::join!(rolling, join_all((0..4).map(|name| keep_shopping(&site, &admin, name, &done))));
    let paid = paid.into_iter().sum();
    println!("{paid} orders paid; {} and {} requests went to a stopping pod", site.late.get(), admin.late.get());
    assert!(site.late.get() > 0 && admin.late.get() > 0);
    pods[0].await_units(units(STOCK - paid, 0, paid)).await;
    pods[0].await_no_alarm().await;
}

#[tokio::test]
async fn the_chart_refuses_a_ledger_that_a_restart_loses_and_pods_with_sales_of_their_own() {
    for (settings, words) in [
        (json!({"ledger": null}), "would lose every order"),
        (json!({"ledger": "/var/lib/dropgate/ledger.db"}), "would lose every order"),
        (json!({"redis": null}), "settings.redis"),
        (json!({"sales": []}), "belongs in `rules`"),
    ] {
        let refused = render(json!({"settings": settings})).await;
        assert!(refused.code == 1 && refused.stderr.contains(words), "{refused:?}");
    }
    // The chart cannot see into the Secret, so the pod refuses it.
    let mut worker = Node::new(Store::redis().config(json!({})));
    (worker.role, worker.options) = ("worker", vec!["--ephemeral".into()]);
    worker.spawn();
    assert!(!worker.exited().await.success() && worker.log().contains("needs PostgreSQL or MySQL"));
}

#[tokio::test]
async fn the_chart_ships_every_alert_and_gives_gateways_no_ledger() {
    let secret = json!({"secret": "", "admin-token": "", "jwt-secret": "", "redis": "", "ledger": ""});
    let release = Release::new(json!({"monitoring": {"enabled": true}}), secret).await;
    let rules = release.objects.iter().find(|object| object["kind"] == "PrometheusRule").unwrap();
    assert_eq!(rules["spec"], serde_yaml::from_str::<Value>(&crate::ops::read("conf/alerts.yml")).unwrap());
    for (role, foreign) in [("gateway", "DROPGATE_LEDGER"), ("worker", "DROPGATE_JWT_SECRET")] {
        assert!(release.container("Deployment", role).1.iter().all(|(name, _)| name != foreign));
    }
}
