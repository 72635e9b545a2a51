//! Reading orders back: for a buyer, an export and a gateway's view.

use anyhow::Result;

use crate::domain::ids::{OrderId, ProductId, SaleId, UserId};
use crate::domain::order::{Brief, Order};
use crate::domain::stock::Stock;
use crate::ledger::db::{Db, Row, Text};
use crate::ledger::sales::SaleRow;
use crate::ledger::writer::Ledger;

const PAGE: usize = 2048;

/// One user and one product of one sale.
#[derive(Clone)]
pub struct Buyer {
    pub sale: SaleId,
    pub product: ProductId,
    pub user: UserId,
}

/// A sale at one moment.
pub struct StockSnapshot {
    pub sale: SaleRow,
    pub products: Vec<Stock>,
    pub buyers: Vec<(ProductId, UserId)>,
}

impl Order {
    pub(crate) async fn of_users(db: &mut Db, sale: &str, users: Vec<&str>) -> Result<Vec<Order>> {
        let sql = format!(
            "SELECT {} FROM orders {} WHERE sale = ? AND user_id IN",
            Order::COLUMNS,
            db.dialect.pick("", "", "FORCE INDEX (orders_by_user)")
        );
        let mut orders = Order::from_rows(db.fetch_in(&sql, &[Text(sale)], users).await?)?;
        orders.sort_by_key(|order| (order.created_at.0, order.order));
        Ok(orders)
    }
}

impl Ledger {
    pub async fn orders_of(&self, buyers: &[Buyer]) -> Result<Vec<Vec<Brief>>> {
        let mut db = self.read().await?;
        let mut found: foldhash::HashMap<_, Vec<Brief>> = Default::default();
        for sale in buyers.iter().map(|buyer| &buyer.sale).collect::<foldhash::HashSet<_>>() {
            let users = buyers.iter().filter(|buyer| buyer.sale == *sale).map(|buyer| buyer.user.as_str()).collect();
            for order in Order::of_users(&mut db, sale, users).await? {
                let brief = order.brief();
                found.entry((order.sale, order.product, order.user)).or_default().push(brief);
            }
        }
        let own = |Buyer { sale, product, user }| found.get(&(sale, product, user)).cloned().unwrap_or_default();
        Ok(buyers.iter().cloned().map(own).collect())
    }

    pub async fn order(&self, id: OrderId) -> Result<Option<Order>> {
        Ok(Order::from_rows(self.read().await?.fetch(&Order::select("id = ?"), &[Text(id.as_str())]).await?)?.pop())
    }

    /// The next page of a sale's orders, by id. Empty at the end.
    pub async fn orders_after(&self, sale: &str, after: Option<OrderId>) -> Result<Vec<Order>> {
        let sql = Order::select(&format!("id > ? AND sale = ? ORDER BY id LIMIT {PAGE}"));
        let after = after.as_ref().map_or("", OrderId::as_str);
        Order::from_rows(self.read().await?.fetch(&sql, &[Text(after), Text(sale)]).await?)
    }

    pub async fn stock_snapshot(&self, id: &str) -> Result<Option<StockSnapshot>> {
        let mut db = self.snapshot().await?;
        let sale = SaleRow::find(&mut db, id).await?;
        let products = Stock::all(&mut db, id).await?;
        let buyer = |row: Row| Ok((row.parsed(0, ProductId::new)?, row.parsed(1, UserId::new)?));
        let buyers = db.fetch_as("SELECT product, user_id FROM orders WHERE sale = ?", &[Text(id)], buyer).await?;
        db.commit().await?;
        Ok(sale.map(|sale| StockSnapshot { sale, products, buyers }))
    }
}
