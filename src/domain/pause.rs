//! Whether an operator has paused a sale.

use serde::{Deserialize, Serialize};

use super::time::Millis;

/// Twice the time of the last pause or resume, plus one for a pause. The larger of two is the later,
/// so copies agree in whatever order they receive the decisions.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Pause(pub i64);

impl Pause {
    pub fn is_on(self) -> bool {
        self.0 % 2 == 1
    }

    pub fn then(self, on: bool, now: Millis) -> Pause {
        Pause(now.max(self.0 / 2 + 1) * 2 + i64::from(on))
    }
}
