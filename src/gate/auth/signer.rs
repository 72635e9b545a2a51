//! Everything that the gateway signs with its secret: purchase tokens, receipts, challenges and guests' ids.
//!
//! A message is its kind and fields, joined by newlines, which no field can hold.

use std::io::Write;

use base64::Engine;
use base64::prelude::BASE64_URL_SAFE_NO_PAD as BASE64;
use hmac::{Hmac, KeyInit, Mac};
use sha2::Sha256;

use crate::domain::ids::{OrderId, UserId, decimal};
use crate::domain::time::{Millis, NEVER};

type Key = Hmac<Sha256>;
/// Room for any token or receipt.
pub type Buffer = [u8; 128];

/// What a purchase token says.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Ticket {
    pub order: OrderId,
    /// Unix seconds.
    pub expires: i64,
    /// The holder's place in line, or 0.
    pub place: u64,
}

#[derive(Clone)]
pub struct Signer {
    /// The first key signs. Each key verifies until the time beside it.
    keys: Vec<(Key, Millis)>,
}

pub fn keyed<M: KeyInit>(secret: &[u8]) -> M {
    M::new_from_slice(secret).expect("HMAC takes a key of any length")
}

#[inline]
fn mac(key: &Key, fields: &[&[u8]], last: &[u8]) -> Key {
    let mut mac = key.clone();
    for field in fields {
        mac.update(field);
        mac.update(b"\n");
    }
    mac.update(last);
    mac
}

impl Signer {
    pub fn new(secrets: &[impl AsRef<[u8]>]) -> Signer {
        assert!(!secrets.is_empty(), "a signer needs a secret");
        Signer { keys: secrets.iter().map(|secret| (keyed(secret.as_ref()), NEVER)).collect() }
    }

    pub(in crate::gate) fn accept_until(&mut self, secret: &[u8], until: Millis) {
        self.keys.push((keyed(secret), until));
    }

    pub(in crate::gate) fn sign(&self, fields: &[&[u8]], last: &[u8]) -> [u8; 32] {
        mac(&self.keys[0].0, fields, last).finalize().into_bytes().into()
    }

    pub(in crate::gate) fn verify(&self, fields: &[&[u8]], last: &[u8], tag: &[u8], now: Millis) -> bool {
        self.keys.iter().any(|(key, until)| now < *until && mac(key, fields, last).verify_slice(tag).is_ok())
    }

    /// Writes `parts`, each followed by a dot, and then their signature.
    pub(in crate::gate) fn seal<'a>(&self, fields: &[&[u8]], parts: &[&str], buffer: &'a mut Buffer) -> &'a [u8] {
        let mut rest = &mut buffer[..];
        parts.iter().for_each(|part| _ = rest.write_all(part.as_bytes()).and_then(|()| rest.write_all(b".")));
        let written = size_of::<Buffer>() - rest.len();
        let tag = self.sign(fields, &buffer[..written - 1]);
        let end = written + BASE64.encode_slice(tag, &mut buffer[written..]).unwrap_or(0);
        &buffer[..end]
    }

    pub(in crate::gate) fn open<'a>(&self, fields: &[&[u8]], sealed: &'a [u8], now: Millis) -> Option<&'a [u8]> {
        let dot = memchr::memrchr(b'.', sealed)?;
        let mut tag = [0; 33];
        let length = BASE64.decode_slice(&sealed[dot + 1..], &mut tag).ok()?;
        Some(&sealed[..dot]).filter(|text| self.verify(fields, text, &tag[..length], now))
    }

    pub fn write_token<'a>(
        &self,
        sale: &str,
        product: &str,
        user: &str,
        ticket: &Ticket,
        buffer: &'a mut Buffer,
    ) -> &'a [u8] {
        let (mut expires, mut place) = (itoa::Buffer::new(), itoa::Buffer::new());
        let parts = [ticket.order.as_str(), expires.format(ticket.expires), place.format(ticket.place)];
        self.seal(&["token", sale, product, user].map(str::as_bytes), &parts, buffer)
    }

    pub fn token(&self, sale: &str, product: &str, user: &str, ticket: &Ticket) -> String {
        String::from_utf8_lossy(self.write_token(sale, product, user, ticket, &mut [0; _])).into()
    }

    /// `None` for a token that is forged, has expired, or is for another user, product or sale.
    pub fn read_token(&self, sale: &str, product: &str, user: &str, token: &[u8], now: Millis) -> Option<Ticket> {
        let text = self.open(&["token", sale, product, user].map(str::as_bytes), token, now)?;
        let (order, rest) = text.split_at_checked(32)?;
        let mut numbers = rest.strip_prefix(b".")?.splitn(2, |byte| *byte == b'.');
        let (expires, place) = (decimal(numbers.next()?)?, decimal(numbers.next()?)?);
        let ticket = Ticket { order: OrderId::parse(order)?, expires, place };
        (now / 1000 < ticket.expires).then_some(ticket)
    }

    pub fn write_receipt<'a>(&self, sale: &str, user: &str, number: u64, buffer: &'a mut Buffer) -> &'a [u8] {
        self.seal(&["entry", sale, user].map(str::as_bytes), &[itoa::Buffer::new().format(number)], buffer)
    }

    /// The number of the entry that a valid receipt is for.
    pub fn read_receipt(&self, sale: &str, user: &str, receipt: &[u8], now: Millis) -> Option<u64> {
        decimal(self.open(&["entry", sale, user].map(str::as_bytes), receipt, now)?)
    }

    pub fn write_guest<'a>(&self, guest: &str, buffer: &'a mut Buffer) -> &'a [u8] {
        self.seal(&[b"guest"], &[guest], buffer)
    }

    pub fn read_guest(&self, buyer: &[u8], now: Millis) -> Option<UserId> {
        UserId::new(std::str::from_utf8(self.open(&[b"guest"], buyer, now)?).ok()?)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn token_reads_back_until_it_expires_and_never_once_changed() {
        let (mut random, signer) = (fastrand::Rng::with_seed(1), Signer::new(&["secret"]));
        for _ in 0..2000 {
            let order = OrderId::parse(format!("{:032x}", random.u128(..))).unwrap();
            let ticket = Ticket { order, expires: random.i64(1..i64::MAX / 1000), place: random.u64(..) };
            let mut token = signer.token("launch", "phone", "ann", &ticket).into_bytes();
            let read = |token: &[u8], now| signer.read_token("launch", "phone", "ann", token, now);
            assert_eq!([-1, 0].map(|late| read(&token, ticket.expires * 1000 + late)), [Some(ticket), None]);
            assert_eq!(signer.read_token("launch", "phon", "eann", &token, 0), None);
            let at = random.usize(..token.len());
            token[at] ^= random.u8(1..);
            assert_eq!(read(&token, 0), None);
        }
    }

    #[test]
    fn retired_secret_is_accepted_only_until_its_time() {
        let receipt = Signer::new(&["old"]).write_receipt("launch", "ann", 7, &mut [0; _]).to_vec();
        let mut signer = Signer::new(&["new"]);
        signer.accept_until(b"old", 1000);
        assert_eq!([999, 1000].map(|now| signer.read_receipt("launch", "ann", &receipt, now)), [Some(7), None]);
    }
}
