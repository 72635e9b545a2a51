//! A folder as the origin.

use std::{fs, os::unix::fs::symlink};

use super::{clients::*, *};

fn site(files: &[(&str, &str)], patch: Value) -> Node {
    let node = Node::new(merged(config(json!({"origin": "./public"})), patch));
    fs::create_dir(node.dir().join("public")).unwrap();
    for (name, content) in files {
        let path = node.dir().join("public").join(name);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, content).unwrap();
    }
    node
}

async fn serve(files: &[(&str, &str)], patch: Value) -> Node {
    let mut node = site(files, patch);
    node.restart().await;
    node
}

#[tokio::test]
async fn folder_has_index_files_types_and_a_page_for_what_is_missing() {
    let files = [("index.html", "home"), ("sale/index.html", "sale"), ("鞋 1.css", "css"), ("bare/a.js", "js")];
    let node = serve(&files, json!({})).await;
    for (path, kind, text) in [
        ("/", "text/html", "home"),
        ("/sale/?size=42", "text/html", "sale"),
        ("/鞋 1.css", "text/css", "css"),
        ("/bare/a.js", "text/javascript", "js"),
    ] {
        let reply = node.get(path).await.ok();
        assert_eq!(
            (reply.header("content-type"), reply.text.as_str()),
            (Some(&*format!("{kind}; charset=utf-8")), text)
        );
    }
    let moved = node.get("/sale?size=42").await;
    assert_eq!((moved.status, moved.header("location")), (308, Some("/sale/?size=42")));
    let unlisted = node.get("/bare/").await;
    assert_eq!((unlisted.status, unlisted.text.as_str()), (404, "Not found\n"));
    node.write("public/404.html", "lost");
    let missing = get_with(&node, "/gone", &[("range", "bytes=0-1")]).await;
    assert_eq!((missing.status, missing.text.as_str()), (404, "lost"));
    assert_eq!(send(node.http.post(node.url("/")).body(vec![0; 1 << 20])).await.status, 405);
    assert_eq!(Wire::once(&node, "GET /sale/ HTTP/1.0\r\n\r\n").await.text, "sale");
    node.buyer("ann").hold().await;
}

#[tokio::test]
async fn ranges_and_validators_work_for_cached_files_and_for_those_too_large() {
    let large = "0123456789".repeat(100_000);
    let node =
        serve(&[("small.txt", "0123456789"), ("large.txt", &large)], json!({"cache": {"max_object": "64KiB"}})).await;
    for (path, content) in [("/small.txt", "0123456789"), ("/large.txt", &large)] {
        let cold = get_with(&node, path, &[("range", "bytes=2-4")]).await;
        assert_eq!((cold.status, cold.text.as_str()), (206, "234"));
        let whole = node.get(path).await.ok();
        assert!(whole.text == content);
        let (tag, date) = (whole.header("etag").unwrap(), whole.header("last-modified").unwrap());
        assert_eq!(get_with(&node, path, &[("if-none-match", tag)]).await.status, 304);
        assert_eq!(get_with(&node, path, &[("if-modified-since", date)]).await.status, 304);
        assert_eq!(get_with(&node, path, &[("range", "bytes=2-4"), ("if-range", tag)]).await.text, "234");
        assert!(get_with(&node, path, &[("range", "bytes=2-4"), ("if-range", "\"old\"")]).await.ok().text == content);
        assert_eq!(get_with(&node, path, &[("range", "bytes=5000000-")]).await.status, 416);
        let head = send(node.http.head(node.url(path))).await.ok();
        assert_eq!(head.header("content-length"), Some(content.len().to_string().as_str()));
    }
}

#[tokio::test]
async fn range_that_does_not_apply_gets_the_whole_file_and_preconditions_hold() {
    let large = "0123456789".repeat(10_000);
    let node = serve(&[("large.txt", &large), ("empty.txt", "")], json!({"cache": {"max_object": "64KiB"}})).await;
    for range in ["items=0-1", "bytes=-5000000", "bytes=0-5000000", "BYTES=0-", "bytes=a-b", "bytes=0-1,4-5"] {
        let reply = get_with(&node, "/large.txt", &[("range", range)]).await;
        assert!(matches!(reply.status, 200 | 206) && reply.text == large, "{range}: {}", reply.status);
    }
    assert_eq!(get_with(&node, "/large.txt", &[("range", "bytes=-3")]).await.text, "789");
    assert_eq!(get_with(&node, "/empty.txt", &[("range", "bytes=-3")]).await.status, 200);
    let tag = node.get("/large.txt").await.header("etag").unwrap().to_owned();
    for (name, value, status) in [
        ("if-match", tag.as_str(), 200),
        ("if-match", "\"old\"", 412),
        ("if-unmodified-since", "Sat, 01 Jan 2000 00:00:00 GMT", 412),
    ] {
        assert_eq!(get_with(&node, "/large.txt", &[(name, value)]).await.status, status, "{name}: {value}");
    }
}

#[tokio::test]
async fn page_is_found_without_its_ending_but_not_past_a_guard() {
    let files = [("terms.html", "terms"), ("terms/eu.html", "eu"), ("v1.2.html", "notes"), ("prize.html", "won")];
    let routes = json!([{"path": "/prize.html", "orders": SALE, "holders_only": true}]);
    let node = serve(&files, json!({"site": {"routes": routes}})).await;
    for (path, text) in [("/terms", "terms"), ("/terms?lang=de", "terms"), ("/terms/eu", "eu"), ("/v1.2", "notes")] {
        let reply = node.get(path).await.ok();
        assert_eq!((reply.text.as_str(), reply.header("content-type")), (text, Some("text/html; charset=utf-8")));
    }
    for path in ["/prize", "/%70rize", "/./prize"] {
        assert_eq!(Wire::once(&node, head(&format!("GET {path}"), &[])).await.status, 404, "{path}");
    }
}

#[tokio::test]
async fn only_text_that_is_utf_8_is_said_to_be() {
    let node = serve(&[("notes.txt", "Größe"), ("logo.png", "png")], json!({})).await;
    node.write("public/old.html", b"<meta charset=latin1>Gr\xf6\xdfe");
    for (path, kind) in
        [("/notes.txt", "text/plain; charset=utf-8"), ("/old.html", "text/html"), ("/logo.png", "image/png")]
    {
        assert_eq!(send(node.http.head(node.url(path))).await.ok().header("content-type"), Some(kind));
    }
}

#[tokio::test]
async fn builds_with_one_date_and_one_length_are_told_apart_by_their_content() {
    let mut node = site(&[], json!({"origin": "./current", "cache": {"ttl": "1s"}}));
    let dir = node.dir().to_owned();
    let release = |build: &str, text: &str| {
        fs::create_dir(dir.join(build)).unwrap();
        for (name, content) in [("index.html", text), ("same.css", "css")] {
            fs::write(dir.join(build).join(name), content).unwrap();
            fs::File::open(dir.join(build).join(name)).unwrap().set_modified(std::time::UNIX_EPOCH).unwrap();
        }
        symlink(build, dir.join("next")).and_then(|()| fs::rename(dir.join("next"), dir.join("current"))).unwrap();
    };
    release("first", "49 EUR");
    node.restart().await;
    let tag = async |path| node.get(path).await.ok().header("etag").unwrap().to_owned();
    let (page, style) = (tag("/").await, tag("/same.css").await);
    release("second", "59 EUR");
    eventually_eq("the page", "59 EUR".to_owned(), async || node.get("/").await.text).await;
    assert_eq!(get_with(&node, "/", &[("if-none-match", &page)]).await.ok().text, "59 EUR");
    assert_eq!(tag("/same.css?uncached").await, style);
}

#[tokio::test]
async fn route_gives_its_missing_page_for_what_is_not_there() {
    let files = [("app/index.html", "app"), ("app/main.js", "js"), ("404.html", "lost")];
    let routes = json!([{"path": "/app/", "missing": "/app/index.html"}, {"path": "/app/assets/"}]);
    let node = serve(&files, json!({"site": {"routes": routes}})).await;
    for (path, status, text) in [
        ("/app/orders/17?tab=2", 200, "app"),
        ("/app/orders/", 200, "app"),
        ("/app/main.js", 200, "js"),
        ("/app/assets/old.js", 404, "lost"),
        ("/other", 404, "lost"),
    ] {
        let reply = node.get(path).await;
        assert_eq!((reply.status, reply.text.as_str()), (status, text), "{path}");
    }
    let guard = json!({"path": "/app/", "orders": SALE, "holders_only": true});
    for (origin, page, expected) in [
        ("./public", "/app/idnex.html", "no such file"),
        ("./public", "app/index.html", "such as /index.html"),
        ("./public", "/../dropgate.yaml", "such as /index.html"),
        ("./public", "/app/index.html", "only for holders"),
        ("http://127.0.0.1:3000", "/404.html", "needs a folder"),
    ] {
        let patch = json!({"origin": origin, "site": {"routes": [{"path": "/", "missing": page}, guard]}});
        let output = site(&files, patch).cli(&["check"]).await;
        assert!(output.code == 1 && output.stderr.contains(expected), "{expected}: {output:?}");
    }
}

#[tokio::test]
async fn nothing_outside_the_folder_is_served_nor_any_dot_file_but_well_known() {
    let files = [
        (".env", "secret"),
        (".git/config", "secret"),
        (".well-known/.hidden", "secret"),
        (".well-known/security.txt", "open"),
        ("a/page.txt", "open"),
    ];
    let node = serve(&files, json!({})).await;
    let public = node.dir().join("public");
    node.write("outside.txt", "secret");
    for (target, name) in [
        ("../outside.txt", "out.txt"),
        ("../../outside.txt", "a/index.html"),
        ("..", "up"),
        (".env", "env.txt"),
        ("loop", "loop"),
        ("../outside.txt", "404.html"),
        ("a/page.txt", "alias.txt"),
    ] {
        symlink(target, public.join(name)).unwrap();
    }
    rustix::fs::mkfifoat(rustix::fs::CWD, public.join("pipe"), rustix::fs::Mode::RWXU).unwrap();
    let long = format!("/{}", "n".repeat(5000));
    let hidden = "/.env /%2eenv /.git/config /.git /.well-known/.hidden /.well-known/../.env /../outside.txt \
        /%2e%2e/outside.txt /a/..%2f..%2foutside.txt /out.txt /a/ /up /up/outside.txt /env.txt /loop /pipe //a \
        /a/page.txt/ /a/page.txt/x /a/page.txt%00 /%ff";
    for path in hidden.split_whitespace().chain([long.as_str()]) {
        let reply = Wire::once(&node, head(&format!("GET {path}"), &[])).await;
        assert!(matches!(reply.status, 400 | 404) && !reply.text.contains("secret"), "{path}: {reply:?}");
    }
    for path in ["/.well-known/security.txt", "/alias.txt"] {
        assert_eq!(node.get(path).await.ok().text, "open");
    }
}

#[tokio::test]
async fn signed_in_visitors_and_click_ids_share_one_copy_and_a_guarded_folder_is_for_holders() {
    let routes = json!([{"path": "/winners/", "orders": SALE, "holders_only": true}]);
    let patch = json!({"cache": {"ttl": "1h"}, "site": {"routes": routes}});
    let node = serve(&[("index.html", "home"), ("winners/index.html", "won")], patch).await;
    node.get("/").await.ok();
    fs::remove_file(node.dir().join("public/index.html")).unwrap();
    let ann = node.buyer("ann");
    let login = format!("Bearer {}", ann.jwt);
    for headers in [&[][..], &[("cookie", "session=ann; _ga=1")], &[("authorization", &login)]] {
        let reply = get_with(&node, "/?gclid=1&utm_source=a", headers).await.ok();
        assert_eq!((reply.text.as_str(), reply.header("cache-status")), ("home", Some("Dropgate; hit")));
    }
    ann.hold().await;
    let won = get_with(&node, "/winners/", &[("authorization", &login)]).await.ok();
    assert_eq!((won.text.as_str(), won.header("cache-control")), ("won", Some("private, no-cache")));
    node.get("/winners/index.html").await.expect(403, "not_holder");
}

#[tokio::test]
async fn changed_new_and_removed_files_show_by_themselves_and_so_does_a_relinked_folder() {
    let mut node = site(&[("a.txt", "old"), ("b.txt", "old")], json!({"origin": "current", "cache": {"ttl": "1s"}}));
    let link = node.dir().join("current");
    symlink("public", &link).unwrap();
    node.restart().await;
    let statuses = async || [node.get("/b.txt").await.status, node.get("/c.txt").await.status];
    assert_eq!((node.get("/a.txt").await.text, statuses().await), ("old".into(), [200, 404]));
    node.write("public/a.txt", "new");
    fs::rename(link.join("b.txt"), link.join("c.txt")).unwrap();
    eventually_eq("the file", "new".to_owned(), async || node.get("/a.txt").await.text).await;
    eventually_eq("the statuses", [404, 200], statuses).await;

    let relink = |target: &str| fs::remove_file(&link).and_then(|()| symlink(target, &link)).unwrap();
    fs::create_dir(node.dir().join("next")).unwrap();
    node.write("next/a.txt", "released");
    relink("next");
    eventually_eq("the file", "released".to_owned(), async || node.get("/a.txt").await.text).await;
    relink(".");
    assert_eq!(node.get("/dropgate.yaml").await.status, 503);
    node.await_log("the folder holds the configuration").await;
}

#[tokio::test]
async fn folder_that_holds_the_configuration_a_secret_or_the_ledger_is_refused() {
    for (patch, expected) in [
        (json!({"origin": "."}), "the configuration"),
        (json!({"origin": "./public/.."}), "the configuration"),
        (json!({"secret": {"file": "public/key"}}), "`secret`"),
        (json!({"secret": {"file": "linked.key"}}), "`secret`"),
        (json!({"deny": {"users_file": "public/key"}}), "deny.users"),
        (json!({"data_dir": "public/not/yet"}), "`data_dir`"),
        (json!({"ledger": "sqlite://public/orders.db"}), "the ledger"),
        (json!({"origin": "./missing"}), "cannot open the folder"),
        (json!({"origin": "./public/key"}), "not a folder"),
        (json!({"origin": ["./public", "http://127.0.0.1:3000"]}), "the only origin"),
    ] {
        let node = site(&[("key", TOKEN_SECRET)], patch);
        symlink("public/key", node.dir().join("linked.key")).unwrap();
        let output = node.cli(&["check"]).await;
        assert!(output.code == 1 && output.stderr.contains(expected), "{expected}: {output:?}");
    }
    let own_pages = json!({"data_dir": ".", "site": {"fallback": "public/down.html"}});
    site(&[("down.html", "down")], own_pages).cli(&["check"]).await.ok();
}
