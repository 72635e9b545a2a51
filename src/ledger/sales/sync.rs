//! Brings the ledger's sales and totals in line with the configuration, and releases waves.
//! Nothing is ever reseeded: only differences are applied.

use std::sync::Arc;

use anyhow::{Result, ensure};

use crate::config::Sale;
use crate::domain::entries::line::Line;
use crate::domain::ids;
use crate::domain::pause::Pause;
use crate::domain::stock::Stock;
use crate::domain::terms::Terms;
use crate::domain::time::Millis;
use crate::ledger::sales::{OrderCounts, Products, SaleRow, SaleState};
use crate::ledger::writer::{Ledger, Writer};

/// Gives the terms to store for a configured sale, from its stored row and products, or refuses the change.
pub type NextTerms = fn(&mut SaleRow, &Sale, &Products, Millis) -> Result<Terms>;

impl Ledger {
    pub async fn release_wave(&self, id: &str) -> Result<()> {
        let mut writer = self.write().await?;
        if let Some(mut sale) = SaleRow::find(&mut writer.db, id).await? {
            sale.state.released_parts = sale.state.released_parts.max(sale.terms.released_parts(writer.now));
            let mut products = Stock::all(&mut writer.db, id).await?;
            products.retain_mut(|product| release(&mut writer, &mut sale, product, "wave"));
            Stock::store(&mut writer.db, id, products.iter().collect()).await?;
            writer.save(sale).await?;
        }
        writer.commit().await
    }
}

/// A sale that is no longer listed closes, and keeps its orders.
pub(crate) async fn sync_sales(writer: &mut Writer<'_>, sales: &[Arc<Sale>], next_terms: NextTerms) -> Result<()> {
    for mut row in SaleRow::all_active(&mut writer.db).await? {
        if row.terms.closes > writer.now && sales.iter().all(|sale| sale.id != row.id) {
            row.terms.closes = writer.now;
            writer.save(row).await?;
        }
    }
    for sale in sales {
        sync_sale(writer, sale, next_terms).await?;
    }
    Ok(())
}

async fn sync_sale(writer: &mut Writer<'_>, sale: &Sale, next_terms: NextTerms) -> Result<()> {
    let stored = SaleRow::find(&mut writer.db, &sale.id).await?;
    let mut row = stored.clone().unwrap_or_else(|| new_row(sale, writer.seq));
    let rows = Stock::all(&mut writer.db, &sale.id).await?;
    let mut known: Products = rows.into_iter().map(|product| (product.id.clone(), product)).collect();

    let terms = next_terms(&mut row, sale, &known, writer.now)?;
    // Otherwise the operator could pick the round from those that are known already.
    let (line, moves_round) = (&row.state.line, (row.terms.opens, row.terms.beacon) != (terms.opens, true));
    ensure!(
        !(terms.beacon && moves_round && line.entries > 0 && line.drawn.is_none() && terms.opens <= writer.now),
        "sales.{}.opens: a draw with a beacon and entries cannot be moved into the past",
        sale.id
    );
    ensure!(
        !(terms.beacon && line.drawn.is_some_and(|drawn| drawn > 0) && line.beacon.is_none()),
        "sales.{}.draw.beacon: cannot be added after entries have closed",
        sale.id
    );
    if sale.terms.opens > writer.now && row.state.first_order_at.is_none() {
        row.state.line.reopen_if_empty(new_seed);
    }
    if row.state.first_order_at.is_some() && terms.opens != row.terms.opens {
        row.state.opened_at.get_or_insert(row.terms.opens);
    }
    row.terms = terms;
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
        let mut after = Stock { id, stock: stock.max(taken), released, held, paid, per_user, price };
        if !release(writer, &mut row, &mut after, "stock") && before.is_none() {
            // Readers of the log must learn of every product, even one with no stock.
            writer.append(&mut row, &after.id, "stock", 0, None);
        }
        if after.stock > before.as_ref().map_or(0, |before| before.stock) {
            // With more stock it has not sold out after all.
            row.state.sold_out_at = None;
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
    Stock::store(&mut writer.db, &sale.id, changed.iter().collect()).await?;
    if stored.as_ref() != Some(&row) {
        writer.save(row).await?;
    }
    Ok(())
}

pub(crate) fn withdraw(writer: &mut Writer<'_>, sale: &mut SaleRow, product: &mut Stock) {
    (product.stock, product.per_user) = (product.taken(), 0);
    // A removed product is unpaused: nobody could resume it, and a draw waits for every paused product.
    sale.state.paused_products.remove(&product.id);
    release(writer, sale, product, "stock");
}

/// Sets what is on sale from the total and the waves. Returns whether that changed.
fn release(writer: &mut Writer<'_>, sale: &mut SaleRow, product: &mut Stock, reason: &'static str) -> bool {
    let delta = product.release(sale.state.released_parts);
    if delta != 0 {
        writer.append(sale, &product.id, reason, delta, None);
    }
    delta != 0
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
        paused_products: Default::default(),
        released_parts: 0,
        available: 0,
        orders: OrderCounts::default(),
        first_order_at: None,
        opened_at: None,
        sold_out_at: None,
        line: Line::new(new_seed()),
        erasures: Default::default(),
    };
    SaleRow { id: sale.id.clone(), active: true, terms: sale.terms.clone(), state }
}
