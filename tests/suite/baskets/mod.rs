//! Guests, a buyer's holds as one basket, and the checkout that pays them.

mod holds;
