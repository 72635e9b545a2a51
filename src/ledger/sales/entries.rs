//! Entries, and the moving of a sale's line. Only the ledger gives out numbers, so none is ever reused.

use anyhow::Result;
use foldhash::HashMap;

use crate::domain::draw::MOST_ENTRIES;
use crate::domain::ids::{SaleId, UserId};
use crate::domain::line::Supply;
use crate::domain::terms::Mode;
use crate::ledger::db::{Db, Int, Text};
use crate::ledger::sales::SaleRow;
use crate::ledger::writer::Ledger;

#[derive(Clone)]
pub struct Entrant {
    pub sale: SaleId,
    pub user: UserId,
    /// False once entries have closed: an earlier entry is then only looked up.
    pub may_join: bool,
}

impl Ledger {
    /// Each entrant's number, old or new; `None` for one who has none and cannot get one.
    pub async fn enter(&self, entrants: &[Entrant]) -> Result<Vec<Option<u64>>> {
        let mut numbers = vec![None; entrants.len()];
        let mut writer = self.write_for_buyers().await?;
        for id in entrants.iter().map(|entrant| &entrant.sale).collect::<foldhash::HashSet<_>>() {
            let Some(mut sale) = SaleRow::find(&mut writer.db, id).await? else { continue };
            let own: Vec<_> = entrants.iter().zip(&mut numbers).filter(|(entrant, _)| entrant.sale == *id).collect();
            let users = own.iter().map(|(entrant, _)| entrant.user.as_str()).collect();
            // Given the sale, SQLite would scan all of its entries for each long list of users.
            let sql = "SELECT user_id, number, sale FROM entries WHERE user_id IN";
            let mut known = HashMap::default();
            for row in writer.db.fetch_in(sql, &[], users).await? {
                if row.text(2)? == id.as_str() {
                    known.insert(row.parsed(0, UserId::new)?, row.int(1)? as u64);
                }
            }
            let line = &mut sale.state.line;
            line.close_draw(&sale.terms, writer.now);
            let closed = sale.terms.mode == Mode::Lottery && line.drawn.is_some();
            let mut rows = Vec::new();
            for (entrant, number) in own {
                if entrant.may_join && !closed && line.entries < MOST_ENTRIES && !known.contains_key(&entrant.user) {
                    line.entries += 1;
                    known.insert(entrant.user.clone(), line.entries);
                    rows.push([Text(id), Int(line.entries as i64), Text(&entrant.user)]);
                }
                *number = known.get(&entrant.user).copied();
            }
            if !rows.is_empty() {
                writer.db.insert("entries (sale, number, user_id)", &rows, "").await?;
                writer.save(sale).await?;
            }
        }
        writer.commit().await?;
        Ok(numbers)
    }

    /// The users whose numbers follow `after`, in order.
    pub async fn entries_after(&self, sale: &str, after: u64, most: u64) -> Result<Vec<UserId>> {
        let sql = "SELECT user_id FROM entries WHERE sale = ? AND number > ? AND number <= ? ORDER BY number";
        let rows = self.read().await?.fetch(sql, &[Text(sale), Int(after as i64), Int((after + most) as i64)]).await?;
        rows.iter().map(|row| row.parsed(0, UserId::new)).collect()
    }

    pub async fn step_line(&self, id: &str) -> Result<()> {
        let mut writer = self.write().await?;
        if let Some(mut sale) = SaleRow::find(&mut writer.db, id).await? {
            let supply = Supply { units_used: units_used(&mut writer.db, &sale).await?, ..sale.supply() };
            sale.state.line.step(&sale.terms, supply, writer.now);
            writer.save(sale).await?;
        }
        writer.commit().await
    }

    /// The inner error says why the value is refused. Giving the same value again is fine.
    pub async fn mix_public_value(&self, id: &str, value: &str) -> Result<Option<Result<(), &'static str>>> {
        let mix = |sale: &mut SaleRow, now| {
            let line = &mut sale.state.line;
            line.close_draw(&sale.terms, now);
            match line.draw(&sale.terms) {
                _ if sale.terms.public_source.is_none() => return Err("the sale has no `draw.public_source`"),
                _ if line.drawn.is_none() => return Err("entries are still open for the draw"),
                Some(draw) if draw.public_value.as_deref() != Some(value) => return Err("the draw is already made"),
                _ => line.public_value = Some(value.into()),
            }
            Ok(())
        };
        self.update_sale(id, mix).await
    }
}

impl SaleRow {
    pub fn supply(&self) -> Supply {
        Supply { available: self.state.available, paused: self.state.pause.is_on(), units_used: 0 }
    }
}

async fn units_used(db: &mut Db, sale: &SaleRow) -> Result<u64> {
    let line = &sale.state.line;
    if sale.terms.mode != Mode::Lottery || sale.state.available <= 0 || line.frontier == line.entries {
        return Ok(0);
    }
    // A winner whose order ended may order again, which uses no more than their one turn.
    let each = sale.terms.units_per_turn;
    let by_place =
        "SELECT SUM(quantity) AS units FROM orders WHERE sale = ? AND place > 0 AND place > ? GROUP BY place";
    let sum = db.dialect.sum(&format!("CASE WHEN units > {each} THEN {each} ELSE units END"));
    let sql = format!("SELECT {sum} FROM ({by_place}) AS turns");
    Ok(db.fetch_int(&sql, &[Text(&sale.id), Int(line.lapsed as i64)]).await?.unwrap_or(0) as u64)
}
