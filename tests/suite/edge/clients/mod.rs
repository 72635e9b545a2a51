//! Clients that send exactly the bytes a test asks for.

mod frames;
mod secure;
mod wire;

pub use self::{frames::*, secure::*, wire::*};
