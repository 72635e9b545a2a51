//! HTTP/2 frame by frame (RFC 9113), for what a well-behaved library will not send.

use super::{Secure, Wire};

pub const DATA: u8 = 0;
pub const HEADERS: u8 = 1;
pub const RST_STREAM: u8 = 3;
pub const SETTINGS: u8 = 4;
pub const PING: u8 = 6;
pub const GOAWAY: u8 = 7;
pub const WINDOW_UPDATE: u8 = 8;
pub const CONTINUATION: u8 = 9;
pub const END_STREAM: u8 = 1;
pub const END_HEADERS: u8 = 4;
pub const PADDED: u8 = 8;

pub fn frame(kind: u8, flags: u8, stream: u32, payload: &[u8]) -> Vec<u8> {
    [&(payload.len() as u32).to_be_bytes()[1..], &[kind, flags], &stream.to_be_bytes(), payload].concat()
}

/// HPACK literals, not indexed, each shorter than 127 bytes.
pub fn fields(fields: &[(&str, &str)]) -> Vec<u8> {
    let text = |text: &str| [&[text.len() as u8], text.as_bytes()].concat();
    fields.iter().flat_map(|(name, value)| [vec![0], text(name), text(value)].concat()).collect()
}

/// A whole GET.
pub fn get_frame(stream: u32, path: &str, more: &[(&str, &str)]) -> Vec<u8> {
    let pseudo = [(":method", "GET"), (":scheme", "https"), (":authority", "shop.test"), (":path", path)];
    frame(HEADERS, END_HEADERS | END_STREAM, stream, &[fields(&pseudo), fields(more)].concat())
}

pub fn window_update(stream: u32, bytes: u32) -> Vec<u8> {
    frame(WINDOW_UPDATE, 0, stream, &bytes.to_be_bytes())
}

/// Sets the window of every stream.
pub fn initial_window(bytes: u32) -> Vec<u8> {
    frame(SETTINGS, 0, 0, &[&[0, 4][..], &bytes.to_be_bytes()].concat())
}

pub struct Frame {
    pub kind: u8,
    pub flags: u8,
    pub stream: u32,
    pub payload: Vec<u8>,
}

impl Secure {
    /// A connection that has sent its preface.
    pub async fn frames(&self) -> Wire {
        let mut wire = Wire::over(self.stream("h2").await);
        wire.send([b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n".as_slice(), &frame(SETTINGS, 0, 0, &[])].concat()).await;
        wire
    }
}

impl Wire {
    /// The next frame that `wanted` accepts, or nothing if the connection closes first.
    pub async fn frame(&mut self, wanted: impl Fn(&Frame) -> bool) -> Option<Frame> {
        loop {
            let head = self.take(9).await?;
            let payload = self.take(u32::from_be_bytes([0, head[0], head[1], head[2]]) as usize).await?;
            let stream = u32::from_be_bytes(head[5..].try_into().unwrap());
            let frame = Frame { kind: head[3], flags: head[4], stream, payload };
            if wanted(&frame) {
                return Some(frame);
            }
        }
    }
}

impl Secure {
    /// Opens a connection with 100 streams that grant no window, and waits for their headers.
    pub async fn stalled_streams(&self, path: &str) -> Wire {
        let mut wire = self.frames().await;
        wire.send([initial_window(0), (0..100).flat_map(|n| get_frame(2 * n + 1, path, &[])).collect()].concat()).await;
        for _ in 0..100 {
            wire.frame(|frame| frame.kind == HEADERS).await.unwrap();
        }
        wire
    }
}
