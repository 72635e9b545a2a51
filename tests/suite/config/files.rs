//! Files as editors and spreadsheets save them.

use super::{assert_names, head, utf16};
use crate::harness::*;

const CLEAN_YAML: &str = "sales:
  - id: launch
    opens: 2020-03-01T20:00:00+08:00
    products:
      - {id: '1001', stock: 5, per_user: 2}
      - {id: '00123', stock: 7, per_user: 2}
      - {id: '0x1F', stock: 7, per_user: 2}
deny:
  users: ['+8613800000000', '108234567890123456789', '18446744073709551615']
";

const CLEAN_CSV: &str = "id,stock,per_user,price,name\n00123,1000,2,499900,\"Größe 42, red\"\ncase,7,,,\n";

fn catalogue() -> Node {
    Node::new(config(json!({"sales": [{"id": SALE, "products_file": "products.csv"}]})))
}

#[tokio::test]
async fn yaml_as_people_save_it_is_the_clean_file() {
    let mut node = Node::new(json!({}));
    let clean = head(&node) + CLEAN_YAML;
    node.write("dropgate.yaml", &clean);
    node.spawn();
    node.ready().await;
    let hash = node.config_hash().await;

    let anchors = "x-usual: &usual {stock: 7, per_user: 2}\n".to_owned()
        + &clean
            .replace("stock: 7, per_user: 2", "<<: *usual")
            .replace("stock: 5, per_user: 2", "<<: *usual, stock: 5");
    let chained = "x-limit: &limit {per_user: 2}\n".to_owned() + &anchors.replacen("per_user: 2", "<<: *limit", 1);
    let local = clean.replace("2020-03-01T20:00:00+08:00", "2020-03-01 20:00") + "timezone: Asia/Shanghai\n";
    for (name, file) in [
        ("byte-order mark", format!("\u{feff}{clean}").into_bytes()),
        ("CRLF", clean.replace('\n', "\r\n").into()),
        ("UTF-16", utf16(&clean)),
        ("document markers", format!("---\n{clean}...\n").into()),
        ("anchors and merge keys", anchors.into()),
        ("a merge within a merge", chained.into()),
        ("unquoted ids", clean.replace('\'', "").into()),
        ("empty sections", format!("{clean}allow:\n  users:\nlimits:\ntrusted_proxies:\n").into()),
        ("time in UTC", clean.replace("20:00:00+08:00", "12:00:00Z").into()),
        ("local time", local.into()),
        ("a time's own zone", (clean.replace("20:00:00+08:00", "21:00[Asia/Tokyo]") + "timezone: UTC\n").into()),
        ("null for not set", format!("{clean}redis: null\nlog: {{}}\norigin: ~\n").into()),
    ] {
        node.write("dropgate.yaml", file);
        let reply = node.admin_post("/reload").await;
        assert_eq!(reply.status, 200, "{name}: {}", reply.text);
        assert_eq!(node.config_hash().await, hash, "{name}: {}", reply.text);
    }
    let ann = node.buyer("ann");
    assert_eq!(ann.product("1001").state().await["opens"], "2020-03-01T12:00:00.000Z");
    ann.product("00123").hold().await;
    node.buyer("+8613800000000").product("0x1F").ask_token().await.expect(403, "denied");
}

#[tokio::test]
async fn local_time_needs_a_zone_and_must_be_one_instant() {
    for (zone, opens, words) in [
        (None, "2027-03-01 20:00", ["opens", "timezone"]),
        (Some("Mars/Olympus"), "2027-03-01 20:00", ["timezone", "Mars/Olympus"]),
        (Some("Europe/Berlin"), "2027-03-28 02:30", ["opens", "offset"]),
        (Some("Europe/Berlin"), "2027-10-31 02:30", ["opens", "offset"]),
        (Some("Europe/Berlin"), "01/03/2027 20:00", ["opens", "01/03/2027"]),
    ] {
        let node = Node::new(config(json!({"timezone": zone, "sales": [merged(sale(1), json!({"opens": opens}))]})));
        node.assert_check_names(&words).await;
    }
}

#[tokio::test]
async fn csv_from_a_spreadsheet_is_the_clean_file() {
    let mut node = catalogue();
    node.write("products.csv", CLEAN_CSV);
    node.restart().await;
    let hash = node.config_hash().await;

    let with = |separator: &str| CLEAN_CSV.replace(',', separator).replace(&format!("42{separator}"), "42,");
    for (name, file) in [
        ("byte-order mark", format!("\u{feff}{CLEAN_CSV}").into_bytes()),
        ("CRLF", CLEAN_CSV.replace('\n', "\r\n").into()),
        ("semicolons", with(";").into()),
        ("separator line", format!("sep=;\n{}", with(";")).into()),
        ("UTF-16 with tabs", utf16(&with("\t"))),
        ("headings", CLEAN_CSV.replace("id,stock,per_user", " ID ,Stock,Per User").into()),
        ("title rows", format!("Spring sale; final, really\n,,,,\n{CLEAN_CSV}").into()),
        ("empty rows", CLEAN_CSV.replace('\n', "\n\n,,,,\n").into()),
        ("short rows", CLEAN_CSV.replace(",,,", "").into()),
        ("own columns", CLEAN_CSV.replace('\n', ",note\n").into()),
        ("spaces after separators", CLEAN_CSV.replace("case,7,", "\"case\", \"7\", ").into()),
        ("whole numbers with a point", CLEAN_CSV.replace(",1000,2,", ",1000.00,2.0,").into()),
        ("thousands with a space", CLEAN_CSV.replace(",1000,", ",1\u{202f}000,").into()),
        ("thousands with an apostrophe", CLEAN_CSV.replace(",1000,2,499900", ",1'000,2,499'900").into()),
        ("thousands with a comma, and decimals", CLEAN_CSV.replace(",1000,", ",\"1,000.00\",").into()),
        ("padded cells", CLEAN_CSV.replace(",7,", ", 7 ,").into()),
    ] {
        node.write("products.csv", file);
        let reply = node.reload().await;
        assert_eq!((reply.status, node.config_hash().await), (200, hash.clone()), "{name}: {}", reply.text);
    }
    let details = node.get("/drop/sales/launch/products/00123/details").await.ok();
    assert_eq!(
        [&details["name"], &details["price"], &details["per_user"]],
        [&json!("Größe 42, red"), &json!(499_900), &json!(2)]
    );
}

#[tokio::test]
async fn csv_that_cannot_be_read_for_certain_names_line_and_value() {
    let node = catalogue();
    let cases: [(&[u8], &[&str]); _] = [
        (b"sku,amount\nphone,1\n", &["id", "stock"]),
        (b"id,stock\nphone,1\ncase,many\n", &["line 3", "stock", "many"]),
        (b"id,stock\r\n\r\nphone,1\r\n\r\ncase,-1\r\n", &["line 5", "-1"]),
        (b"id,stock\nphone,1.000\n", &["line 2", "1.000"]),
        (b"id,stock\nphone,\"1,000\"\n", &["line 2", "1,000"]),
        (b"id,stock\nphone,10 00\n", &["line 2", "10 00"]),
        (b"id,stock,name\ntv,5,\"55 inch\ncase,7,Case\n", &["line 2", "quote"]),
        (b"id,stock,name\ntv,5,\"55 inch\ncase,7,\"Case\"\nbag,1,Bag\n", &["line 2", "quote"]),
        (b"id,stock\nphone,1,000\n", &["line 2"]),
        (b"id,stock,price\nphone,1,49.99\n", &["line 2", "49.99", "smallest unit"]),
        (b"id,stock,price\nphone,1,49.00\n", &["line 2", "49.00", "smallest unit"]),
        (b"id,stock\r4.00638E+12,1\r", &["line 2", "4.00638E+12", "rounded"]),
        (b"id,stock\nphone,1\ncase,2\nTotal,3\n", &["Total"]),
        (b"id,stock,Regular price\nphone,1,499\n", &["Regular price", "`price`"]),
        ("id,stock,单价\nphone,1,499\n".as_bytes(), &["单价", "`price`"]),
        (b"id,stock,Limit per customer\nphone,9,2\n", &["Limit per customer", "`per_user`"]),
        (b"PK\x03\x04\x14\0", &["workbook"]),
        (b"id,stock\nphone,\n", &["line 2", "stock"]),
        (b"id,stock\n,4\n", &["line 2", "id"]),
        (b"id,stock\nphone,1\nphone,2\n", &["phone"]),
        (b"id,stock,Stock\nphone,1,2\n", &["stock"]),
        (b"id,stock\nGr\xf6\xdfe,1\n", &["UTF-8", "encoding"]),
    ];
    for (file, words) in cases {
        node.write("products.csv", file);
        node.assert_check_names(&[&["products.csv"], words].concat()).await;
    }
}

#[tokio::test]
async fn deny_lists_as_people_save_them_are_the_clean_files() {
    let mut node = Node::new(config(json!({"deny": {"ips_file": "ips.txt", "users_file": "users.txt"}})));
    let (ips, users) = ("192.0.2.7\n198.51.100.0/24\n", "ann\n007\n");
    node.write("ips.txt", ips);
    node.write("users.txt", users);
    node.restart().await;
    let hash = node.config_hash().await;
    let savings: [fn(&str) -> Vec<u8>; _] = [
        |text| format!("\u{feff}{text}").into(),
        |text| text.replace('\n', " \t\r\n").into(),
        |text| text.replace('\n', "\r").into(),
        |text| format!("# Last drop's bots\n\n{}", text.trim_end()).into(),
        |text| text.replace('\n', " # seen twice, at least\n").into(),
        |text| text.lines().rev().map(|line| format!("\"{line}\",,\n")).collect::<String>().into(),
        |text| format!("# user or ip, one per line\n# user, ip\n{}", text.replace('\n', " # bot\n")).into(),
        |text| {
            let rows = text.lines().map(|line| format!("# old, or not\n1,{line},{line}\n"));
            format!("#,user,ip\n{}", rows.collect::<String>()).into()
        },
        utf16,
    ];
    for save in savings {
        node.write("ips.txt", save(ips));
        node.write("users.txt", save(users));
        node.reload().await.ok();
        assert_eq!(node.config_hash().await, hash, "{:?}", String::from_utf8_lossy(&save(users)));
        node.buyer("ann").ask_token().await.expect(403, "denied");
    }
    node.write("ips.txt", "192.0.2.7\n\n192.0.2.300\n");
    node.assert_check_names(&["ips.txt", "line 3", "192.0.2.300"]).await;
    node.write("ips.txt", ips);
    node.write("users.txt", "ann\nUser\nbob\n");
    node.assert_check_names(&["users.txt", "line 2", "heading"]).await;
}

#[tokio::test]
async fn secrets_come_from_files_and_the_environment_without_their_white_space() {
    let sources = json!({"auth": {"secret": {"file": "jwt.key"}}, "admin": {"token": {"env": "SHOP_ADMIN_TOKEN"}}});
    let mut node = Node::new(config(sources));
    node.write("jwt.key", format!("\u{feff}{JWT_SECRET}\r\n"));
    node.assert_check_names(&["admin.token", "SHOP_ADMIN_TOKEN"]).await;
    node.env.push(("SHOP_ADMIN_TOKEN".into(), format!("{ADMIN_TOKEN}\n")));
    node.restart().await;
    node.buyer("ann").ask_token().await.ok();
    node.admin_get("/status").await.ok();
}

#[tokio::test]
async fn key_with_no_value_is_refused_by_name() {
    let node = Node::new(json!({}));
    let sale = "sales:\n  - id: launch\n    products: [{id: phone, stock: 1}]\n";
    for (tail, key) in [
        (format!("{sale}    opens:\n"), "sales[0].opens"),
        (format!("{sale}    closes: null\n"), "sales[0].closes"),
        (format!("{sale}    one_per: # phone\n"), "sales[0].one_per"),
        (format!("{sale}    entry:\n      file:\n"), "sales[0].entry.file"),
        (sale.replace("stock: 1", "stock: 1, price: "), "sales[0].products[0].price"),
        (format!("x-usual: &usual\n  per_user:\n{sale}    <<: *usual\n"), "sales[0].per_user"),
        (format!("  audience:\n{sale}"), "auth.audience"),
        (format!("ledger:\n{sale}"), "ledger"),
        (format!("limits:\n  flood:\n{sale}"), "limits.flood"),
        (format!("deny:\n  users:\n    -\n{sale}"), "deny.users[0]"),
    ] {
        node.write("dropgate.yaml", head(&node) + &tail);
        node.assert_check_names(&[&format!("{key}: has no value")]).await;
    }
}

#[tokio::test]
async fn check_shows_prices_as_money_and_names_what_is_not_read() {
    let mut node = catalogue();
    node.write("products.csv", "id,stock,price,Colour,x-Cost\nphone,1,499900,red,3\ncase,1,49,blue,4\n");
    for (currency, prices) in
        [("huf", "HUF 0.49 to HUF 4999.00"), ("JPY", "JPY 49 to JPY 499900"), ("KWD", "KWD 0.049")]
    {
        node.patch(
            json!({"sales": [{"id": SALE, "products_file": "products.csv", "currency": currency, "admit": "1/s"}]}),
        );
        let shown = node.cli(&["check"]).await.ok().stdout;
        assert_names(&shown, &[prices, "`Colour` is not read", "admit: has no effect"]);
        assert!(!shown.contains("x-Cost"), "{shown}");
    }
    node.write("products.csv", "id,stock,Hinta\nphone,1,499\n");
    node.assert_check_names(&["Hinta", "`price`"]).await;
    node.write("products.csv", "id,stock,x-Cost\nphone,1,499\n");
    assert_names(&node.cli(&["check"]).await.ok().stdout, &["no prices"]);
}

#[tokio::test]
async fn sales_files_are_read_in_its_encoding() {
    let sale = json!({"id": SALE, "products_file": "products.csv", "entry": {"file": "users.txt"}, "encoding": "gbk"});
    let mut node = Node::new(config(json!({"sales": [sale]})));
    let table = "id,stock,name\nphone,1,限量版手机\n";
    node.write("products.csv", encoding_rs::GBK.encode(table).0);
    node.write("users.txt", encoding_rs::GBK.encode("张三\n").0);
    node.restart().await;
    assert_eq!(node.get("/drop/sales/launch/products/phone/details").await["name"], "限量版手机");
    node.buyer("张三").ask_token().await.expect(403, "entry_required");

    node.write("products.csv", table.replace('版', ""));
    node.assert_check_names(&["products.csv", "UTF-8", "encoding"]).await;
}
