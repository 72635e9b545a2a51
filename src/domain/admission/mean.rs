//! A weighted mean that fades, and to which other gateways' can be added.

use serde::{Deserialize, Serialize};

#[derive(Clone, Copy, Default, Serialize, Deserialize)]
pub struct Mean {
    sum: f64,
    pub weight: f64,
}

impl Mean {
    pub fn plus(self, other: Mean) -> Mean {
        Mean { sum: self.sum + other.sum, weight: self.weight + other.weight }
    }

    pub fn add(&mut self, value: f64, weight: f64) {
        *self = self.plus(Mean { sum: value * weight, weight });
    }

    pub fn scale(&mut self, factor: f64) {
        *self = Mean { sum: self.sum * factor, weight: self.weight * factor };
    }

    pub fn value(self) -> f64 {
        if self.weight > 0.0 { self.sum / self.weight } else { 0.0 }
    }
}
