//! Logins, as JWTs or as the shop's sessions, and what the gateway signs itself.

pub mod claims;
pub mod failure;
pub mod jwt;
pub mod key_set;
pub mod sessions;
pub mod signer;
