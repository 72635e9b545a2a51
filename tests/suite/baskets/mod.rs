//! Guests, a buyer's holds as one basket, and the checkout that pays them.

mod checkout;
mod guest_limit;
mod guests;
mod holds;
mod late;
mod model;
mod payers;
