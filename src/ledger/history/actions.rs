//! The calls that operators and the checkout have made.

use anyhow::Result;

use crate::domain::history::{Action, Author};
use crate::domain::time::Millis;
use crate::ledger::db::{Int, Param, Row, Text};
use crate::ledger::writer::Ledger;

const COLUMNS: &str = "id, at, who, process, operation, target, detail, status, routine";

impl Ledger {
    /// Stores the actions. One that is already stored is not stored twice.
    pub async fn store_actions(&self, actions: &[Action]) -> Result<()> {
        let rows: Vec<_> = actions.iter().map(to_row).collect();
        let mut writer = self.write().await?;
        let ending = writer.db.dialect.or_update("id", &["status"]);
        writer.db.insert(&format!("actions ({COLUMNS})"), &rows, &ending).await?;
        writer.commit().await
    }

    /// Newest first: all that were done to `target`, or without one, all that are not routine.
    pub async fn actions(&self, target: Option<&str>, before: Millis, limit: u32) -> Result<Vec<Action>> {
        let (column, value) = target.map_or(("routine", Int(0)), |target| ("target", Text(target)));
        let sql = format!("SELECT {COLUMNS} FROM actions WHERE {column} = ? AND at < ? ORDER BY at DESC LIMIT ?");
        self.read().await?.fetch_as(&sql, &[value, Int(before), Int(limit.into())], from_row).await
    }
}

fn to_row(action: &Action) -> [Param<'_>; 9] {
    let Action { id, at, author: Author { who, process }, call, target, detail, status, is_routine } = action;
    let (status, routine) = (Int((*status).into()), Int((*is_routine).into()));
    [Text(id), Int(*at), Text(who), Text(process), Text(call), Text(target), Text(detail), status, routine]
}

fn from_row(row: Row) -> Result<Action> {
    Ok(Action {
        id: row.text(0)?.into(),
        at: row.int(1)?,
        author: Author { who: row.text(2)?.into(), process: row.text(3)?.into() },
        call: row.text(4)?.into(),
        target: row.text(5)?.into(),
        detail: row.text(6)?.into(),
        status: row.int(7)? as u16,
        is_routine: row.int(8)? != 0,
    })
}
