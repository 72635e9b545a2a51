//! One file for each check, or pair of checks. `decide` calls them in their order.

pub mod captcha;
pub mod challenge;
pub mod deny;
pub mod eligibility;
pub mod entry;
pub mod guest;
pub mod limits;
pub mod login;
pub mod product;
pub mod random_drop;
pub mod sold_out;
pub mod token;
