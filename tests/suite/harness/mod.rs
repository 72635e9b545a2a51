//! What integration tests share: `use crate::harness::*`.
//!
//! ```ignore
//! async fn second_buyer_finds_it_sold_out(store: Store) {
//!     let node = Node::start(store.config(json!({"sales": [sale(1)]}))).await;
//!     node.buyer("ann").purchase().await.expect(202, "ordered");
//!     node.buyer("bob").purchase().await.expect(409, "sold_out");
//! }
//! on_both_stores!(second_buyer_finds_it_sold_out);
//! ```
//!
//! Futures that wait on a condition are not `Send`: run them side by side with `join!`, not `spawn`.

mod background;
mod buyer;
mod config;
mod http;
mod node;
mod origin;
pub mod publish;
mod relay;
pub mod servers;
mod wait;

pub use serde_json::{Value, json};

pub use self::{background::*, buyer::*, config::*, http::*, node::*, origin::*, relay::*, servers::*, wait::*};

/// Turns each `async fn name(store: Store)` into the tests `name::ledger` and `name::redis`.
macro_rules! on_both_stores {
    ($($name:ident),+ $(,)?) => {$(
        mod $name {
            #[tokio::test]
            async fn ledger() {
                super::$name($crate::harness::Store::ledger()).await;
            }

            #[tokio::test]
            async fn redis() {
                super::$name($crate::harness::Store::redis()).await;
            }
        }
    )+};
}
