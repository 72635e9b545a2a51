//! Header compression (RFC 7541) with Chromium's choices. The recording checks it byte for byte.

use std::collections::VecDeque;
use std::sync::LazyLock;

const TABLE_BYTES: usize = 4096;
const ENTRY_OVERHEAD: usize = 32;
const FIRST_DYNAMIC: usize = 62;
/// The entries of the static table (appendix A) that Chromium's requests use.
const STATIC: [(usize, &str, &str); 12] = [
    (1, ":authority", ""),
    (2, ":method", "GET"),
    (3, ":method", "POST"),
    (4, ":path", "/"),
    (7, ":scheme", "https"),
    (16, "accept-encoding", "gzip, deflate"),
    (17, "accept-language", ""),
    (19, "accept", ""),
    (28, "content-length", ""),
    (32, "cookie", ""),
    (51, "referer", ""),
    (58, "user-agent", ""),
];
/// The characters with codes of each length (appendix B). The code is canonical, so their order gives the bits.
const BY_LENGTH: [(u32, &str); 11] = [
    (5, "012aceiost"),
    (6, " %-./3456789=A_bdfghlmnpru"),
    (7, ":BCDEFGHIJKLMNOPQRSTUVWYjkqvwxyz"),
    (8, "&*,;XZ"),
    (10, "!\"()?"),
    (11, "'+|"),
    (12, "#>"),
    (13, "\0$@[]~"),
    (14, "^}"),
    (15, "<`{"),
    (19, "\\"),
];

/// The bits and their number, for each ASCII character.
static CODES: LazyLock<[(u64, u32); 128]> = LazyLock::new(|| {
    let (mut codes, mut next, mut last_length) = ([(0, 0); 128], 0, 0);
    for (length, characters) in BY_LENGTH {
        next <<= length - std::mem::replace(&mut last_length, length);
        for character in characters.bytes() {
            codes[usize::from(character)] = (next, length);
            next += 1;
        }
    }
    codes
});

#[derive(Default)]
pub struct Encoder {
    /// The dynamic table, newest first.
    table: VecDeque<(&'static str, String)>,
    table_bytes: usize,
}

impl Encoder {
    /// The value must be printable ASCII.
    pub fn write(&mut self, out: &mut Vec<u8>, name: &'static str, value: &str) {
        let dynamic = self.table.iter().zip(FIRST_DYNAMIC..).map(|((name, value), index)| (index, *name, &**value));
        let fixed: &[(usize, &str, &str)] = &STATIC;
        let mut named = fixed.iter().copied().chain(dynamic).filter(|entry| entry.1 == name);
        let name_index = named.clone().next().map_or(0, |entry| entry.0);
        if let Some((index, ..)) = named.find(|entry| entry.2 == value) {
            return write_integer(out, 0x80, 7, index);
        }
        let indexed = name != ":path";
        let (flag, prefix_bits) = if indexed { (0x40, 6) } else { (0, 4) };
        write_integer(out, flag, prefix_bits, name_index);
        if name_index == 0 {
            write_string(out, name);
        }
        write_string(out, value);
        if indexed {
            self.table.push_front((name, value.into()));
            self.table_bytes += name.len() + value.len() + ENTRY_OVERHEAD;
            while self.table_bytes > TABLE_BYTES
                && let Some((name, value)) = self.table.pop_back()
            {
                self.table_bytes -= name.len() + value.len() + ENTRY_OVERHEAD;
            }
        }
    }
}

pub fn write_integer(out: &mut Vec<u8>, flag: u8, prefix_bits: u32, value: usize) {
    let mask = (1 << prefix_bits) - 1;
    out.push(flag | value.min(mask) as u8);
    if let Some(mut rest) = value.checked_sub(mask) {
        while rest >= 128 {
            out.push(rest as u8 | 128);
            rest >>= 7;
        }
        out.push(rest as u8);
    }
}

/// Huffman code is used where it is shorter.
fn write_string(out: &mut Vec<u8>, text: &str) {
    let codes = text.bytes().map(|character| CODES[usize::from(character)]);
    let length = codes.clone().map(|code| code.1).sum::<u32>().div_ceil(8) as usize;
    if length >= text.len() {
        write_integer(out, 0, 7, text.len());
        return out.extend_from_slice(text.as_bytes());
    }
    write_integer(out, 0x80, 7, length);
    let (mut bits, mut count) = (0_u64, 0);
    // Seven ones pad the last byte.
    for (code, width) in codes.chain([(0x7f, 7)]) {
        (bits, count) = (bits << width | code, count + width);
        while count >= 8 {
            count -= 8;
            out.push((bits >> count) as u8);
        }
    }
}
