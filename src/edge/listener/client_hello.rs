//! What rustls does not tell of a ClientHello (RFC 8446, section 4.1.2). A wrong reading only picks other settings.

use rustls::NamedGroup::{self, X25519, X25519MLKEM768, secp256r1, secp384r1};

pub const RECORD_HEADER: usize = 5;
const SUPPORTED_GROUPS: u16 = 10;
const PRE_SHARED_KEY: u16 = 41;
const SUPPORTED_VERSIONS: u16 = 43;
const KEY_SHARE: u16 = 51;

pub struct ClientHello {
    pub is_tls13: bool,
    pub resumes: bool,
    /// The client knows no cheaper group than P-384, or another would cost it a round trip.
    pub needs_p384: bool,
}

impl ClientHello {
    pub fn read(record: &[u8]) -> ClientHello {
        // The message's header, the version and the random bytes; then the session id, the suites and the compression.
        let fields = record.get(RECORD_HEADER + 4 + 2 + 32..);
        let rest = [1, 2, 1].into_iter().fold(fields, |rest, width| Some(split_field(rest?, width)?.1));
        let extension =
            |wanted| entries(rest.unwrap_or_default()).find(|(kind, _)| *kind == wanted).map(|(_, body)| body);
        let shares = || entries(extension(KEY_SHARE).unwrap_or_default()).map(|(group, _)| NamedGroup::from(group));
        let listed = extension(SUPPORTED_GROUPS).and_then(|body| body.get(2..)).unwrap_or_default();
        let mut listed = listed.as_chunks().0.iter().map(|group| NamedGroup::from(u16::from_be_bytes(*group)));
        let is_cheap = |group| matches!(group, X25519MLKEM768 | X25519 | secp256r1);
        ClientHello {
            is_tls13: extension(SUPPORTED_VERSIONS).is_some(),
            resumes: extension(PRE_SHARED_KEY).is_some(),
            needs_p384: !shares().any(is_cheap) && (shares().any(|group| group == secp384r1) || !listed.any(is_cheap)),
        }
    }
}

/// A field whose length is in its first `width` bytes, and what follows it.
fn split_field(bytes: &[u8], width: usize) -> Option<(&[u8], &[u8])> {
    let (length, rest) = bytes.split_at_checked(width)?;
    rest.split_at_checked(length.iter().fold(0, |length, byte| length << 8 | usize::from(*byte)))
}

/// Extensions and key shares are both lists of a number and a field, after the list's length.
fn entries(list: &[u8]) -> impl Iterator<Item = (u16, &[u8])> {
    let mut rest = list.get(2..).unwrap_or_default();
    std::iter::from_fn(move || {
        let (kind, body);
        (kind, rest) = rest.split_first_chunk()?;
        (body, rest) = split_field(rest, 2)?;
        Some((u16::from_be_bytes(*kind), body))
    })
}
