//! Catalogues and lists as shops export them.

use super::assert_names;
use crate::harness::*;

const WOOCOMMERCE: &str = "\u{feff}ID,Type,SKU,Name,Published,\"Is featured?\",Description,\"Date sale price starts\",\
\"Date sale price ends\",\"In stock?\",Stock,\"Low stock amount\",\"Sale price\",\"Regular price\",\"Download limit\",Parent
10,variable,tee,Tee,1,0,\"Soft,\n\"\"heavy\"\" cotton\",,,1,,,,,,
11,variation,tee-s,\"Tee - S\",1,0,,,,1,100,,,20,,tee
12,variation,tee-m,\"Tee - M\",1,0,,\"2020-02-01 0:00:00\",\"2020-03-01 23:59:59\",1,5,,\"42,99\",50,,tee
13,\"simple, virtual\",007,Cap,-1,0,,,\"2019-12-31 23:59:59\",backorder,'-2,,5,9.5,,
14,simple,socks,Socks,1,0,,,,1,,,,4,,
";
const SHOPIFY: &str = "Handle,Title,Body (HTML),Type,Option1 Name,Option1 Value,Variant SKU,Variant Inventory Tracker,\
Variant Inventory Qty,Variant Price,Variant Compare At Price,Image Src,Cost per item
tee,Tee,<p>Soft</p>,bundle,Size,S,tee-s,shopify,100,20.00,,1.jpg,3.00
tee,,,,,M,tee-m,shopify,5,42.99,50.00,2.jpg,3.00
tee,,,,,,,,,,,3.jpg,
cap,Cap,,,Title,Default Title,'007,shopify,-2,9.50,,,
socks,Socks,,,Title,Default Title,socks,,0,4.00,,,
";
const MAGENTO: &str = "sku,store_view_code,attribute_set_code,product_type,name,price,special_price,\
special_price_from_date,special_price_to_date,msrp_price,qty,max_cart_qty
tee-s,,Top,simple,Tee-S,20.000000,,,,,100.0000,10000.0000
tee-s,de,Top,simple,Hemd-S,,,,,,,
tee-m,,Top,virtual,Tee-M,50.000000,42.990000,2/1/20,,,5.0000,10000.0000
tee,,Top,configurable,Tee,,,,,,0.0000,10000.0000
007,,Gear,simple,Cap,9.5,5,,12/31/19,,-2.0000,10000.0000
socks,,Gear,simple,Socks,4,,,,,,
";

fn shop(file: &str, patch: Value) -> Node {
    let sale =
        json!({"id": SALE, "products_file": "products.csv", "currency": "USD", "opens": "2020-03-01T00:30:00+08:00"});
    let node = Node::new(config(json!({"sales": [merged(sale, patch)]})));
    node.write("products.csv", file);
    node
}

#[tokio::test]
async fn shops_exports_load_by_sku_at_their_prices() {
    let new_headings = [("Handle", "URL handle"), ("Variant Inventory Qty", "Inventory quantity"), ("Variant ", "")];
    let new_shopify = new_headings.iter().fold(SHOPIFY.to_owned(), |text, (old, new)| text.replace(old, new));
    for (file, name) in [(WOOCOMMERCE, "Tee - M"), (SHOPIFY, "Tee / M"), (&new_shopify, "Tee / M"), (MAGENTO, "Tee-M")]
    {
        let mut node = shop(file, json!({}));
        assert_names(&node.cli(&["check"]).await.ok().stdout, &["not tracked", "`socks`"]);
        node.restart().await;
        let sale = node.get("/drop/sales/launch").await.ok();
        let products = sale["products"].as_array().unwrap();
        let read: Vec<_> = products.iter().map(|one| json!([one["id"], one["price"], one["left"]])).collect();
        assert_eq!(json!(read), json!([["tee-s", 2000, 100], ["tee-m", 4299, 5], ["007", 950, 0]]), "{file}");
        assert_eq!((&products[1]["name"], &products[2]["name"]), (&json!(name), &json!("Cap")));
    }
    let yen = shop("Type,SKU,Stock,Regular price\nsimple,tee,1,\"2,000.00\"\n", json!({"currency": "JPY"}));
    assert_names(&yen.cli(&["check"]).await.ok().stdout, &["JPY 2000"]);
    let german = shop("sku;product_type;price;qty\ntee;simple;20,500000;100,0000\n", json!({}));
    assert_names(&german.cli(&["check"]).await.ok().stdout, &["units 100,", "USD 20.50"]);
}

#[tokio::test]
async fn export_whose_prices_or_stock_are_in_doubt_is_refused() {
    let renamed = "ID,Type,SKU,In stock?,Stock,price\n11,simple,tee,1,100,20\n";
    let none = || json!({});
    for (file, patch, words) in [
        (renamed.into(), none(), &["WooCommerce", "whole units", "x-"][..]),
        (renamed.replace("In stock?", "Regular price"), none(), &["WooCommerce", "whole units"]),
        ("id,store_view_code,product_type,price,stock\ntee,,simple,20,1\n".into(), none(), &["Magento"]),
        ("id,Handle,Option1 Value,price,stock\ntee,tee,S,20,1\n".into(), none(), &["Shopify"]),
        ("id,stock,Date sale price starts,Unit price\ntee,1,,20\n".into(), none(), &["`Unit price`", "smallest unit"]),
        ("SKU,Stock,Price\ntee,1,20\n".into(), none(), &["`id`", "smallest unit"]),
        (WOOCOMMERCE.into(), json!({"currency": null}), &["`currency`"]),
        (WOOCOMMERCE.into(), json!({"opens": null}), &["line 5", "`opens`"]),
        (WOOCOMMERCE.replace(",100,", ",parent,"), none(), &["line 4", "shared"]),
        (WOOCOMMERCE.replace(",20,", ",1.200,"), none(), &["line 4", "1.200"]),
        (SHOPIFY.into(), json!({"currency": "JPY"}), &["line 3", "42.99"]),
        (SHOPIFY.replace("tee-m", ""), none(), &["line 3", "Variant SKU"]),
        (SHOPIFY.replace("Variant Inventory Qty", "Other"), none(), &["Variant Inventory Qty"]),
        (MAGENTO.replace("2/1/20", "2/4/20"), none(), &["line 4", "2/4/20"]),
        (format!("{MAGENTO}Total,,,,,83.5,,,,,105.0000,\n"), none(), &["`Total`", "a total of the others"]),
    ] {
        shop(&file, patch).assert_check_names(words).await;
    }
    let own = shop(&renamed.replace("In stock?", "x-In stock?"), none());
    assert_names(&own.cli(&["check"]).await.ok().stdout, &["USD 0.20"]);
}

#[tokio::test]
async fn heading_of_a_one_column_list_is_no_user() {
    let mut node = Node::new(config(json!({"deny": {"users_file": "users.txt", "ips_file": "ips.txt"}})));
    let users = "ann@shop.test\nbob@shop.test\ncat@shop.test\n";
    node.write("users.txt", users);
    node.write("ips.txt", "192.0.2.7\n");
    node.restart().await;
    let hash = node.config_hash().await;
    for heading in ["Email", "\"E-mail address\"", "customer_id", "User ID", "Username,,", "sep=;\nEmail\n\"\""] {
        node.write("users.txt", format!("{heading}\r\n{users}"));
        node.reload().await.ok();
        assert_eq!(node.config_hash().await, hash, "{heading}");
    }
    node.write("ips.txt", "IP address\n192.0.2.7\n");
    node.reload().await.ok();
    node.write("users.txt", "Email,Note\nann@shop.test,\nbob@shop.test,\ncat@shop.test,\n");
    node.assert_check_names(&["several cells", "`user`"]).await;
    for (heading, values) in [("Correo", users), ("Kundennummer", "17\n18\n19\n")] {
        node.write("users.txt", format!("{heading}\n{values}"));
        node.assert_check_names(&["line 1", heading, "`user`"]).await;
        node.write("users.txt", format!("user\n{heading}\n{values}"));
        node.reload().await.ok();
        node.buyer(heading).ask_token().await.expect(403, "denied");
    }
}

#[tokio::test]
async fn new_export_during_the_sale_does_not_take_the_sold_units_off_twice() {
    let mut node = shop(SHOPIFY, json!({}));
    node.restart().await;
    node.write("products.csv", SHOPIFY.replace(",100,", ",60,"));
    assert_names(&node.reload().await.text, &["tee-s", "100 -> 60", "--force"]);
    assert_eq!(node.get("/drop/sales/launch").await.ok()["products"][0]["left"], 100);
    node.cli(&["reload", "--force"]).await.ok();
}
