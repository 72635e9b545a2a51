//! Seeded sequences of HTTP/2 frames, valid but unusual. Every stream is answered or reset, and the thread goes on.

use std::collections::{BTreeSet, VecDeque};

use fastrand::Rng;

use super::{clients::*, *};

const CANCEL: [u8; 4] = [0, 0, 0, 8];

fn padded(rng: &mut Rng, kind: u8, flags: u8, stream: u32, payload: &[u8]) -> Vec<u8> {
    if rng.bool() {
        return frame(kind, flags, stream, payload);
    }
    let padding = rng.u8(..40);
    frame(kind, flags | PADDED, stream, &[&[padding], payload, &vec![0; padding.into()]].concat())
}

/// A header block, whole or continued. Nothing may come between its frames.
fn header_block(rng: &mut Rng, stream: u32, end_stream: bool, block: &[u8]) -> Vec<u8> {
    let (first, rest) = block.split_at(if rng.bool() { block.len() } else { rng.usize(..=block.len()) });
    let is_whole = rest.is_empty() && rng.bool();
    let flags = (u8::from(end_stream) * END_STREAM) | (u8::from(is_whole) * END_HEADERS);
    let mut frames = padded(rng, HEADERS, flags, stream, first);
    if !is_whole {
        frames.extend([frame(CONTINUATION, 0, stream, rest), frame(CONTINUATION, END_HEADERS, stream, &[])].concat());
    }
    frames
}

/// One stream's frames, and whether the client leaves it to the gateway to end.
fn script(rng: &mut Rng, stream: u32) -> (VecDeque<Vec<u8>>, bool) {
    let (token, events, cold) = (format!("{PHONE}/token"), format!("{PHONE}/events"), format!("/cold/{}", rng.u64(..)));
    let paths = [PHONE, &token, &events, "/drop/dropgate.js", "/drop/none", "/cached", &cold, "/personal"];
    let (method, path) =
        (rng.choice(["GET", "GET", "POST", "POST", "HEAD", "PUT"]).unwrap(), rng.choice(paths).unwrap());
    let pieces: Vec<_> = (0..rng.usize(..4)).map(|_| vec![b'b'; rng.choice([0, 1, 700]).unwrap()]).collect();
    // The length is sometimes a lie.
    let length = (pieces.concat().len() + usize::from(rng.u8(..8) == 0)).to_string();
    let mut head = vec![(":method", method), (":scheme", "https"), (":authority", "shop.test"), (":path", path)];
    head.extend(rng.bool().then_some(("content-length", length.as_str())));
    head.extend((rng.u8(..6) == 0).then_some(("range", "bytes=1-")));
    if rng.u8(..3) == 0 {
        head.retain(|(name, _)| *name != "content-length");
        return ([header_block(rng, stream, true, &fields(&head))].into(), true);
    }
    let mut frames = VecDeque::from([header_block(rng, stream, false, &fields(&head))]);
    frames.extend(pieces.iter().map(|piece| padded(rng, DATA, 0, stream, piece)));
    let ending = rng.u8(..8);
    frames.extend(match ending {
        0..=2 => Some(header_block(rng, stream, true, &fields(&[("x-checksum", "1")]))),
        3..=5 => Some(padded(rng, DATA, END_STREAM, stream, &[])),
        6 => Some(frame(RST_STREAM, 0, stream, &CANCEL)),
        // The body never ends.
        _ => None,
    });
    (frames, ending != 6)
}

async fn play(secure: &Secure, seed: u64) {
    let rng = &mut Rng::with_seed(seed);
    let mut wire = secure.frames().await;
    // Some clients grant no window, for a while or for good.
    let (is_stalled, resumes) = (rng.u8(..3) == 0, rng.bool());
    let mut bytes = [initial_window(if is_stalled { 0 } else { 1 << 20 }), window_update(0, 1 << 30)].concat();
    let (mut open, mut awaited) = (Vec::<VecDeque<_>>::new(), BTreeSet::new());
    let mut unopened = (0..rng.u32(1..20)).map(|n| 2 * n + 1).peekable();
    while unopened.peek().is_some() || !open.is_empty() {
        let at = match unopened.next_if(|_| open.is_empty() || rng.bool()) {
            Some(stream) => {
                let (frames, is_awaited) = script(rng, stream);
                awaited.extend(is_awaited.then_some(stream));
                open.push(frames);
                open.len() - 1
            }
            None => rng.usize(..open.len()),
        };
        bytes.extend(open[at].pop_front().unwrap());
        open.retain(|frames| !frames.is_empty());
        if rng.u8(..4) == 0 {
            wire.send(std::mem::take(&mut bytes)).await;
            tokio::task::yield_now().await;
        }
    }
    bytes.extend(if resumes { initial_window(1 << 20) } else { Vec::new() });
    wire.send(bytes).await;
    while !awaited.is_empty() {
        let ends = |frame: &Frame| {
            matches!(frame.kind, RST_STREAM | GOAWAY) || (frame.kind <= HEADERS && frame.flags & END_STREAM != 0)
        };
        let end = wire.frame(ends).await.filter(|frame| frame.kind != GOAWAY);
        awaited.remove(&end.unwrap_or_else(|| panic!("seed {seed}: the connection ends before {awaited:?}")).stream);
    }
}

#[tokio::test]
async fn every_stream_is_answered_or_reset_and_the_thread_goes_on() {
    let origin = origin_with(|head| {
        let control = if head.uri.path() == "/personal" { "private" } else { "max-age=3600" };
        ([("cache-control", control)], vec![b'x'; 100_000])
    });
    let timeouts = json!({"body": "1s", "write": "3s", "idle": "1h"});
    let secure = Secure::start(json!({"origin": origin.url(), "timeouts": timeouts})).await;
    let bystander = secure.http2().await;
    for seeds in [0..100, 100..200] {
        futures_util::future::join_all(seeds.map(|seed| play(&secure, seed))).await;
        bystander.ask(&format!("GET {PHONE}"), &[]).await.ok();
    }
    assert!(!secure.node.log().contains("panicked"), "{}", secure.node.log());
}
