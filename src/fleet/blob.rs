//! Values of any length. They travel in pieces, so that none holds up Redis or runs into the timeout of a call.

use anyhow::{Result, ensure};

use crate::deduct::redis::link::Link;
use crate::deduct::redis::scripts::WRITE_BLOB;
use crate::domain::store_error::StoreError;

pub const KEPT_MS: u64 = 60_000;
const PIECE_BYTES: usize = 512 << 10;
/// A value starts with its length in decimal, by which a reader knows whether all of it is there.
const LENGTH_DIGITS: usize = 12;

impl Link {
    /// A key must always be given the same text. It expires after `KEPT_MS`.
    pub(super) async fn write_blob(&self, key: &str, text: &str) -> Result<()> {
        let (value, keys) = (format!("{:0LENGTH_DIGITS$}{text}", text.len()), [key.to_owned()]);
        for (number, piece) in value.as_bytes().chunks(PIECE_BYTES).enumerate() {
            let is_written: bool = self.run(&WRITE_BLOB, &keys, (number * PIECE_BYTES, piece, KEPT_MS)).await?;
            ensure!(is_written, StoreError::Outage("Redis lost a value while it was being written".into()));
        }
        Ok(())
    }

    /// `None` unless all of it is there.
    pub(super) async fn read_blob(&self, key: &str) -> Result<Option<String>> {
        let mut value = Vec::new();
        loop {
            let range = (value.len(), value.len() + PIECE_BYTES - 1);
            let piece: Vec<u8> = self.query(redis::cmd("GETRANGE").arg(key).arg(range)).await?;
            value.extend(&piece);
            if piece.len() < PIECE_BYTES {
                break;
            }
        }
        let Some((length, text)) = value.split_at_checked(LENGTH_DIGITS) else { return Ok(None) };
        let is_whole = crate::domain::ids::decimal(length) == Some(text.len());
        Ok(std::str::from_utf8(text).ok().filter(|_| is_whole).map(str::to_owned))
    }
}
