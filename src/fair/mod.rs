//! The arithmetic of fairness, with no I/O: the draw gives entries their places, and the line says
//! whose turn has come.

pub mod draw;
pub mod line;
