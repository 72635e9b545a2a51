//! drand's `quicknet` chain, which signs a round every three seconds. Nobody can know a signature beforehand, and
//! anyone can check one.

use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};

use crate::domain::time::Millis;

pub const CHAIN: &str = "52db9ba70e0cc0f6eaf7803dd07447a1f5477735fd3f661792ba94600c84e971";
/// What the record of a draw gives as its public source.
pub const SOURCE: &str = "drand quicknet";
const PUBLIC_KEY: &str = "83cf0f2896adee7eb8b5f01fcad3912212c437e0073e911fb90022d3e760183c8c4b450b6a0a6c3ac6a5776a2d106451\
                          0d1fec758c921cc22b0e17e63aaf4bcb5ed66304de9cf809bd274ca73bab4af5a6e9c76a4bc09e76eae8991ef5ece45a";
const DOMAIN: &[u8] = b"BLS_SIG_BLS12381G1_XMD:SHA-256_SSWU_RO_NUL_";
const GENESIS: Millis = 1_692_803_367_000;
const PERIOD: Millis = 3000;
/// The round comes this long after entries close, so that anyone can save their count before it exists.
const DELAY: Millis = 30_000;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Beacon {
    pub round: u64,
    pub signature: Option<String>,
}

impl Beacon {
    /// The round that decides a draw whose entries close at this time.
    pub fn after(closing: Millis) -> Beacon {
        let since_genesis = (closing + DELAY - GENESIS).max(0).unsigned_abs();
        Beacon { round: since_genesis.div_ceil(PERIOD as u64) + 1, signature: None }
    }

    /// When the round is published.
    pub fn time(&self) -> Millis {
        let rounds = i64::try_from(self.round.saturating_sub(1)).unwrap_or(i64::MAX);
        rounds.saturating_mul(PERIOD).saturating_add(GENESIS)
    }

    /// The round's random value in hex, if the signature is the chain's own for this round.
    pub fn randomness(&self) -> Option<String> {
        let bytes = hex::decode(self.signature.as_ref()?).ok()?;
        // Only the compressed form is taken, so that a round has one value.
        let signature = blst::min_sig::Signature::uncompress(&bytes).ok()?;
        let key = blst::min_sig::PublicKey::uncompress(&hex::decode(PUBLIC_KEY).ok()?).ok()?;
        let verdict = signature.verify(true, &Sha256::digest(self.round.to_be_bytes()), DOMAIN, &[], &key, true);
        (verdict == blst::BLST_ERROR::BLST_SUCCESS).then(|| hex::encode(Sha256::digest(bytes)))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const ROUND_1000: &str =
        "b44679b9a59af2ec876b1a6b1ad52ea9b1615fc3982b19576350f93447cb1125e342b73a8dd2bacbe47e4b6b63ed5e39";
    const ROUND_10024141: &str =
        "8c87caf26bb4f5e9fdfad5ddf739ff8683344f8cf04a8c381225ff067557b5d9d51937eed765fcef21971bf5ddef44bb";

    fn randomness(round: u64, signature: &str) -> Option<String> {
        Beacon { round, signature: Some(signature.into()) }.randomness()
    }

    #[test]
    fn published_rounds_verify_and_nothing_else_does() {
        let published = "fe290beca10872ef2fb164d2aa4442de4566183ec51c56ff3cd603d930e54fdd";
        assert_eq!(randomness(1000, ROUND_1000).as_deref(), Some(published));
        assert!(randomness(10_024_141, ROUND_10024141).is_some());
        let (negated, infinity) = (ROUND_1000.replacen('b', "9", 1), format!("c0{}", "0".repeat(94)));
        for forged in [ROUND_10024141, &negated, &infinity, &ROUND_1000[2..], &format!("{ROUND_1000}00"), "", "zz"] {
            assert_eq!(randomness(1000, forged), None, "{forged}");
        }
    }

    #[test]
    fn round_is_the_first_that_comes_thirty_seconds_after_entries_close() {
        for closing in (GENESIS..GENESIS + 10_000).step_by(250) {
            assert!((DELAY..DELAY + PERIOD).contains(&(Beacon::after(closing).time() - closing)));
        }
    }
}
