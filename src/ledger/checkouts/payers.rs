//! Who paid for which order, by the checkout's `key` and `user`. The limits hold for these across ids.
//!
//! A payer is the sale's id, a space and a digest, so a sale's rows lie together.

use anyhow::Result;
use foldhash::HashMap;

use crate::domain::checkout::login_payer;
use crate::domain::ids::OrderId;
use crate::domain::order::Order;
use crate::ledger::db::{Db, Text};
use crate::ledger::sales::SaleRow;

/// Takes [`range_of`] a sale.
const IN_RANGE: &str = "payer > ? AND payer < ?";

fn range_of(sale: &str) -> [String; 2] {
    [" ", "!"].map(|end| format!("{sale}{end}"))
}

pub async fn load(db: &mut Db, payers: &[String]) -> Result<HashMap<String, Vec<Order>>> {
    let sql = "SELECT payer, order_id FROM payers WHERE payer IN";
    let rows = db.fetch_in(sql, &[], payers.iter().map(String::as_str).collect()).await?;
    let mut found: HashMap<String, Vec<Order>> = HashMap::default();
    for (row, orders) in rows.iter().zip(Order::listed_in(db, &rows, 1).await?) {
        found.entry(row.text(0)?.into()).or_default().extend(orders);
    }
    Ok(found)
}

pub async fn store(db: &mut Db, payers: &[(String, OrderId)]) -> Result<()> {
    let rows: Vec<_> = payers.iter().map(|(payer, order)| [Text(payer), Text(order.as_str())]).collect();
    db.insert("payers (payer, order_id)", &rows, "").await
}

/// Removes the payers of the user's orders, and of those that they paid after ordering as a guest. A sale that has not
/// finished needs them for its limits, so there they are only marked for [`drop_erased`].
pub async fn erase(db: &mut Db, user: &str) -> Result<()> {
    let sales = [SaleRow::all_active(db).await?, SaleRow::all_finished(db).await?].concat();
    let mut orders = Order::from_rows(db.fetch(&Order::select("user_id = ?"), &[Text(user)]).await?)?;
    let as_login: Vec<_> = sales.iter().map(|sale| login_payer(&sale.id, user)).collect();
    orders.extend(load(db, &as_login).await?.into_values().flatten());
    for sale in sales {
        let ids = orders.iter().filter(|order| order.sale == sale.id).map(|order| order.order.as_str()).collect();
        let change = if sale.active { "UPDATE payers SET erased = 1" } else { "DELETE FROM payers" };
        let [from, to] = &range_of(&sale.id);
        db.execute_in(&format!("{change} WHERE {IN_RANGE} AND order_id IN"), &[Text(from), Text(to)], ids).await?;
    }
    Ok(())
}

pub async fn drop_erased(db: &mut Db, sale: &str) -> Result<()> {
    let [from, to] = &range_of(sale);
    db.execute(&format!("DELETE FROM payers WHERE {IN_RANGE} AND erased = 1"), &[Text(from), Text(to)]).await.map(drop)
}

/// Removes about `most` of a sale's payers. Returns whether there were any.
pub async fn drop_some(db: &mut Db, sale: &str, most: i64) -> Result<bool> {
    let ([from, to], sql) = (&range_of(sale), format!("SELECT payer FROM payers WHERE {IN_RANGE} LIMIT {most}"));
    let rows = db.fetch(&sql, &[Text(from), Text(to)]).await?;
    let payers = rows.iter().map(|row| row.text(0)).collect::<Result<_>>()?;
    Ok(db.execute_in("DELETE FROM payers WHERE payer IN", &[], payers).await? > 0)
}
