//! The commands, what they print and their exit status.

use std::{fs, net::TcpListener, os::unix::fs::PermissionsExt, path::Path};

use super::assert_names;
use crate::harness::*;

fn files(dir: &Path) -> Vec<(String, Vec<u8>)> {
    let paths = fs::read_dir(dir).unwrap().map(|entry| entry.unwrap().path()).filter(|path| !path.ends_with("public"));
    let mut files: Vec<_> =
        paths.map(|path| (path.file_name().unwrap().to_str().unwrap().to_owned(), fs::read(path).unwrap())).collect();
    files.sort();
    files
}

#[tokio::test]
async fn init_writes_a_valid_configuration_with_fresh_private_secrets() {
    let dir = tempfile::tempdir().unwrap();
    for shop in ["one", "two/nested"] {
        dropgate(dir.path(), &["init", shop]).await.ok();
        dropgate(dir.path(), &["check", "-c", &format!("{shop}/dropgate.yaml")]).await.ok();
    }
    let one = dir.path().join("one");
    let (written, other) = (files(&one), files(&dir.path().join("two/nested")));
    let secrets: Vec<_> = written.iter().filter(|(name, _)| name != "dropgate.yaml").collect();
    assert_eq!(secrets.len(), 3);
    for secret in secrets {
        assert!(!other.contains(secret), "{} is not fresh", secret.0);
        assert_eq!(fs::metadata(one.join(&secret.0)).unwrap().permissions().mode() & 0o077, 0);
    }

    let again = dropgate(&one, &["init"]).await;
    assert_eq!((again.code, files(&one)), (1, written), "{again:?}");

    let page = dir.path().join("public/index.html");
    fs::create_dir(page.parent().unwrap()).unwrap();
    fs::write(&page, "My own").unwrap();
    dropgate(dir.path(), &["init"]).await.ok();
    assert_eq!(fs::read_to_string(page).unwrap(), "My own");
}

#[tokio::test]
async fn configuration_from_init_sells_to_a_login_from_jwt_without_its_challenge() {
    let mut node = Node::new(json!({}));
    let path = node.dir().join("dropgate.yaml");
    fs::remove_file(&path).unwrap();
    node.cli(&["init"]).await.ok();
    let file = fs::read_to_string(&path).unwrap();
    let file = file.replace("127.0.0.1:8080", &node.address.to_string()).replace("challenge: {kind: pow}", "");
    node.write("dropgate.yaml", file.replace("127.0.0.1:9090", &node.admin_address.to_string()));
    node.spawn();
    node.ready().await;

    let mut ann = node.buyer("ann");
    ann.jwt = node.cli(&["jwt", "ann"]).await.ok().stdout.trim().into();
    ann.hold().await;
}

#[tokio::test]
async fn check_changes_nothing_and_calls_no_service() {
    let service = TcpListener::bind(free_address()).unwrap();
    service.set_nonblocking(true).unwrap();
    let at = service.local_addr().unwrap();
    let node = Node::new(config(json!({
        "listen": {"http": at},
        "redis": format!("redis://{at}"),
        "origin": format!("http://{at}"),
        "auth": {"jwks": format!("http://{at}/jwks"), "audience": "shop"},
    })));
    let before = files(node.dir());
    assert_names(&node.cli(&["check"]).await.ok().stdout, &["launch"]);
    assert_eq!(files(node.dir()), before);
    assert!(service.accept().is_err());
}

#[tokio::test]
async fn jwt_prints_a_login_that_this_configuration_accepts() {
    let auth = json!({"issuer": "https://shop.example", "audience": "shop", "user_claim": "uid"});
    let sales = [merged(sale(5), json!({"eligibility": {"verified": "verified"}}))];
    let mut node = Node::start(config(json!({"auth": auth, "sales": sales}))).await;
    let mut ann = node.buyer("ann");
    ann.jwt = node.cli(&["jwt", "007"]).await.ok().stdout.trim().into();
    ann.ask_token().await.expect(403, "not_eligible");
    ann.jwt = node.cli(&["jwt", "007", "--ttl", "5m", "--claim", "verified=true"]).await.ok().stdout.trim().into();
    ann.hold().await;
    assert_eq!(node.ledger_orders(SALE).await[0]["user"], "007");

    node.patch(json!({"auth": {"secret": null, "jwks": format!("http://{}/jwks", free_address())}}));
    let output = node.cli(&["jwt", "ann"]).await;
    assert_eq!((output.code, output.stdout.as_str()), (1, ""));
    assert_names(&output.stderr, &["auth.secret"]);
}

async fn status_and_orders_show_the_sale(store: Store) {
    let node = Node::start(store.config(json!({}))).await;
    let user = "Ann \"Nan\", Größe";
    let order = node.buyer(user).hold().await;
    node.cli(&["pay", &order]).await.ok();

    let left = async || node.cli(&["status", "--json"]).await.ok().json()["sales"][0]["left"].clone();
    eventually_eq("left", json!(9), left).await;
    assert_names(&node.cli(&["status"]).await.ok().stdout, &["launch", "open", "9"]);

    let line = node.cli(&["orders", SALE, "--json"]).await.ok().json();
    assert_eq!([&line["order"], &line["user"], &line["status"]], [&order, user, "paid"]);
    let table = node.cli(&["orders", SALE]).await.ok().stdout;
    let rows =
        csv::Reader::from_reader(table.as_bytes()).into_deserialize::<std::collections::HashMap<String, String>>();
    let rows: Vec<_> = rows.map(Result::unwrap).collect();
    assert_eq!((rows.len(), &rows[0]["order"], rows[0]["user"].as_str()), (1, &order, user));
}
on_both_stores!(status_and_orders_show_the_sale);

async fn pause_holds_across_a_restart_until_resume(store: Store) {
    let mut node = Node::start(store.config(json!({}))).await;
    let ann = node.buyer("ann");
    let token = ann.token().await;
    node.cli(&["pause", SALE]).await.ok();
    ann.buy(&token).await.expect(409, "paused");

    node.restart().await;
    ann.buy(&token).await.expect(409, "paused");
    eventually_eq("the state", json!("paused"), async || ann.state().await["state"].clone()).await;
    ann.ask_token().await.expect(409, "paused");
    assert_eq!(node.cli(&["resume", SALE, "--json"]).await.ok().json()["paused"], false);
    eventually_eq("the status", 202, async || ann.buy(&token).await.status).await;
}
on_both_stores!(pause_holds_across_a_restart_until_resume);

#[tokio::test]
async fn exit_status_tells_failure_from_wrong_usage() {
    let mut node = Node::start(config(json!({}))).await;
    let order = node.buyer("ann").hold().await;
    let cases: [(&[&str], i32); _] = [
        (&["--help"], 0),
        (&["--version"], 0),
        (&["audit", SALE], 0),
        (&["cancel", &order], 0),
        (&["cancel", &order], 0),
        (&["pay", &order], 1),
        (&["pay", "none"], 1),
        (&["pause", "none"], 1),
        (&["pause", "../reload?"], 1),
        (&["orders", "none"], 1),
        (&["check", "-c", "none.yaml"], 1),
        (&["run", "-c", "none.yaml"], 1),
        (&[], 2),
        (&["sell"], 2),
        (&["pause"], 2),
        (&["run", "--role", "chief"], 2),
        (&["jwt", "ann", "--ttl", "soon"], 2),
        (&["jwt", "ann", "--claim", "verified"], 2),
    ];
    for (args, code) in cases {
        let output = node.cli(args).await;
        assert_eq!((output.code, output.stderr.is_empty()), (code, code == 0), "{args:?}: {output:?}");
    }

    node.patch(json!({"admin": {"token": "not-the-running-token"}}));
    let refused = node.cli(&["status"]).await;
    assert_eq!(refused.code, 1);
    assert_names(&refused.stderr, &["admin.token"]);
    node.kill();
    let unanswered = node.cli(&["status"]).await;
    assert_eq!(unanswered.code, 1);
    assert_names(&unanswered.stderr, &[&node.admin_address.to_string()]);
}

#[tokio::test]
async fn operator_commands_work_while_the_catalogue_on_disk_is_broken() {
    let mut node = Node::start(config(json!({}))).await;
    node.patch(json!({"sales": [{"id": SALE, "products_file": "none.csv"}]}));
    node.cli(&["pause", SALE]).await.ok();
}

#[tokio::test]
async fn port_in_use_ends_the_process_with_a_message() {
    for port in [|node: &Node| node.address, |node: &Node| node.admin_address] {
        let mut node = Node::new(config(json!({})));
        let _taken = TcpListener::bind(port(&node)).unwrap();
        node.spawn();
        assert_eq!(node.exited().await.code(), Some(1));
        assert_names(&node.log(), &[&port(&node).to_string(), "in use"]);
    }
}

#[tokio::test]
async fn bash_completes_commands_and_their_options() {
    let node = Node::new(config(json!({})));
    let script = node.write("completions", node.cli(&["completions", "bash"]).await.ok().stdout);
    let ask = r#"source "$0"; COMP_WORDS=(dropgate "$@"); COMP_CWORD=$#
        _dropgate dropgate "${COMP_WORDS[-1]}" "${COMP_WORDS[-2]}"; echo "${COMPREPLY[@]}""#;
    for (typed, completed) in [(&["reh"][..], "rehearse"), (&["reload", "--fo"], "--force")] {
        let mut bash = std::process::Command::new("bash");
        bash.args(["-c", ask]).arg(&script).args(typed);
        assert_eq!(run(bash).await.ok().stdout.trim(), completed);
    }
}
