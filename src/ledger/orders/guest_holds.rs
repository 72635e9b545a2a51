//! For each address in a sale, the orders of its guests that may still be unpaid. An address's digest differs from
//! sale to sale.
//!
//! A row is pruned when its address next orders, so paying or expiring an order need not touch it.

use anyhow::Result;
use foldhash::HashMap;

use super::join_ids;
use crate::domain::ids::OrderId;
use crate::domain::order::{Order, Status};
use crate::ledger::db::{Db, Text};

pub async fn load(db: &mut Db, addresses: Vec<&str>) -> Result<HashMap<String, Vec<OrderId>>> {
    let sql = "SELECT address, order_ids FROM guest_holds WHERE address IN";
    let rows = db.fetch_in(sql, &[], addresses).await?;
    let held =
        |orders: Vec<Order>| orders.iter().filter(|one| one.status == Status::Held).map(|one| one.order).collect();
    let orders = Order::listed_in(db, &rows, 1).await?;
    rows.iter().zip(orders).map(|(row, orders)| Ok((row.text(0)?.into(), held(orders)))).collect()
}

pub async fn store(db: &mut Db, sale: &str, holds: &HashMap<String, Vec<OrderId>>) -> Result<()> {
    let lists: Vec<_> = holds.iter().map(|(address, ids)| (address, join_ids(ids.iter().copied()))).collect();
    let rows: Vec<_> = lists.iter().map(|(address, ids)| [Text(sale), Text(address), Text(ids)]).collect();
    let ending = db.dialect.or_update("address", &["order_ids"]);
    db.insert("guest_holds (sale, address, order_ids)", &rows, &ending).await
}

pub async fn clear(db: &mut Db, sale: &str) -> Result<()> {
    db.execute("DELETE FROM guest_holds WHERE sale = ?", &[Text(sale)]).await.map(drop)
}
