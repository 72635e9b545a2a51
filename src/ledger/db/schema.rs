//! Brings a database to the current schema. A released migration never changes; add the next one.

use std::collections::BTreeMap;

use anyhow::{Context, Result, ensure};

use crate::domain::ids;
use crate::ledger::db::error::AlreadyExists;
use crate::ledger::db::{Db, Dialect, Int, Row, Text};

const MIGRATIONS: [&str; 8] = [
    include_str!("migrations/1.sql"),
    include_str!("migrations/2.sql"),
    include_str!("migrations/3.sql"),
    include_str!("migrations/4.sql"),
    include_str!("migrations/5.sql"),
    include_str!("migrations/6.sql"),
    include_str!("migrations/7.sql"),
    include_str!("migrations/8.sql"),
];
const META: &str = "CREATE TABLE IF NOT EXISTS meta (\n name {name} NOT NULL PRIMARY KEY,\n value BIGINT NOT NULL\n)";
/// Starts the name of a row of `meta`, which ends in the number of the last log entry that was restored.
pub const RESTORED_AT: &str = "restored_at:";

/// The ids that distinguish a ledger, and each of its events, from any other.
pub struct LedgerIdentity {
    pub id: i64,
    /// For each restore, the last log entry that it kept, and what stands for `id` in later events.
    restores: BTreeMap<i64, i64>,
}

impl LedgerIdentity {
    pub fn event_id(&self, seq: i64) -> String {
        let series = self.restores.range(..seq).next_back().map_or(self.id, |(_, series)| *series);
        format!("evt_{series:x}_{seq}")
    }
}

pub fn new_id() -> i64 {
    i64::from_le_bytes(ids::random()) & i64::MAX
}

/// Brings the tables to the current schema. If they are current, the user needs only the right to read and write rows.
pub async fn migrate(mut db: Db) -> Result<LedgerIdentity> {
    let dialect = db.dialect;
    db.begin(true).await?;
    db.script(dialect.pick("SELECT 1", "SELECT pg_advisory_xact_lock(7237970)", "SELECT GET_LOCK('dropgate', 60)"))
        .await?;
    let has_meta = columns_of(&mut db, "meta").await? == ["name", "value"];
    let version = if has_meta { meta(&mut db, "version").await?.unwrap_or(0) as usize } else { 0 };
    let known = MIGRATIONS.len();
    ensure!(
        version <= known,
        "the ledger's schema is version {version}, and this release knows {known}; upgrade Dropgate"
    );
    if version == 0 {
        refuse_foreign_tables(&mut db).await?;
    }
    if version < known {
        apply(&mut db, version).await.with_context(|| format!("cannot bring the ledger's tables to schema {known}"))?;
    }

    let id = meta(&mut db, "id").await?.context("the ledger's `meta` table has no id")?;
    let mut restores = BTreeMap::new();
    for row in db.fetch("SELECT name, value FROM meta", &[]).await? {
        if let Some(seq) = row.text(0)?.strip_prefix(RESTORED_AT) {
            restores.insert(seq.parse()?, row.int(1)?);
        }
    }
    db.script(dialect.pick("SELECT 1", "SELECT 1", "COMMIT; SELECT RELEASE_LOCK('dropgate')")).await?;
    db.commit().await?;
    Ok(LedgerIdentity { id, restores })
}

async fn apply(db: &mut Db, version: usize) -> Result<()> {
    let scripts = (version == 0).then_some(&META).into_iter().chain(&MIGRATIONS[version..]);
    let statements: Vec<_> = scripts.flat_map(|script| script.split_inclusive(';')).collect();
    for statement in statements {
        let result = if statement.trim().is_empty() { Ok(()) } else { db.script(&spell(statement, db.dialect)).await };
        // MySQL commits each statement, so a migration that was cut short runs again over its own columns and indexes.
        result.or_else(|error| if error.is::<AlreadyExists>() { Ok(()) } else { Err(error) })?;
    }
    let mut rows = if version == 0 { vec![[Text("seq"), Int(0)], [Text("id"), Int(new_id())]] } else { Vec::new() };
    rows.push([Text("version"), Int(MIGRATIONS.len() as i64)]);
    db.insert("meta (name, value)", &rows, &db.dialect.or_update("name", &["value"])).await
}

/// Runs before any table is created, since MySQL cannot roll back a `CREATE`.
async fn refuse_foreign_tables(db: &mut Db) -> Result<()> {
    let mut foreign = Vec::new();
    for (table, columns) in tables() {
        let found = columns_of(db, table).await?;
        // A later migration may have added columns.
        if !found.is_empty() && !found.iter().take(columns.len()).eq(&columns) {
            foreign.push(format!("`{table}`"));
        }
    }
    ensure!(
        foreign.is_empty(),
        "the database has tables that are not Dropgate's, under names that it needs: {}. Nothing was changed; \
         give `ledger` a database of its own",
        foreign.join(", ")
    );
    Ok(())
}

/// Finds a missing table or right at the start, and not at the first order. Changes no row.
pub async fn try_writes(db: &mut Db) -> Result<()> {
    for (table, columns) in tables() {
        let mut statements = vec![format!("INSERT INTO {table} SELECT * FROM {table} WHERE 1 = 0")];
        if !["stock_log", "parked", "revisions", "revision_parts"].contains(&table) {
            statements.push(format!("UPDATE {table} SET {0} = {0} WHERE 1 = 0", columns[0]));
        }
        if ["parked", "revision_parts", "waiting", "payers", "guest_holds"].contains(&table) {
            statements.push(format!("DELETE FROM {table} WHERE 1 = 0"));
        }
        db.script(&statements.join("; ")).await.with_context(|| format!("cannot write to the table `{table}`"))?;
    }
    Ok(())
}

/// Each table that the scripts create, with its columns: the lines that start in lower case.
fn tables() -> Vec<(&'static str, Vec<&'static str>)> {
    let table = |definition: &'static str| {
        let lines = definition.lines().take_while(|line| !line.starts_with(')'));
        let words = lines.filter_map(|line| line.split_whitespace().next());
        let mut names = words.filter(|word| word.starts_with(char::is_lowercase));
        Some((names.next()?, names.collect()))
    };
    let scripts = [META].into_iter().chain(MIGRATIONS);
    scripts.flat_map(|script| script.split("CREATE TABLE IF NOT EXISTS ").skip(1)).filter_map(table).collect()
}

/// Empty if there is no such table.
async fn columns_of(db: &mut Db, table: &str) -> Result<Vec<String>> {
    let sql = db.dialect.pick(
        "SELECT name FROM pragma_table_info(?) ORDER BY cid",
        "SELECT attname::text FROM pg_attribute WHERE attnum > 0 AND NOT attisdropped \
         AND attrelid = to_regclass(quote_ident(current_schema()) || '.' || ?) ORDER BY attnum",
        "SELECT column_name FROM information_schema.columns WHERE table_schema = DATABASE() AND table_name = ? \
         ORDER BY ordinal_position",
    );
    db.fetch_as(sql, &[Text(table)], |row: Row| Ok(row.text(0)?.to_owned())).await
}

pub async fn meta(db: &mut Db, name: &str) -> Result<Option<i64>> {
    db.fetch_int("SELECT value FROM meta WHERE name = ?", &[Text(name)]).await
}

fn spell(sql: &str, dialect: Dialect) -> String {
    let partial = |condition| dialect.pick(condition, condition, "");
    let words = [
        ("{name}", dialect.pick("TEXT", "TEXT COLLATE \"C\"", "VARBINARY(255)")),
        ("{text}", dialect.pick("TEXT", "TEXT", "MEDIUMBLOB")),
        ("{choices}", dialect.pick("TEXT", "TEXT", "VARBINARY(1024)")),
        ("{row_number}", dialect.pick("INTEGER", "BIGINT", "BIGINT")),
        ("{clustered}", dialect.pick(" WITHOUT ROWID", "", "")),
        ("{where_held}", partial(" WHERE status = 'held'")),
        ("{where_revised}", partial(" WHERE revision > 0")),
        ("{where_placed}", partial(" WHERE place > 0")),
    ];
    words.iter().fold(sql.to_owned(), |sql, (word, spelling)| sql.replace(word, spelling))
}
