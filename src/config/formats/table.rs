//! CSV as spreadsheets save it: any of three separators, title rows, empty rows, loose headings.

use anyhow::{Context, Result, bail, ensure};
use csv::StringRecord;

const SEPARATORS: [u8; 3] = [b',', b';', b'\t'];
const MOST_TITLE_ROWS: usize = 20;

pub struct Table<'a> {
    text: &'a str,
    reader: csv::Reader<&'a [u8]>,
    headings: Vec<String>,
    written_headings: StringRecord,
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
            let (headings, written_headings) = (reader.records().take(MOST_TITLE_ROWS).flatten())
                .map(|row| (row.iter().map(heading).collect::<Vec<_>>(), row))
                .find(|(headings, _)| required.iter().all(|name| headings.contains(&heading(name))))?;
            Some(Table { text, reader, headings, written_headings })
        });
        candidates.min_by_key(|table| std::cmp::Reverse(table.headings.len()))
    }

    pub fn has_several_columns(&self) -> bool {
        self.headings.iter().filter(|heading| !heading.is_empty()).count() > 1
    }

    pub fn has(&self, name: &str) -> bool {
        self.headings.contains(&heading(name))
    }

    pub fn columns<const N: usize>(&self, names: [&str; N]) -> Result<[Option<usize>; N]> {
        let mut columns = [None; N];
        for (column, name) in columns.iter_mut().zip(names) {
            *column = self.column(name)?;
        }
        Ok(columns)
    }

    pub fn column(&self, name: &str) -> Result<Option<usize>> {
        let wanted = heading(name);
        let mut found = self.headings.iter().enumerate().filter(|(_, heading)| **heading == wanted);
        let first = found.next().map(|(at, _)| at);
        ensure!(found.next().is_none(), "two columns are called `{name}`");
        Ok(first)
    }

    /// The headings, as written, that are none of `known`.
    pub fn other_headings(&self, known: &[&str]) -> Vec<String> {
        let is_other = |text: &&str| !text.is_empty() && !known.iter().any(|name| heading(name) == heading(text));
        self.written_headings.iter().map(str::trim).filter(is_other).map(str::to_owned).collect()
    }

    /// Visits each row that is not empty. An error gains the row's line number.
    pub fn each_row(mut self, mut visit: impl FnMut(Row<'_>) -> Result<()>) -> Result<()> {
        let mut record = StringRecord::new();
        while self.reader.read_record(&mut record)? {
            let start = record.position().map_or(0, |at| at.byte() as usize);
            // The CSV reader's own line count misses empty lines and the second half of a CRLF.
            let line = || {
                let from_row = &self.text[start..];
                lines(&self.text[..self.text.len() - from_row.trim_start_matches(['\r', '\n']).len()]).count() + 1
            };
            let written = &self.text[start..self.reader.position().byte() as usize];
            ensure!(
                !written.trim().contains(['\r', '\n']) || written.matches('"').count().is_multiple_of(2),
                "line {}: a quote is never closed, so the lines below would be read as one cell",
                line()
            );
            match record.iter().enumerate().filter(|(_, cell)| !cell.trim().is_empty()).last() {
                None => {}
                Some((last, _)) if last >= self.headings.len() => bail!(
                    "line {}: more cells than headings; put a value that holds the separator in quotes, \
                     with no space before them",
                    line()
                ),
                Some(_) => visit(Row(&record)).with_context(|| format!("line {}", line()))?,
            }
        }
        Ok(())
    }
}

/// `Per User`, `per-user` and `per_user` are one heading.
pub fn heading(text: &str) -> String {
    text.chars().filter(|c| c.is_alphanumeric()).flat_map(char::to_lowercase).collect()
}

#[derive(Clone, Copy)]
pub struct Row<'a>(&'a StringRecord);

impl<'a> Row<'a> {
    pub fn text(self, column: Option<usize>) -> Option<&'a str> {
        // The reader sees no quotes after a space, as in `1, "red"`.
        let tidy = |cell: &'a str| if cell.starts_with(' ') { unquoted(cell.trim()) } else { cell.trim() };
        self.0.get(column?).map(tidy).filter(|cell| !cell.is_empty())
    }

    /// `12.0` and `12.0000` are 12. `12.000` may be twelve or twelve thousand, so it is refused.
    pub fn count(self, column: Option<usize>, name: &str) -> Result<Option<u64>> {
        let parse = |cell: &str| {
            let digits = [".0", ".00", ".0000", ",0", ",00", ",0000"].iter().find_map(|zeros| cell.strip_suffix(zeros));
            let digits = digits.unwrap_or(cell);
            let number = digits.parse().ok().or_else(|| grouped(digits, cell[digits.len()..].chars().next()));
            number.with_context(|| format!("{name}: `{cell}` is not a whole number in plain digits"))
        };
        self.text(column).map(parse).transpose()
    }

    /// `49.00` is refused, as it hardly means 49 cents.
    pub fn price(self, column: Option<usize>) -> Result<Option<u64>> {
        let hint = "write digits only, in the currency's smallest unit: 4999 for 49.99";
        let parse = |cell: &str| {
            let number = cell.parse().ok().or_else(|| grouped(cell, None));
            number.with_context(|| format!("price: `{cell}` is not a price; {hint}"))
        };
        self.text(column).map(parse).transpose()
    }
}

/// A number in groups of three digits. One point or comma could also start decimals, unless decimals follow.
pub fn grouped(text: &str, decimal_mark: Option<char>) -> Option<u64> {
    let mark = text.chars().find(|c| [',', '.', ' ', '\u{a0}', '\u{202f}', '\'', '’'].contains(c))?;
    let groups: Vec<&str> = text.split(mark).collect();
    let is_plain = decimal_mark.map_or(groups.len() > 2 || !['.', ','].contains(&mark), |decimal| decimal != mark);
    let fits = (1..=3).contains(&groups[0].len()) && groups[1..].iter().all(|group| group.len() == 3);
    crate::domain::ids::decimal(groups.concat().as_bytes()).filter(|_| is_plain && fits)
}

fn unquoted(cell: &str) -> &str {
    cell.strip_prefix('"').and_then(|rest| rest.strip_suffix('"')).unwrap_or(cell)
}

/// Refuses a long id that a spreadsheet has turned into a number such as `4.00638E+12`.
pub fn unrounded(id: &str) -> Result<&str> {
    let rounded = matches!(id.as_bytes(), [.., b'E' | b'e', b'+', _, _]) && id.replace(',', ".").parse::<f64>().is_ok();
    ensure!(!rounded, "`{id}` is an id that a spreadsheet has rounded; format the column as text and export it again");
    Ok(id)
}

/// Lines that end in LF, CRLF or CR.
fn lines(text: &str) -> impl Iterator<Item = &str> + Clone {
    text.lines().flat_map(|line| line.strip_suffix('\r').unwrap_or(line).split('\r'))
}

/// Visits the values of a list that has one to a line, and may start with one of `headings`.
pub fn each_line(text: &str, headings: &[&str], mut visit: impl FnMut(&str) -> Result<()>) -> Result<()> {
    let is_separator = |c: char| SEPARATORS.map(char::from).contains(&c);
    let cells = lines(text).map(|line| {
        let comment =
            memchr::memchr_iter(b'#', line.as_bytes()).find(|at| *at == 0 || line[..*at].ends_with([' ', '\t']));
        line[..comment.unwrap_or(line.len())].trim_matches(|c: char| c.is_whitespace() || is_separator(c))
    });
    let (name, mut has_heading) = (headings[0], false);
    // Excel may name the separator in the first line.
    let cells = (1..).zip(cells).filter(|(line, cell)| !unquoted(cell).is_empty() && (*line, *cell) != (1, "sep="));
    for (at, (line, cell)) in cells.clone().enumerate() {
        let is_heading = !has_heading && at < MOST_TITLE_ROWS && headings.contains(&heading(cell).as_str());
        let is_in_doubt =
            if is_heading { at > 0 } else { at == 0 && stands_out(cells.clone().map(|(_, cell)| unquoted(cell))) };
        ensure!(
            !is_in_doubt,
            "line {line}: `{cell}` may be a heading or a value; start the file with the heading `{name}`"
        );
        if is_heading {
            has_heading = true;
            continue;
        }
        let value = unquoted(cell);
        let one_cell = if value == cell { !value.contains(is_separator) } else { !value.contains('"') };
        ensure!(one_cell, "line {line}: has several cells, so the file needs a `{name}` heading");
        visit(value).with_context(|| format!("line {line}"))?;
    }
    Ok(())
}

/// Whether the first value is a word, and three or more below it are all numbers or all e-mail addresses.
fn stands_out<'a>(mut values: impl Iterator<Item = &'a str> + Clone) -> bool {
    let is_word =
        values.next().is_some_and(|first| !first.contains(|c: char| c.is_ascii_digit() || "@,;\t".contains(c)));
    let shapes: [fn(&str) -> bool; 2] =
        [|value| value.contains('@'), |value| value.bytes().all(|byte| byte.is_ascii_digit())];
    is_word && values.clone().nth(2).is_some() && shapes.iter().any(|shape| values.clone().all(shape))
}
