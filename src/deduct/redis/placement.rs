//! Keeps a sale's layout in Redis valid when its configuration changes.

use anyhow::{Result, ensure};

use crate::config::Sale;
use crate::domain::ids::ProductId;
use crate::domain::layout::Layout;
use crate::domain::terms::Terms;
use crate::domain::time::Millis;
use crate::ledger::sales::{Products, SaleRow};

/// The configured terms, with a layout that also covers what is stored. If a product moves, Redis is rebuilt.
pub fn next_terms(row: &mut SaleRow, sale: &Sale, known: &Products, now: Millis) -> Result<Terms> {
    let (layout, moved) = merge_layout(&row.terms.layout, sale, known);
    let running = (row.terms.opens..row.terms.closes).contains(&now) && !sale.id.is_practice();
    ensure!(
        !(moved && running),
        "sales.{}: `buckets`, and whether there is a `one_per` or a sale-wide `per_user`, cannot change while the sale is running",
        sale.id
    );
    row.state.epoch += u64::from(moved);
    Ok(Terms { layout, ..sale.terms.clone() })
}

/// The configured layout, extended to products that only the ledger still knows, and whether any
/// known product would move.
fn merge_layout(stored: &Layout, sale: &Sale, known: &Products) -> (Layout, bool) {
    let wanted = &sale.terms.layout;
    let listed = sale.catalogue.products().iter().map(|product| (&product.id, product.buckets));
    let unlisted = known.keys().filter(|id| sale.catalogue.find(id).is_none());
    let unlisted = unlisted.map(|id| (id, if wanted.together { 1 } else { stored.buckets(id) }));
    let mut layout = Layout::new(&sale.id, wanted.together, listed.chain(unlisted));
    // Shelves that fall out of use must still be emptied and, in the end, removed.
    layout.used |= stored.used;
    let resplit = |id: &ProductId| known.contains_key(id) && stored.buckets(id) != layout.buckets(id);
    let moved = stored.together != layout.together || stored.split.keys().chain(layout.split.keys()).any(resplit);
    (layout, moved)
}
