//! Just enough of an HTTP/2 client (RFC 9113, RFC 7541) to replay requests one stream at a time.
//!
//! A full client costs more than the servers it would measure. As in a browser, headers that repeat go into the
//! dynamic table once; a user's own headers are literals. Of a reply's headers, only `:status` is decoded.

use std::collections::VecDeque;

use anyhow::{Context, Result, bail};

use super::script::{BROWSER, HOST, Request};
use crate::browser::hpack::write_integer;

const DATA: u8 = 0;
const HEADERS: u8 = 1;
const RST_STREAM: u8 = 3;
const SETTINGS: u8 = 4;
const PING: u8 = 6;
const GOAWAY: u8 = 7;
const WINDOW_UPDATE: u8 = 8;
const END_STREAM: u8 = 1;
const ACK: u8 = 1;
const END_HEADERS: u8 = 4;
const PRIORITY: u8 = 0x20;
const FRAME_HEAD: usize = 9;

const FIRST_DYNAMIC: usize = 62;
/// Entries 8 to 14 of the static table.
const STATIC_STATUSES: [u16; 7] = [200, 204, 206, 304, 400, 404, 500];
/// A table of 64 KiB, as Chromium allows, holds no more entries than this.
const TABLE_ENTRIES: usize = 2048;

fn write_frame(out: &mut Vec<u8>, kind: u8, flags: u8, stream: u32, parts: &[&[u8]]) {
    let length = parts.iter().map(|part| part.len() as u32).sum::<u32>();
    out.extend_from_slice(&length.to_be_bytes()[1..]);
    out.extend_from_slice(&[kind, flags]);
    out.extend_from_slice(&stream.to_be_bytes());
    parts.iter().for_each(|part| out.extend_from_slice(part));
}

fn write_string(out: &mut Vec<u8>, text: &str) {
    write_integer(out, 0, 7, text.len());
    out.extend_from_slice(text.as_bytes());
}

/// The part of a header block that differs between requests: two bytes that give the length of its
/// pseudo-headers, those, and then the other headers.
pub fn write_own_headers(out: &mut Vec<u8>, request: &Request) {
    // Static entries: 2 and 3 are the methods, 7 is https, 4 names :path.
    let mut pseudo = vec![0x80 | if request.method == "POST" { 3 } else { 2 }, 0x80 | 7, 4];
    write_string(&mut pseudo, &request.path);
    out.extend_from_slice(&(pseudo.len() as u16).to_be_bytes());
    out.extend_from_slice(&pseudo);
    for (name, value) in &request.headers {
        out.push(0);
        write_string(out, name);
        write_string(out, value);
    }
}

#[derive(Default)]
pub struct Session {
    requests: u32,
    /// The server has sent GOAWAY.
    pub closing: bool,
    /// The header block's part that every request shares. It starts with `:authority`.
    shared: Vec<u8>,
    /// The server's dynamic table, newest first: the value of each entry that is a status.
    table: VecDeque<Option<u16>>,
    status: u16,
    body: Vec<u8>,
}

impl Session {
    pub fn open(out: &mut Vec<u8>) -> Self {
        out.extend_from_slice(b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n");
        // Windows so wide that a round never has to widen them. Setting 4 is the streams' window.
        let window = (1_u32 << 30).to_be_bytes();
        write_frame(out, SETTINGS, 0, 0, &[&[0, 4], &window]);
        write_frame(out, WINDOW_UPDATE, 0, 0, &[&window]);
        let mut shared = vec![0x40 | 1];
        write_string(&mut shared, HOST);
        for (name, value) in BROWSER {
            shared.push(0x40);
            write_string(&mut shared, name);
            write_string(&mut shared, value);
        }
        Self { shared, ..Self::default() }
    }

    fn next_stream(&mut self) -> u32 {
        self.requests += 1;
        2 * self.requests - 1
    }

    /// Writes a whole header block with a priority, as Chromium does when no other stream is open.
    pub fn write_weighted(&mut self, out: &mut Vec<u8>, weight: u8, block: &[u8]) {
        let flags = END_STREAM | END_HEADERS | PRIORITY;
        write_frame(out, HEADERS, flags, self.next_stream(), &[&[0x80, 0, 0, 0, weight], block]);
    }

    /// `own` comes from `write_own_headers`.
    pub fn write_request(&mut self, out: &mut Vec<u8>, own: &[u8]) {
        let (pseudo, others) = own[2..].split_at(u16::from_be_bytes([own[0], own[1]]).into());
        write_frame(out, HEADERS, END_STREAM | END_HEADERS, self.next_stream(), &[pseudo, &self.shared, others]);
        if self.requests == 1 {
            self.shared = (0..=BROWSER.len()).rev().map(|age| 0x80 | (FIRST_DYNAMIC + age) as u8).collect();
        }
    }

    /// Takes whole frames off `input`, up to the end of a reply.
    pub fn read_reply(&mut self, input: &mut &[u8], out: &mut Vec<u8>) -> Result<Option<(u16, &[u8])>> {
        while let [high, middle, low, kind, flags, ..] = **input {
            let end = FRAME_HEAD + u32::from_be_bytes([0, high, middle, low]) as usize;
            let Some(payload) = input.get(FRAME_HEAD..end) else { break };
            *input = &input[end..];
            match kind {
                HEADERS if flags & !END_STREAM == END_HEADERS => {
                    self.status = self.read_status(payload).context("a header block without a readable status")?;
                    self.body.clear();
                }
                DATA if flags & !END_STREAM == 0 => self.body.extend_from_slice(payload),
                SETTINGS if flags & ACK == 0 => write_frame(out, SETTINGS, ACK, 0, &[]),
                PING if flags & ACK == 0 => write_frame(out, PING, ACK, 0, &[payload]),
                // A stream above the last one that the server names will get no reply (RFC 9113, section 6.8).
                GOAWAY
                    if payload.first_chunk().is_some_and(|last| u32::from_be_bytes(*last) + 1 >= 2 * self.requests) =>
                {
                    self.closing = true;
                }
                HEADERS | DATA | RST_STREAM | GOAWAY => bail!("HTTP/2 frame {kind} with flags {flags}: {payload:x?}"),
                _ => {}
            }
            if matches!(kind, HEADERS | DATA) && flags & END_STREAM != 0 {
                return Ok(Some((self.status, &self.body)));
            }
        }
        Ok(None)
    }

    fn read_status(&mut self, mut block: &[u8]) -> Option<u16> {
        let mut status = None;
        while let Some(&first) = block.first() {
            if first & 0x80 != 0 {
                status = status.or(self.status_at(read_integer(&mut block, 7)?));
            } else if first & 0xe0 == 0x20 {
                read_integer(&mut block, 5)?;
            } else {
                let indexed = first & 0x40 != 0;
                let name = read_integer(&mut block, if indexed { 6 } else { 4 })?;
                if name == 0 {
                    read_string(&mut block)?;
                }
                let (huffman, value) = read_string(&mut block)?;
                let this = self.status_at(name).and_then(|_| read_digits(huffman, value));
                if indexed {
                    self.table.push_front(this);
                    self.table.truncate(TABLE_ENTRIES);
                }
                status = status.or(this);
            }
        }
        status
    }

    fn status_at(&self, index: usize) -> Option<u16> {
        match index.checked_sub(FIRST_DYNAMIC) {
            Some(age) => *self.table.get(age)?,
            None => STATIC_STATUSES.get(index.checked_sub(8)?).copied(),
        }
    }
}

fn read_integer(block: &mut &[u8], prefix_bits: u32) -> Option<usize> {
    let mask = (1 << prefix_bits) - 1;
    let mut value = usize::from(*block.split_off_first()?) & mask;
    if value < mask {
        return Some(value);
    }
    for shift in [0, 7, 14] {
        let byte = *block.split_off_first()?;
        value += usize::from(byte & 127) << shift;
        if byte < 128 {
            return Some(value);
        }
    }
    None
}

fn read_string<'a>(block: &mut &'a [u8]) -> Option<(bool, &'a [u8])> {
    let huffman = block.first()? & 0x80 != 0;
    let length = read_integer(block, 7)?;
    Some((huffman, block.split_off(..length)?))
}

/// In Huffman code, 0 to 2 are their value in five bits, and 3 to 9 are 22 more than it in six.
fn read_digits(huffman: bool, value: &[u8]) -> Option<u16> {
    if !huffman {
        return str::from_utf8(value).ok()?.parse().ok();
    }
    let mut bits = value.iter().zip([24, 16, 8]).map(|(byte, shift)| u32::from(*byte) << shift).sum::<u32>();
    (0..3).try_fold(0, |number, _| {
        let (digit, width) = if bits >> 27 < 3 { (bits >> 27, 5) } else { ((bits >> 26).checked_sub(22)?, 6) };
        bits <<= width;
        (digit < 10).then_some(number * 10 + digit as u16)
    })
}
