//! The formats of values, and of the files that settings name.

pub(super) mod catalogue;
pub mod keys;
pub mod lists;
pub mod money;
pub(super) mod pem;
mod shop_export;
pub(super) mod table;
pub mod template;
pub mod values;
pub(super) mod yaml;
