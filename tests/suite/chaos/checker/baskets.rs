//! What must hold for the baskets that the shop sent.

use std::collections::BTreeMap;

use super::{Ask, Evidence, Exchange, PRODUCTS, text};
use crate::harness::Value;

struct Basket<'a> {
    key: &'a str,
    products: Vec<&'a str>,
    tries: Vec<&'a Exchange>,
    /// The ledger's orders that carry its reference.
    paid: Vec<&'a Value>,
}

impl Evidence {
    fn baskets(&self) -> BTreeMap<&str, Basket<'_>> {
        let mut baskets = BTreeMap::new();
        for exchange in &self.history.exchanges {
            let Ask::Checkout { reference, key, products } = &exchange.ask else { continue };
            let paid = self.ledger.values().filter(|order| order["reference"] == **reference).collect();
            let new = Basket { key, products: products.clone(), tries: Vec::new(), paid };
            baskets.entry(reference.as_str()).or_insert(new).tries.push(exchange);
        }
        baskets
    }

    pub(super) fn basket_summary(&self) -> String {
        let baskets = self.baskets();
        let with = |orders: usize| baskets.values().filter(|basket| basket.paid.len() == orders).count();
        format!("{} baskets ({} paid with two lines, {} refused)", baskets.len(), with(2), with(0))
    }

    /// Also, 200 means that it is paid, from then on, and a basket that was only ever refused is not.
    pub(super) fn baskets_are_paid_whole_or_not_at_all(&self) -> Vec<String> {
        let mut found = Vec::new();
        for (reference, Basket { mut products, tries, paid, .. }) in self.baskets() {
            let is_one_paid_unit = |order: &&Value| order["status"] == "paid" && order["quantity"] == 1;
            let mut got: Vec<_> = paid.iter().map(|order| text(order, "product")).collect();
            got.sort_unstable();
            products.sort_unstable();
            let is_whole = got == products && paid.iter().all(is_one_paid_unit);
            let mut from_the_first_yes = tries.iter().skip_while(|one| one.status != 200).peekable();
            let is_right = match from_the_first_yes.peek() {
                Some(_) => is_whole && from_the_first_yes.all(|one| one.status == 200 || one.is_unknown()),
                None => paid.is_empty() || (is_whole && tries.iter().any(|one| one.is_unknown())),
            };
            if !is_right {
                found.push(format!("{reference} paid for {got:?} after {tries:?}"));
            }
        }
        found
    }

    /// No basket is refunded, so the end shows the most that each person has had.
    pub(super) fn no_key_passes_a_limit(&self) -> Vec<String> {
        let (mut found, mut units) = (Vec::new(), BTreeMap::<(&str, &str), u64>::new());
        for basket in self.baskets().into_values() {
            for product in PRODUCTS.iter().filter(|one| basket.paid.iter().any(|order| order["product"] == one.id)) {
                let sale_wide = self.scenario.per_user().map(|most| ("the sale", most));
                for (of, most) in [(product.id, product.per_user)].into_iter().chain(sale_wide) {
                    let had = units.entry((basket.key, of)).or_default();
                    *had += 1;
                    found.extend((*had > most).then(|| format!("{} paid for {had} of {of}", basket.key)));
                }
            }
        }
        found
    }
}
