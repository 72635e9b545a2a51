//! A waiting page, split at its placeholders.

use anyhow::{Result, ensure};

/// The page is copied for each request.
const MOST_BYTES: usize = 32 << 10;

#[derive(Clone, Copy)]
enum Placeholder {
    Place,
    Minutes,
}

const PLACEHOLDERS: [(&str, Placeholder); 2] =
    [("{{place}}", Placeholder::Place), ("{{minutes}}", Placeholder::Minutes)];

/// Each piece of text, and the placeholder after it.
pub struct Template(Vec<(Box<str>, Option<Placeholder>)>);

impl Template {
    pub fn new(mut text: &str) -> Result<Template> {
        ensure!(text.len() <= MOST_BYTES, "the page is larger than 32 KiB; link its images and styles instead");
        let mut pieces = Vec::new();
        let first = |text: &str| {
            let found = PLACEHOLDERS.iter().filter_map(|(name, which)| Some((text.find(name)?, name.len(), *which)));
            found.min_by_key(|(at, ..)| *at)
        };
        while let Some((at, length, placeholder)) = first(text) {
            pieces.push((text[..at].into(), Some(placeholder)));
            text = &text[at + length..];
        }
        pieces.push((text.into(), None));
        Ok(Template(pieces))
    }

    pub fn write(&self, place: u64, minutes: u64, out: &mut Vec<u8>) {
        for (text, placeholder) in &self.0 {
            out.extend_from_slice(text.as_bytes());
            let number = match placeholder {
                Some(Placeholder::Place) => place,
                Some(Placeholder::Minutes) => minutes,
                None => continue,
            };
            out.extend_from_slice(itoa::Buffer::new().format(number).as_bytes());
        }
    }
}
