//! Signatures: the shop's JWTs, and what the gateway signs itself.

pub mod claims;
pub mod jwt;
pub mod key_set;
pub mod signer;
