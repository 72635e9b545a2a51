//! Who paid for which order, as digests of the checkout's `key` and `user`. The limits hold for these across ids.

use anyhow::Result;
use foldhash::HashMap;

use crate::domain::checkout::login_digest;
use crate::domain::order::Order;
use crate::ledger::db::{Db, Text};
use crate::ledger::sales::SaleRow;

const SELECT: &str = "SELECT digest, order_id FROM payers WHERE sale = ? AND digest IN";

pub async fn load(db: &mut Db, sale: &str, digests: &[String]) -> Result<HashMap<String, Vec<Order>>> {
    let rows = db.fetch_in(SELECT, &[Text(sale)], digests.iter().map(String::as_str).collect()).await?;
    let mut payers: HashMap<String, Vec<Order>> = HashMap::default();
    for (row, orders) in rows.iter().zip(Order::listed_in(db, &rows, 1).await?) {
        payers.entry(row.text(0)?.into()).or_default().extend(orders);
    }
    Ok(payers)
}

pub async fn store(db: &mut Db, payers: &[(String, Order)]) -> Result<()> {
    let rows: Vec<_> =
        payers.iter().map(|(digest, order)| [Text(&order.sale), Text(digest), Text(order.order.as_str())]).collect();
    db.insert("payers (sale, digest, order_id)", &rows, "").await
}

/// Removes the digests of the user's orders, and of those that they paid after ordering as a guest. A sale that has not
/// finished needs them for its limits, so there they are only marked for [`drop_erased`].
pub async fn erase(db: &mut Db, user: &str) -> Result<()> {
    let own = Order::from_rows(db.fetch(&Order::select("user_id = ?"), &[Text(user)]).await?)?;
    for sale in [SaleRow::all_active(db).await?, SaleRow::all_finished(db).await?].concat() {
        let as_guest = load(db, &sale.id, &[login_digest(&sale.id, user)]).await?;
        let orders = own.iter().filter(|order| order.sale == sale.id).chain(as_guest.values().flatten());
        let change = if sale.active { "UPDATE payers SET erased = 1" } else { "DELETE FROM payers" };
        let ids = orders.map(|order| order.order.as_str()).collect();
        db.execute_in(&format!("{change} WHERE sale = ? AND order_id IN"), &[Text(&sale.id)], ids).await?;
    }
    Ok(())
}

pub async fn drop_erased(db: &mut Db, sale: &str) -> Result<()> {
    db.execute("DELETE FROM payers WHERE sale = ? AND erased = 1", &[Text(sale)]).await.map(drop)
}

/// Removes about `most` of a sale's digests. Returns whether there were any.
pub async fn drop_some(db: &mut Db, sale: &str, most: i64) -> Result<bool> {
    let rows = db.fetch(&format!("SELECT digest FROM payers WHERE sale = ? LIMIT {most}"), &[Text(sale)]).await?;
    let digests = rows.iter().map(|row| row.text(0)).collect::<Result<_>>()?;
    Ok(db.execute_in("DELETE FROM payers WHERE sale = ? AND digest IN", &[Text(sale)], digests).await? > 0)
}
