//! Pauses a sale, or one of its products.

use anyhow::Result;

use crate::domain::entries::offers::Stage;
use crate::domain::ids::ProductId;
use crate::domain::pause::Pause;
use crate::ledger::writer::Ledger;

/// The bound for one sale. The list is part of the sale's row, which every commit rewrites.
pub const MOST_PAUSED_PRODUCTS: usize = 1000;

impl Ledger {
    /// The later of two pause decisions wins, whichever arrives first. `None` if there is no such sale.
    pub async fn set_pause(&self, id: &str, pause: Pause) -> Result<Option<()>> {
        self.update_sale(id, |sale, _| sale.state.pause = sale.state.pause.max(pause)).await
    }

    /// False if too many are paused already. `None` if there is no such sale.
    pub async fn set_product_paused(&self, id: &str, product: &ProductId, on: bool) -> Result<Option<bool>> {
        self.update_sale(id, |sale, _| {
            let (paused, stage) = (&mut sale.state.paused_products, &mut sale.state.line.offers.stage);
            if on && paused.len() < MOST_PAUSED_PRODUCTS {
                paused.insert(product.clone());
            } else if !on
                && paused.remove(product)
                && sale.terms.makes_offers()
                && (*stage == Stage::Settled || sale.terms.waitlist)
            {
                // Units that came back during the pause go to those who wait.
                *stage = Stage::Offering;
            }
            paused.contains(product) == on
        })
        .await
    }
}
