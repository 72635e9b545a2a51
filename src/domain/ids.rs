//! The names of sales, products, users and orders.
//!
//! None of them holds a control character, so tabs and newlines can separate them anywhere.

use std::borrow::Borrow;
use std::fmt;
use std::hash::Hasher;
use std::ops::Deref;

use compact_str::CompactString;
use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};

use super::time::Millis;

macro_rules! name {
    ($(#[$doc:meta])* $type:ident, $most_bytes:expr) => {
        $(#[$doc])*
        #[derive(Clone, Debug, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
        #[serde(transparent)]
        pub struct $type(CompactString);

        impl $type {
            pub const MOST_BYTES: usize = $most_bytes;

            /// `None` for text that is empty, too long or holds a control character.
            pub fn new(text: &str) -> Option<Self> {
                let fits = (1..=Self::MOST_BYTES).contains(&text.len());
                (fits && !text.bytes().any(|byte| byte.is_ascii_control())).then(|| Self(text.into()))
            }

            pub fn as_str(&self) -> &str {
                &self.0
            }
        }

        impl Deref for $type {
            type Target = str;
            fn deref(&self) -> &str {
                &self.0
            }
        }

        impl Borrow<str> for $type {
            fn borrow(&self) -> &str {
                &self.0
            }
        }

        impl fmt::Display for $type {
            fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
                out.pad(&self.0)
            }
        }
    };
}

name!(
    /// A sale, or with [`PRACTICE_SUFFIX`] its practice twin.
    SaleId,
    64 + PRACTICE_SUFFIX.len()
);
name!(ProductId, 128);
name!(UserId, 255);
name!(
    /// The shop's own name for a payment, a refund or an extension.
    Reference,
    255
);

const ALIAS_PREFIX: &str = "erased:";
pub const GUEST_PREFIX: &str = "guest:";

impl UserId {
    /// A guest's id has 72 random bits, which is as many as fit without an allocation.
    pub fn new_guest() -> UserId {
        UserId(compact_str::format_compact!("{GUEST_PREFIX}{}", hex::encode(random::<9>())))
    }

    /// What stands in for an erased id. Without the key, nothing leads from one to the other.
    pub fn alias(key: &str, user: &str) -> UserId {
        let digest = Sha256::new().chain_update(key).chain_update([0]).chain_update(user).finalize();
        UserId(compact_str::format_compact!("{ALIAS_PREFIX}{}", hex::encode(&digest[..16])))
    }

    pub fn is_alias(&self) -> bool {
        self.strip_prefix(ALIAS_PREFIX).and_then(OrderId::parse).is_some()
    }
}

/// The ids of one person, who may have been a guest before they signed in.
#[derive(Clone, Debug, Default)]
pub struct BuyerIds {
    pub guest: Option<UserId>,
    pub login: Option<UserId>,
}

impl BuyerIds {
    /// The guest id comes first.
    pub fn iter(&self) -> impl DoubleEndedIterator<Item = &UserId> {
        self.guest.iter().chain(&self.login)
    }

    /// The id that represents the person: the login, or else the guest id.
    pub fn account(&self) -> &str {
        self.iter().next_back().map_or("", UserId::as_str)
    }
}

pub const PRACTICE_SUFFIX: &str = "~test";

impl SaleId {
    pub fn practice(&self) -> SaleId {
        SaleId(compact_str::format_compact!("{}{PRACTICE_SUFFIX}", self.0))
    }

    pub fn is_practice(&self) -> bool {
        self.ends_with(PRACTICE_SUFFIX)
    }
}

/// 32 hex digits: the time, so that the ledger's index grows at one end, and 80 random bits.
#[derive(Clone, Copy, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct OrderId([u8; 32]);

impl OrderId {
    /// An id need only be unique: using one takes a signature or the admin token.
    pub fn generate(now: Millis) -> OrderId {
        thread_local! {
            static RANDOM: std::cell::RefCell<[fastrand::Rng; 2]> =
                [(); 2].map(|()| fastrand::Rng::with_seed(u64::from_le_bytes(random()))).into();
        }
        let bits = RANDOM.with_borrow_mut(|[high, low]| u128::from(high.u16(..)) << 64 | u128::from(low.u64(..)));
        OrderId(hex_digits(u128::from(now.unsigned_abs()) << 80 | bits))
    }

    /// The id of the one order that may replace this one. It has the same time.
    pub fn replacement(&self) -> OrderId {
        let mut id = *self;
        let _ = hex::encode_to_slice(&Sha256::digest(self.0)[..10], &mut id.0[12..]);
        id
    }

    pub fn parse(text: impl AsRef<[u8]>) -> Option<OrderId> {
        let digits: [u8; 32] = text.as_ref().try_into().ok()?;
        // This has no branches, because the processor cannot predict those on random digits.
        let is_hex = |all, digit: &u8| all & (digit.is_ascii_digit() | (digit.wrapping_sub(b'a') < 6));
        digits.iter().fold(true, is_hex).then_some(OrderId(digits))
    }

    pub fn as_str(&self) -> &str {
        std::str::from_utf8(&self.0).unwrap_or_default()
    }
}

impl fmt::Display for OrderId {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.pad(self.as_str())
    }
}

impl fmt::Debug for OrderId {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, out)
    }
}

impl Serialize for OrderId {
    fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_str(self.as_str())
    }
}

/// Names one run of one process, or one of its tallies. 32 random hex digits.
#[derive(Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(into = "String", try_from = "String")]
pub struct ProcessId([u8; 32]);

impl ProcessId {
    pub fn generate() -> ProcessId {
        ProcessId(hex_digits(u128::from_le_bytes(random())))
    }

    pub fn new(text: &str) -> Option<ProcessId> {
        text.as_bytes().try_into().ok().map(ProcessId)
    }

    pub fn as_str(&self) -> &str {
        std::str::from_utf8(&self.0).unwrap_or_default()
    }
}

impl fmt::Display for ProcessId {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.pad(self.as_str())
    }
}

impl From<ProcessId> for String {
    fn from(id: ProcessId) -> String {
        id.as_str().into()
    }
}

impl TryFrom<String> for ProcessId {
    type Error = &'static str;
    fn try_from(text: String) -> Result<ProcessId, &'static str> {
        ProcessId::new(&text).ok_or("a process's id has 32 digits")
    }
}

/// 32 random hex digits, to name a message.
pub fn unique() -> String {
    hex::encode(random::<16>())
}

/// Parses digits and nothing else. `str::parse` would also accept a leading `+`.
pub fn decimal<T: TryFrom<u64>>(digits: &[u8]) -> Option<T> {
    let step = |number: u64, digit: &u8| number.checked_mul(10)?.checked_add(char::from(*digit).to_digit(10)?.into());
    digits.iter().try_fold(0, step).filter(|_| !digits.is_empty())?.try_into().ok()
}

/// The low `N` hex digits of a number.
pub fn hex_digits<const N: usize>(number: u128) -> [u8; N] {
    std::array::from_fn(|at| b"0123456789abcdef"[(number >> (4 * (N - 1 - at))) as usize & 15])
}

/// Bytes from the operating system's generator.
pub fn random<const N: usize>() -> [u8; N] {
    let mut bytes = [0; N];
    getrandom::fill(&mut bytes).expect("the operating system supplies random bytes");
    bytes
}

/// The same on every machine and in every release: stored data is placed by it.
pub fn stable_hash(text: &str) -> u64 {
    let mut hasher = siphasher::sip::SipHasher13::new_with_keys(0, 0);
    hasher.write(text.as_bytes());
    hasher.finish()
}
