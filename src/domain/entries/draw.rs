//! The shuffle, exactly as `docs/fairness.md` specifies it.

use std::ops::Range;

use sha2::{Digest, Sha256};

/// A sale takes no entries beyond this.
pub const MOST_ENTRIES: u64 = 10_000_000;

/// Everything that decides the places. All of it is public once the draw is made.
#[derive(Clone, Debug, PartialEq, serde::Serialize, serde::Deserialize)]
pub struct Draw {
    pub seed: String,
    pub entries: u64,
    pub public_value: Option<String>,
}

pub fn seed_hash(seed: &str) -> String {
    hex::encode(Sha256::digest(seed))
}

impl Draw {
    fn ranker(&self, sale: &str) -> impl Fn(u64) -> [u8; 32] + use<> {
        let public_value = self.public_value.as_deref().unwrap_or_default();
        let key = Sha256::digest(format!("dropgate-draw-1\n{sale}\n{}\n{}\n{public_value}", self.seed, self.entries));
        move |number| Sha256::new().chain_update(key).chain_update(number.to_be_bytes()).finalize().into()
    }

    pub fn places(&self, sale: &str) -> Places {
        let rank = self.ranker(sale);
        let leading = |number: u32| {
            u64::from_be_bytes(std::array::from_fn({
                let rank = rank(number.into());
                move |at| rank[at]
            }))
        };
        let mut order: Vec<(u64, u32)> =
            (1..=self.entries.min(MOST_ENTRIES) as u32).map(|number| (leading(number), number)).collect();
        // Sorting on eight bytes is quicker; the rare tie goes to the whole rank.
        order.sort_unstable_by(|a, b| a.0.cmp(&b.0).then_with(|| rank(a.1.into()).cmp(&rank(b.1.into()))));
        let mut places = vec![0; order.len()];
        for (place, (_, number)) in (1..).zip(order) {
            places[number as usize - 1] = place;
        }
        Places(places.into())
    }
}

pub struct Places(Box<[u32]>);

impl Places {
    /// The place of the entry with this number. For an entry made after the draw, that is its number.
    pub fn of(&self, number: u64) -> u64 {
        self.0.get((number as usize).wrapping_sub(1)).map_or(number, |place| u64::from(*place))
    }

    /// The numbers of the drawn entries that have these places, in ascending order.
    pub fn numbers_at(&self, places: Range<u64>) -> Vec<u64> {
        (1..).zip(&self.0).filter(|(_, place)| places.contains(&u64::from(**place))).map(|(number, _)| number).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn draw(seed: u64, entries: u64) -> Draw {
        Draw { seed: format!("{seed:064x}"), entries, public_value: None }
    }

    #[test]
    fn places_are_a_permutation_and_latecomers_keep_their_numbers() {
        for entries in 0..100 {
            let places = draw(entries, entries).places("launch");
            let mut all: Vec<_> = (1..=entries + 3).map(|number| places.of(number)).collect();
            all[..entries as usize].sort_unstable();
            assert!(all.into_iter().eq(1..=entries + 3));
        }
    }

    #[test]
    fn place_does_not_depend_on_when_one_entered() {
        let mut times = [[0.0_f64; 10]; 10];
        for seed in 0..5000 {
            let places = draw(seed, 10).places("launch");
            (1..=10).for_each(|number| times[number - 1][places.of(number as u64) as usize - 1] += 1.0);
        }
        // Over random permutations of n, this has n / (n - 1) times the chi-squared distribution with (n - 1)² degrees
        // of freedom. For 81 degrees, 126 is passed once in a thousand.
        let deviation: f64 = times.as_flattened().iter().map(|seen| (seen - 500.0).powi(2) / 500.0).sum();
        assert!(deviation * 0.9 < 126.0, "{deviation}");
    }
}
