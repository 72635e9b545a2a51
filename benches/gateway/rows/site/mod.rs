//! Rows about the shop behind the gateway: a crowd on its pages, calm times, the waiting page, sessions and a folder.

pub mod calm;
pub mod costs;
pub mod crowd;
mod origin;
mod scripts;
mod stage;
mod visitors;
