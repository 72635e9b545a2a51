//! Brings a database to the current schema. A released migration never changes; add the next one.

use anyhow::{Context, Result, ensure};

use super::db::{Db, Dialect, Int, Text};
use crate::ids;

const MIGRATIONS: [&str; 1] = [include_str!("migrations/1.sql")];
const META: &str = "CREATE TABLE IF NOT EXISTS meta (name {name} NOT NULL PRIMARY KEY, value BIGINT NOT NULL)";

/// Returns the number that tells this ledger from any other.
pub async fn migrate(mut db: Db) -> Result<i64> {
    let dialect = db.dialect;
    db.begin(true).await?;
    db.script(dialect.pick("SELECT 1", "SELECT pg_advisory_xact_lock(7237970)", "SELECT GET_LOCK('dropgate', 15)"))
        .await?;
    db.script(&spell(META, dialect)).await?;
    let version = meta(&mut db, "version").await?.unwrap_or(0) as usize;
    let known = MIGRATIONS.len();
    ensure!(
        version <= known,
        "the ledger's schema is version {version}, and this release knows {known}; upgrade Dropgate"
    );

    for statement in MIGRATIONS[version..].iter().flat_map(|script| script.split_inclusive(';')) {
        let result = if statement.trim().is_empty() { Ok(()) } else { db.script(&spell(statement, dialect)).await };
        // MySQL commits each statement, so a migration that was cut short runs again over its own indexes.
        result
            .or_else(|error| if format!("{error:#}").contains("Duplicate key name") { Ok(()) } else { Err(error) })?;
    }
    if version < known {
        let id = i64::from_le_bytes(ids::random()) & i64::MAX;
        let first = [[Text("seq"), Int(0)], [Text("id"), Int(id)]];
        let rows = [&first[..if version == 0 { 2 } else { 0 }], &[[Text("version"), Int(known as i64)]]].concat();
        db.insert("meta (name, value)", &rows, &dialect.or_update("name", &["value"])).await?;
    }
    let id = meta(&mut db, "id").await?.context("the ledger's `meta` table has no id")?;
    db.script(dialect.pick("SELECT 1", "SELECT 1", "COMMIT; SELECT RELEASE_LOCK('dropgate')")).await?;
    db.commit().await?;
    Ok(id)
}

pub async fn meta(db: &mut Db, name: &str) -> Result<Option<i64>> {
    db.fetch_int("SELECT value FROM meta WHERE name = ?", &[Text(name)]).await
}

fn spell(sql: &str, dialect: Dialect) -> String {
    let partial = |condition| dialect.pick(condition, condition, "");
    let words = [
        ("{name}", dialect.pick("TEXT", "TEXT COLLATE \"C\"", "VARBINARY(255)")),
        ("{text}", dialect.pick("TEXT", "TEXT", "MEDIUMBLOB")),
        ("{row_number}", dialect.pick("INTEGER", "BIGINT", "BIGINT")),
        ("{clustered}", dialect.pick(" WITHOUT ROWID", "", "")),
        ("{where_held}", partial(" WHERE status = 'held'")),
        ("{where_placed}", partial(" WHERE place > 0")),
    ];
    words.iter().fold(sql.to_owned(), |sql, (word, spelling)| sql.replace(word, spelling))
}
