//! Session tickets that every gateway of a fleet can read, also after an upgrade.
//!
//! Their keys come from `secret` and the time. That suits TLS 1.3 only, where a resumed session has a key exchange of
//! its own: a leaked secret then opens no recorded traffic.

use aws_lc_rs::aead::{AES_256_GCM, Aad, LessSafeKey, NONCE_LEN, Nonce, UnboundKey};
use rustls::server::ProducesTickets;

use crate::clock;
use crate::domain::ids;
use crate::edge::Gateway;

/// A ticket is accepted in the period in which it was made, and in the next.
const PERIOD_SECONDS: u32 = 6 * 3600;
/// The period, and random bytes. Each ticket has a key of its own, so no nonce can repeat.
const NAME_BYTES: usize = 4 + 16;

pub struct FleetTickets(pub &'static Gateway);

impl std::fmt::Debug for FleetTickets {
    fn fmt(&self, out: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        out.write_str("FleetTickets")
    }
}

impl FleetTickets {
    fn key(&self, name: &[u8]) -> Option<(LessSafeKey, Nonce)> {
        let key = UnboundKey::new(&AES_256_GCM, &self.0.rules.load().derive_key("ticket", name)).ok()?;
        Some((LessSafeKey::new(key), Nonce::assume_unique_for_key([0; NONCE_LEN])))
    }
}

fn period() -> u32 {
    (clock::wall() / 1000 / i64::from(PERIOD_SECONDS)) as u32
}

impl ProducesTickets for FleetTickets {
    fn enabled(&self) -> bool {
        true
    }

    fn lifetime(&self) -> u32 {
        PERIOD_SECONDS
    }

    fn encrypt(&self, session: &[u8]) -> Option<Vec<u8>> {
        let mut ticket = [&period().to_be_bytes()[..], &ids::random::<16>(), session].concat();
        let (name, sealed) = ticket.split_at_mut(NAME_BYTES);
        let (key, nonce) = self.key(name)?;
        let tag = key.seal_in_place_separate_tag(nonce, Aad::empty(), sealed).ok()?;
        ticket.extend_from_slice(tag.as_ref());
        Some(ticket)
    }

    fn decrypt(&self, ticket: &[u8]) -> Option<Vec<u8>> {
        let (name, sealed) = ticket.split_at_checked(NAME_BYTES)?;
        let is_current = u32::from_be_bytes(*name.first_chunk()?).abs_diff(period()) <= 1;
        let ((key, nonce), mut session) = (self.key(name).filter(|_| is_current)?, sealed.to_vec());
        let length = key.open_in_place(nonce, Aad::empty(), &mut session).ok()?.len();
        session.truncate(length);
        Some(session)
    }
}
