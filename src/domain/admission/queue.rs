//! The requests that wait for an origin. Classes take turns by weight, so none can starve another.

use std::collections::BTreeMap;

use crate::named_enum;

named_enum! {
    /// `Entering` is a newcomer, or a visitor whose place has been called. `Exempt` is a route with `room: off`, and
    /// `Other` a request that no browser made. `Excess` is what one pass, user or address sends beyond its part.
    Class {
        Holder = "holder",
        Admitted = "admitted",
        Entering = "entering",
        Exempt = "exempt",
        Other = "other",
        Excess = "excess",
    }
}

pub const VISITORS: [Class; 3] = [Class::Holder, Class::Admitted, Class::Entering];
/// Anyone can claim to be one of the last three, so together they get about a twentieth of a busy origin.
const WEIGHTS: [f64; Class::COUNT] = [600.0, 300.0, 30.0, 4.0, 2.0, 1.0];
/// Payment callbacks follow holders' pages, so each of those earns their classes a part of an extra turn.
const CALLBACKS: [Class; 2] = [Class::Exempt, Class::Other];
const CALLBACKS_PER_HOLDER_PAGE: f64 = 0.5;
pub const MOST_IN_CLASS: usize = 4096;
/// As many as a browser has open on one HTTP/2 connection. An address may stand for many browsers.
const MOST_PER_VISITOR: usize = 100;
const MOST_PER_ADDRESS: usize = MOST_IN_CLASS / 2;
/// One owner's part: a page's burst of calls, and then this share of the origin's rate, or one a second.
const BURST: f64 = 40.0;
const OWNER_SHARE: f64 = 0.025;
/// A checkout makes many calls, and must not fall behind strangers' scripts for that.
const PARTS_PER_HOLDER: f64 = 5.0;
const MOST_OWNERS: usize = 65_536;

pub struct Queued<T> {
    pub item: T,
    pub since: f64,
    owner: Option<u64>,
}

#[derive(Default)]
struct Owner {
    waiting: usize,
    /// Requests that its part has not yet covered.
    used: f64,
}

pub struct Queue<T> {
    /// By id, which is the order of arrival.
    classes: [BTreeMap<u64, Queued<T>>; Class::COUNT],
    /// Stride scheduling: the class with the earliest of these times goes next.
    due: [f64; Class::COUNT],
    clock: f64,
    callback_turns: f64,
    owners: foldhash::HashMap<u64, Owner>,
}

impl<T> Default for Queue<T> {
    fn default() -> Queue<T> {
        Queue {
            classes: Default::default(),
            due: [0.0; _],
            clock: 0.0,
            callback_turns: 0.0,
            owners: Default::default(),
        }
    }
}

impl<T> Queue<T> {
    pub fn len(&self, class: Class) -> usize {
        self.classes[class as usize].len()
    }

    pub fn total(&self) -> usize {
        self.classes.iter().map(BTreeMap::len).sum()
    }

    pub fn oldest(&self, class: Class) -> Option<(u64, &Queued<T>)> {
        self.classes[class as usize].first_key_value().map(|(id, queued)| (*id, queued))
    }

    /// Gives the item back if its class, or its owner's part of the queue, is full.
    pub fn push(&mut self, id: u64, class: Class, owner: Option<u64>, item: T, now: f64) -> Result<(), T> {
        let is_new = owner.is_some_and(|owner| !self.owners.contains_key(&owner));
        if is_new && self.owners.len() >= MOST_OWNERS && class != Class::Holder {
            return Err(item);
        }
        let mut nobody = Owner::default();
        let own = owner.map_or(&mut nobody, |owner| self.owners.entry(owner).or_default());
        let most = if matches!(class, Class::Holder | Class::Admitted) { MOST_PER_VISITOR } else { MOST_PER_ADDRESS };
        let is_excess = own.used >= BURST;
        let at = if is_excess { Class::Excess } else { class } as usize;
        if own.waiting >= most || self.classes[at].len() >= MOST_IN_CLASS {
            return Err(item);
        }
        let parts = if class == Class::Holder { PARTS_PER_HOLDER } else { 1.0 };
        (own.waiting, own.used) = (own.waiting + 1, own.used + f64::from(!is_excess) / parts);
        if self.classes[at].is_empty() {
            self.due[at] = self.due[at].max(self.clock + 1.0 / WEIGHTS[at]);
        }
        self.classes[at].insert(id, Queued { item, since: now, owner });
        Ok(())
    }

    /// The request whose turn it is, among the classes that `may_go`.
    pub fn pop(&mut self, may_go: impl Fn(Class) -> bool) -> Option<(u64, Class, T)> {
        let ready = Class::ALL.iter().copied().filter(|class| self.len(*class) > 0 && may_go(*class));
        let earliest = |a: &Class, b: &Class| self.due[*a as usize].total_cmp(&self.due[*b as usize]);
        let callback =
            ready.clone().filter(|class| self.callback_turns >= 1.0 && CALLBACKS.contains(class)).min_by(earliest);
        let class = callback.or_else(|| ready.min_by(earliest))?;
        if callback.is_some() {
            self.callback_turns -= 1.0;
        } else {
            // A class that was held back earns no credit for that time.
            self.clock = self.clock.max(self.due[class as usize]);
            self.due[class as usize] = self.clock + 1.0 / WEIGHTS[class as usize];
        }
        if class == Class::Holder {
            self.callback_turns = BURST.min(self.callback_turns + CALLBACKS_PER_HOLDER_PAGE);
        }
        let id = self.oldest(class)?.0;
        Some((id, class, self.remove(id)?))
    }

    pub fn remove(&mut self, id: u64) -> Option<T> {
        let queued = self.classes.iter_mut().find_map(|class| class.remove(&id))?;
        queued.owner.and_then(|owner| self.owners.get_mut(&owner)).into_iter().for_each(|own| own.waiting -= 1);
        Some(queued.item)
    }

    pub fn ids(&self, class: Class) -> impl Iterator<Item = u64> {
        self.classes[class as usize].keys().copied()
    }

    /// `rate` is the origin's pages a second.
    pub fn tick(&mut self, rate: f64, elapsed: f64) {
        let covered = (rate * OWNER_SHARE).max(1.0) * elapsed;
        self.owners.retain(|_, own| {
            own.used = (own.used - covered).max(0.0);
            own.waiting > 0 || own.used > 0.0
        });
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The turns that each class gets of 2,000, while these classes are never empty.
    fn turns(waiting: &[Class]) -> [usize; Class::COUNT] {
        let (mut queue, mut turns) = (Queue::default(), [0; _]);
        for (id, class) in (0..).zip(waiting.repeat(2000)) {
            queue.push(id, class, None, (), 0.0).unwrap();
        }
        (0..2000).for_each(|_| turns[queue.pop(|_| true).unwrap().1 as usize] += 1);
        turns
    }

    #[test]
    fn holder_who_asks_four_times_a_second_stays_ahead_and_a_visitor_does_not() {
        let mut queue = Queue::default();
        for id in 0..1000 {
            queue.push(2 * id, Class::Admitted, Some(1), (), 0.0).unwrap();
            queue.push(2 * id + 1, Class::Holder, Some(2), (), 0.0).unwrap();
            assert_eq!(queue.len(Class::Holder), 1);
            while queue.total() > 0 && id < 999 {
                queue.pop(|_| true);
            }
            queue.tick(40.0, 0.2499);
        }
        assert_eq!(queue.len(Class::Excess), 1);
    }

    #[test]
    fn no_class_starves_and_callbacks_keep_up_with_holders() {
        let all = turns(Class::ALL);
        assert!(all.iter().all(|turns| *turns > 0) && all.iter().all(|turns| *turns <= all[0]), "{all:?}");
        let [holder, _, _, exempt, ..] = turns(&[Class::Holder, Class::Admitted, Class::Exempt]);
        assert!(2 * exempt + 2 >= holder, "{exempt} for {holder}");
        assert!(turns(&[Class::Admitted, Class::Exempt])[Class::Exempt as usize] < 100);
    }
}
