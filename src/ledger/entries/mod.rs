//! Entries, and what becomes of them. Only the ledger gives out their numbers, so none is ever reused.

mod draw;
pub mod export;
mod offers;
mod waiting;

use anyhow::{Context, Result};
use foldhash::{HashMap, HashSet};

use super::db::{Db, Int, Row, Text};
use super::sales::SaleRow;
use super::writer::{Ledger, Writer};
use crate::domain::entries::draw::MOST_ENTRIES;
use crate::domain::entries::offers::Candidate;
use crate::domain::entries::{Choices, Entrant, Entry};
use crate::domain::ids::{SaleId, UserId};
use crate::domain::terms::Mode;
use crate::domain::time::Millis;

/// Units that look free to the ledger may belong to purchases that are still in Redis's queue. So units that were on
/// sale before someone joined a waiting list are offered only after this long without a purchase.
pub(crate) const QUIET_BEFORE_OFFERS: Millis = 2000;

/// The value of the column `passed` for an entry that was withdrawn.
const WITHDRAWN: i64 = 2;

const SELECT: &str = "SELECT number, user_id, quantity, choices, claims, passed, sale FROM entries";

fn read(row: &Row) -> Result<Candidate> {
    let choices = Choices::parse(row.int(2)? as u32, row.text(3)?).context("the ledger holds unreadable choices")?;
    let (number, passed) = (row.int(0)? as u64, row.int(5)?);
    let entry = Entry { number, choices, passed: passed != 0, is_withdrawn: passed == WITHDRAWN };
    Ok(Candidate { entry, user: row.parsed(1, UserId::new)?, claims: row.text(4)?.into() })
}

async fn of_users(db: &mut Db, sale: &str, users: Vec<&str>) -> Result<HashMap<UserId, Candidate>> {
    // The query leaves out the sale. With it, SQLite would scan all the sale's entries for each long list of users.
    let mut found = HashMap::default();
    for row in db.fetch_in(&format!("{SELECT} WHERE user_id IN"), &[], users).await? {
        if row.text(6)? == sale {
            let candidate = read(&row)?;
            found.insert(candidate.user.clone(), candidate);
        }
    }
    Ok(found)
}

impl Ledger {
    /// Each entrant's entry, old or new; `None` for one who has none and cannot get one.
    pub async fn enter(&self, entrants: &[Entrant]) -> Result<Vec<Option<Entry>>> {
        let mut entries = vec![None; entrants.len()];
        let mut writer = self.write_for_buyers().await?;
        for id in entrants.iter().map(|entrant| &entrant.sale).collect::<HashSet<_>>() {
            let Some(sale) = SaleRow::find(&mut writer.db, id).await? else { continue };
            let own = entrants.iter().zip(&mut entries).filter(|(entrant, _)| entrant.sale == *id).collect();
            writer.enter(sale, own).await?;
        }
        writer.commit().await?;
        Ok(entries)
    }

    pub async fn find_entries(&self, entrants: &[(SaleId, UserId)]) -> Result<Vec<Option<Entry>>> {
        let (mut db, mut found) = (self.read().await?, HashMap::default());
        for id in entrants.iter().map(|(sale, _)| sale).collect::<HashSet<_>>() {
            let users = entrants.iter().filter(|(sale, _)| sale == id).map(|(_, user)| user.as_str()).collect();
            found.insert(id, of_users(&mut db, id, users).await?);
        }
        Ok(entrants.iter().map(|(sale, user)| Some(found.get(sale)?.get(user)?.entry.clone())).collect())
    }

    /// The entries whose numbers follow `after`, in order.
    pub async fn entries_after(&self, sale: &str, after: u64, most: u64) -> Result<Vec<Candidate>> {
        let sql = format!("{SELECT} WHERE sale = ? AND number > ? AND number <= ? ORDER BY number");
        let params = [Text(sale), Int(after as i64), Int((after + most) as i64)];
        self.read().await?.fetch_as(&sql, &params, |row| read(&row)).await
    }

    /// The entries with these numbers, in ascending order.
    pub async fn entries_numbered(&self, sale: &str, numbers: &[u64]) -> Result<Vec<Entry>> {
        let numbers = numbers.iter().map(|number| Int(*number as i64)).collect();
        let sql = format!("{SELECT} WHERE sale = ? AND number IN");
        let rows = self.read().await?.fetch_by(&sql, &[Text(sale)], numbers).await?;
        let mut entries = rows.iter().map(|row| Ok(read(row)?.entry)).collect::<Result<Vec<_>>>()?;
        entries.sort_unstable_by_key(|entry| entry.number);
        Ok(entries)
    }

    /// The entries whose last change has a revision after `after` and up to `to`.
    pub async fn entries_revised(&self, sale: &str, after: u64, to: u64) -> Result<Vec<Candidate>> {
        let sql = format!("{SELECT} WHERE sale = ? AND revision > 0 AND revision > ? AND revision <= ?");
        self.read().await?.fetch_as(&sql, &[Text(sale), Int(after as i64), Int(to as i64)], |row| read(&row)).await
    }

    pub async fn step_line(&self, id: &str) -> Result<()> {
        let step = |sale: &mut SaleRow, now| {
            let is_selling = sale.is_selling() && !self.is_cut_off(now);
            sale.state.line.step(&sale.terms, is_selling, now);
        };
        self.update_sale(id, step).await.map(drop)
    }
}

impl Writer<'_> {
    async fn enter(&mut self, mut sale: SaleRow, entrants: Vec<(&Entrant, &mut Option<Entry>)>) -> Result<()> {
        let users = entrants.iter().map(|(entrant, _)| entrant.user.as_str()).collect();
        let mut known = of_users(&mut self.db, &sale.id, users).await?;
        let line = &mut sale.state.line;
        line.close_draw(&sale.terms, self.now);
        let (is_open, entries_before) = (sale.terms.mode != Mode::Lottery || line.drawn.is_none(), line.entries);
        let mut touched = HashSet::default();
        for (entrant @ Entrant { user, choices, claims, withdraws, .. }, answer) in entrants {
            if let Some(Candidate { entry, .. }) = known.get_mut(user) {
                if is_open && !entrant.is_met_by(entry) {
                    if entry.is_withdrawn != *withdraws {
                        (entry.passed, entry.is_withdrawn) = (*withdraws, *withdraws);
                    }
                    choices.iter().for_each(|choices| entry.choices = choices.clone());
                    touched.insert(user);
                }
            } else if is_open && !withdraws && line.entries < MOST_ENTRIES {
                line.entries += 1;
                let (number, choices) = (line.entries, choices.clone().unwrap_or_default());
                let entry = Entry { number, choices, ..Entry::default() };
                known.insert(user.clone(), Candidate { entry, user: user.clone(), claims: claims.clone() });
                touched.insert(user);
            }
            *answer = known.get(user).map(|candidate| candidate.entry.clone());
        }
        if touched.is_empty() {
            return Ok(());
        }

        let mut touched: Vec<&Candidate> = touched.into_iter().filter_map(|user| known.get(user)).collect();
        touched.sort_by_key(|candidate| candidate.entry.number);
        let (changed, new) = touched.split_at(touched.partition_point(|one| one.entry.number <= entries_before));
        if sale.terms.makes_offers() {
            store(&mut self.db, &sale.id, new, None, self.now).await?;
        } else {
            let rows: Vec<_> = new
                .iter()
                .map(|one| [Text(&sale.id), Int(one.entry.number as i64), Text(&one.user), Int(self.now)])
                .collect();
            self.db.insert("entries (sale, number, user_id, entered_at)", &rows, "").await?;
        }
        store(&mut self.db, &sale.id, changed, Some(&mut line.offers.revision), self.now).await?;
        if sale.terms.waitlist {
            waiting::join(&mut self.db, &sale.id, &touched).await?;
            if sale.state.available > 0 {
                line.offers.due_at.get_or_insert(self.now + QUIET_BEFORE_OFFERS);
            }
        }
        self.save(sale).await
    }
}

/// Stores new entries. With the sale's `revision`, it stores changes, and gives each the next revision.
async fn store(
    db: &mut Db,
    sale: &str,
    entries: &[&Candidate],
    mut revision: Option<&mut u64>,
    now: Millis,
) -> Result<()> {
    let ending =
        revision.as_ref().map(|_| db.dialect.or_update("sale, number", &["quantity", "choices", "passed", "revision"]));
    let choices: Vec<_> = entries.iter().map(|one| one.entry.choices.products_text()).collect();
    let mut rows = Vec::with_capacity(entries.len());
    for (Candidate { entry, user, claims }, choices) in entries.iter().zip(&choices) {
        revision.iter_mut().for_each(|revision| **revision += 1);
        rows.push([
            Text(sale),
            Int(entry.number as i64),
            Text(user),
            Int(entry.choices.quantity.into()),
            Text(choices),
            Text(claims),
            Int(if entry.is_withdrawn { WITHDRAWN } else { entry.passed.into() }),
            Int(revision.as_deref().map_or(0, |revision| *revision as i64)),
            Int(now),
        ]);
    }
    let into = "entries (sale, number, user_id, quantity, choices, claims, passed, revision, entered_at)";
    db.insert(into, &rows, &ending.unwrap_or_default()).await
}
