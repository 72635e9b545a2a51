//! Rows about the shop behind the gateway: a crowd on its pages, the waiting page, its sessions and its folder.

pub mod costs;
pub mod crowd;
mod origin;
mod visitors;
