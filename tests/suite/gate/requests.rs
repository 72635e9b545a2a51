//! What a buyer's request may carry besides its path and headers.

use reqwest::Method;

use crate::harness::*;

#[tokio::test]
async fn order_is_never_made_without_what_the_buyer_asked_for() {
    let sales = json!([{"id": SALE, "products": [{"id": PRODUCT, "stock": 10, "per_user": 5}]}]);
    let node = Node::start(config(json!({"sales": sales}))).await;
    let ann = node.buyer("ann");
    let token = ann.token().await;
    let post = |tail| ann.request(Method::POST, tail).header("X-Drop-Token", &token);
    for (request, name) in [
        (post("/buy?qty=2"), "qty"),
        (post("/buy?Quantity=2"), "quantity"),
        (post("/buy?quantity%5B%5D=2"), "quantity"),
        (post("/buy?quantity=2&size=42"), "size"),
        (post("/buy").json(&json!({"quantity": 2})), "body"),
        (post("/buy").form(&[("quantity", 2)]), "body"),
        (post("/token?quantity=2"), "quantity"),
        (ann.sale_request(Method::POST, "/entry?product=phone"), "product"),
    ] {
        let reason = send(request).await.expect(400, "bad_request").string("reason");
        assert!(reason.contains(name), "{reason}");
    }
    assert!(node.ledger_orders(SALE).await.is_empty());

    let appended = post("/buy?_=1800000000&quantity=2&utm_source=ad&Zx9=bot-filter").json(&json!({}));
    assert_eq!(send_until_known(appended).await.expect(202, "ordered")["quantity"], 2);
}
