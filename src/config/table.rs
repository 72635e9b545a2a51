//! CSV as spreadsheets save it: any of three separators, title rows, empty rows, loose headings.

use anyhow::{Context, Result, bail, ensure};
use csv::StringRecord;

const SEPARATORS: [u8; 3] = [b',', b';', b'\t'];
const MOST_TITLE_ROWS: usize = 20;

pub struct Table<'a> {
    reader: csv::Reader<&'a [u8]>,
    headings: Vec<String>,
}

impl<'a> Table<'a> {
    /// Starts below the first row that has every `required` heading.
    pub fn find(text: &'a str, required: &[&str]) -> Option<Table<'a>> {
        let candidates = SEPARATORS.into_iter().filter_map(|separator| {
            let mut reader = csv::ReaderBuilder::new()
                .delimiter(separator)
                .has_headers(false)
                .flexible(true)
                .from_reader(text.as_bytes());
            let headings = (reader.records().take(MOST_TITLE_ROWS).flatten())
                .map(|row| row.iter().map(heading).collect::<Vec<_>>())
                .find(|headings| required.iter().all(|name| headings.iter().any(|heading| heading == name)))?;
            Some(Table { reader, headings })
        });
        candidates.min_by_key(|table| std::cmp::Reverse(table.headings.len()))
    }

    pub fn column(&self, name: &str) -> Result<Option<usize>> {
        let wanted = heading(name);
        let mut found = self.headings.iter().enumerate().filter(|(_, heading)| **heading == wanted);
        let first = found.next().map(|(at, _)| at);
        ensure!(found.next().is_none(), "two columns are called `{name}`");
        Ok(first)
    }

    /// Visits each row that is not empty. An error gains the row's line number.
    pub fn each_row(mut self, mut visit: impl FnMut(Row<'_>) -> Result<()>) -> Result<()> {
        let mut record = StringRecord::new();
        while self.reader.read_record(&mut record)? {
            let line = record.position().map_or(0, csv::Position::line);
            match record.iter().enumerate().filter(|(_, cell)| !cell.trim().is_empty()).last() {
                None => {}
                Some((last, _)) if last >= self.headings.len() => {
                    bail!("line {line}: more cells than headings; put a value that holds the separator in quotes")
                }
                Some(_) => visit(Row(&record)).with_context(|| format!("line {line}"))?,
            }
        }
        Ok(())
    }
}

/// `Per User`, `per-user` and `per_user` are one heading.
fn heading(text: &str) -> String {
    text.chars().filter(|c| c.is_alphanumeric()).flat_map(char::to_lowercase).collect()
}

#[derive(Clone, Copy)]
pub struct Row<'a>(&'a StringRecord);

impl<'a> Row<'a> {
    pub fn text(self, column: Option<usize>) -> Option<&'a str> {
        self.0.get(column?).map(str::trim).filter(|cell| !cell.is_empty())
    }

    pub fn whole_number(self, column: Option<usize>, name: &str) -> Result<Option<u64>> {
        let hint = "write digits only, with no separators; a price is in the currency's smallest unit";
        let parse =
            |cell: &str| cell.parse().ok().with_context(|| format!("{name}: `{cell}` is not a whole number; {hint}"));
        self.text(column).map(parse).transpose()
    }
}

/// The lines of a list, with their numbers, without empty ones and comments.
pub fn list_lines(text: &str) -> impl Iterator<Item = (usize, &str)> {
    (1..).zip(text.lines().map(str::trim)).filter(|(_, line)| !line.is_empty() && !line.starts_with('#'))
}
