//! Statements that carry many keys or rows.
//!
//! PostgreSQL gets each list as one array, since it sets up every parameter anew at each run. The others get
//! a parameter for each value, in powers of two, so that few statements need preparing.

use super::{Dialect, Int, Param, Text};

const MOST_IN_A_LIST: usize = 512;
const MOST_IN_AN_ARRAY: usize = 4096;

pub struct Statement<'a> {
    pub sql: String,
    values: Vec<Param<'a>>,
    /// The parameters of these arrays come after those of `values`.
    arrays: Vec<String>,
}

impl Statement<'_> {
    pub fn params(&self) -> Vec<Param<'_>> {
        self.values.iter().copied().chain(self.arrays.iter().map(|array| Text(array))).collect()
    }
}

/// Appends the keys to `sql`, which must end in `IN`.
pub fn with_keys<'a>(
    dialect: Dialect,
    sql: &str,
    params: &[Param<'a>],
    mut keys: Vec<Param<'a>>,
) -> Vec<Statement<'a>> {
    keys.sort_unstable();
    keys.dedup();
    if dialect == Dialect::Postgres {
        // With a subquery, PostgreSQL parses the array once and does not plan by its length.
        let kind = if matches!(keys.first(), Some(Int(_))) { "bigint" } else { "text" };
        let sql = format!("{}= ANY((SELECT ?::{kind}[])::{kind}[])", sql.trim_end_matches("IN"));
        let statement = |keys: &[Param<'a>]| Statement {
            sql: sql.clone(),
            values: params.into(),
            arrays: vec![array(keys.iter().copied())],
        };
        return keys.chunks(MOST_IN_AN_ARRAY).map(statement).collect();
    }
    let statement = |keys: &[Param<'a>]| {
        let padded = keys.len().next_power_of_two();
        let keys = keys.iter().cycle().take(padded).copied();
        let values = params.iter().copied().chain(keys).collect();
        Statement { sql: format!("{sql} {}", marks(padded)), values, arrays: Vec::new() }
    };
    keys.chunks(MOST_IN_A_LIST).map(statement).collect()
}

pub fn inserts<'a, const N: usize>(
    dialect: Dialect,
    into: &'a str,
    mut rows: &'a [[Param<'a>; N]],
    ending: &'a str,
) -> impl Iterator<Item = Statement<'a>> {
    std::iter::from_fn(move || {
        let (source, values, arrays);
        if dialect == Dialect::Postgres && rows.len() > 1 {
            let now = rows.split_off(..rows.len().min(MOST_IN_AN_ARRAY))?;
            let column = |value| if matches!(value, Int(_)) { "unnest(?::bigint[])" } else { "unnest(?::text[])" };
            source = format!("SELECT {}", now[0].map(column).join(", "));
            (values, arrays) = (Vec::new(), (0..N).map(|at| array(now.iter().map(|row| row[at]))).collect());
        } else {
            let now = rows.split_off(..MOST_IN_A_LIST.min(1 << rows.len().checked_ilog2()?))?;
            source = format!("VALUES {}", vec![marks(N); now.len()].join(","));
            (values, arrays) = (now.as_flattened().into(), Vec::new());
        }
        Some(Statement { sql: format!("INSERT INTO {into} {source} {ending}"), values, arrays })
    })
}

fn marks(count: usize) -> String {
    format!("({}?)", "?,".repeat(count - 1))
}

/// An array's literal. Text is always quoted, so that `NULL`, commas, braces and spaces stay text.
fn array<'a>(values: impl Iterator<Item = Param<'a>>) -> String {
    let mut literal = String::from("{");
    for (at, value) in values.enumerate() {
        literal.push_str(if at == 0 { "" } else { "," });
        match value {
            Int(number) => literal.push_str(itoa::Buffer::new().format(number)),
            Text(text) if memchr::memchr2(b'"', b'\\', text.as_bytes()).is_none() => literal.extend(["\"", text, "\""]),
            Text(text) => literal.extend(["\"", &text.replace('\\', r"\\").replace('"', r#"\""#), "\""]),
        }
    }
    literal + "}"
}
