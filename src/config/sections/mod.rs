//! Each part of the file, checked and made ready to use.

pub mod admin;
pub mod auth;
pub mod cache;
pub mod database;
pub mod folder;
pub mod https;
pub(super) mod memory;
pub mod origin;
pub mod policy;
pub mod routes;
pub mod sale;
pub mod services;
pub mod site;
