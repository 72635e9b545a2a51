//! Brings the ledger's sales and totals in line with the configuration, and releases waves.
//! Nothing is ever reseeded: only differences are applied.

use std::hash::{Hash, Hasher};
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use anyhow::{Result, ensure};

use super::db::{Int, Text};
use super::sales::{OrderCounts, ProductRow, Products, SaleRow, SaleState};
use super::schema::meta;
use super::writer::{Ledger, Writer};
use crate::config::Sale;
use crate::domain::ids;
use crate::domain::layout::Layout;
use crate::domain::line::Line;
use crate::domain::pause::Pause;
use crate::domain::terms::released_units;

impl Ledger {
    /// All or nothing. A sale that has left the file closes, and keeps its orders.
    pub async fn sync(&self, sales: &[Arc<Sale>]) -> Result<()> {
        let mark = mark(sales)?;
        let mut writer = self.write().await?;
        for mut row in SaleRow::all_active(&mut writer.db).await? {
            if row.terms.closes > writer.now && sales.iter().all(|sale| sale.id != row.id) {
                row.terms.closes = writer.now;
                writer.save(row).await?;
            }
        }
        for sale in sales {
            sync_sale(&mut writer, sale).await?;
        }
        let ending = writer.db.dialect.or_update("name", &["value"]);
        writer.db.insert("meta (name, value)", &[[Text("sales"), Int(mark)]], &ending).await?;
        writer.commit().await?;
        self.has_synced.store(true, Relaxed);
        Ok(())
    }

    /// Whether the last sync, by any process, was of these very sales.
    pub async fn is_in_sync(&self, sales: &[Arc<Sale>]) -> Result<bool> {
        Ok(meta(&mut self.read().await?, "sales").await? == Some(mark(sales)?))
    }

    pub async fn release_wave(&self, id: &str) -> Result<()> {
        let mut writer = self.write().await?;
        if let Some(mut sale) = SaleRow::find(&mut writer.db, id).await? {
            sale.state.released_parts = sale.state.released_parts.max(sale.terms.released_parts(writer.now));
            let mut products = ProductRow::all(&mut writer.db, id).await?;
            products.retain_mut(|product| release(&mut writer, &mut sale, product, "wave"));
            ProductRow::store(&mut writer.db, id, products.iter().collect()).await?;
            writer.save(sale).await?;
        }
        writer.commit().await
    }
}

/// A digest of all that a sync takes from the file.
fn mark(sales: &[Arc<Sale>]) -> Result<i64> {
    let mut hasher = siphasher::sip::SipHasher13::new();
    for sale in sales {
        (&sale.id, serde_json::to_string(&sale.terms)?, sale.catalogue.shape).hash(&mut hasher);
        sale.catalogue.products().iter().for_each(|one| (one.stock, one.per_user, one.price).hash(&mut hasher));
    }
    Ok(hasher.finish() as i64)
}

async fn sync_sale(writer: &mut Writer<'_>, sale: &Sale) -> Result<()> {
    let stored = SaleRow::find(&mut writer.db, &sale.id).await?;
    let mut row = stored.clone().unwrap_or_else(|| new_row(sale, writer.seq));
    let rows = ProductRow::all(&mut writer.db, &sale.id).await?;
    let mut known: Products = rows.into_iter().map(|product| (product.id.clone(), product)).collect();

    let (layout, moved) = merge_layout(&row.terms.layout, sale, &known);
    let running = (row.terms.opens..row.terms.closes).contains(&writer.now) && !sale.id.is_practice();
    ensure!(
        !(moved && running),
        "sales.{}: `buckets`, and whether there is a `one_per` or a sale-wide `per_user`, cannot change while the sale is running",
        sale.id
    );
    row.state.epoch += u64::from(moved);
    if sale.terms.opens > writer.now && row.state.first_order_at.is_none() {
        row.state.line.reopen_if_empty(new_seed);
    }
    row.terms = sale.terms.clone();
    row.terms.layout = layout;
    row.state.released_parts = row.terms.released_parts(writer.now.min(row.terms.closes - 1));

    let mut changed = Vec::new();
    for product in sale.catalogue.products() {
        let before = known.remove(&product.id);
        let (released, held, paid) = before.as_ref().map_or((0, 0, 0), |row| (row.released, row.held, row.paid));
        let (id, stock, taken) = (product.id.clone(), i64::from(product.stock), held + paid);
        ensure!(
            stock >= taken || sale.id.is_practice(),
            "sales.{}.products.{id}.stock: {stock} is below the {taken} units already taken",
            sale.id
        );
        let (per_user, price) = (product.per_user.into(), product.price);
        let mut after = ProductRow { id, stock: stock.max(taken), released, held, paid, per_user, price };
        if !release(writer, &mut row, &mut after, "stock") && before.is_none() {
            // Redis learns of a product from the log, even of one with no stock.
            writer.append(&mut row, &after.id, "stock", 0, None);
        }
        if before.as_ref() != Some(&after) {
            changed.push(after);
        }
    }
    // A product that has left the file keeps its orders, and what it had on sale is withdrawn.
    for mut gone in known.into_values().filter(|product| !product.is_withdrawn()) {
        withdraw(writer, &mut row, &mut gone);
        changed.push(gone);
    }
    ProductRow::store(&mut writer.db, &sale.id, changed.iter().collect()).await?;
    if stored.as_ref() != Some(&row) {
        writer.save(row).await?;
    }
    Ok(())
}

pub(super) fn withdraw(writer: &mut Writer<'_>, sale: &mut SaleRow, product: &mut ProductRow) {
    (product.stock, product.per_user) = (product.held + product.paid, 0);
    release(writer, sale, product, "stock");
}

/// Sets what is on sale from the total and the waves. Returns whether that changed.
fn release(writer: &mut Writer<'_>, sale: &mut SaleRow, product: &mut ProductRow, reason: &'static str) -> bool {
    let released = released_units(product.stock, sale.state.released_parts).max(product.held + product.paid);
    let delta = released - std::mem::replace(&mut product.released, released);
    if delta != 0 {
        writer.append(sale, &product.id, reason, delta, None);
    }
    delta != 0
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
    let resplit = |id: &ids::ProductId| known.contains_key(id) && stored.buckets(id) != layout.buckets(id);
    let moved = stored.together != layout.together || stored.split.keys().chain(layout.split.keys()).any(resplit);
    (layout, moved)
}

fn new_seed() -> String {
    hex::encode(ids::random::<32>())
}

fn new_row(sale: &Sale, seq: i64) -> SaleRow {
    let state = SaleState {
        version: 0,
        epoch: 1,
        start_seq: seq,
        last_seq: seq,
        restocked_seq: seq,
        pause: Pause::default(),
        released_parts: 0,
        available: 0,
        orders: OrderCounts::default(),
        first_order_at: None,
        sold_out_at: None,
        line: Line::new(new_seed()),
    };
    SaleRow { id: sale.id.clone(), active: true, terms: sale.terms.clone(), state }
}
