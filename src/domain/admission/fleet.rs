//! What gateways tell each other. Each posts only what it knows itself, so nothing is missed when the posts are lost.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::bound::Measures;
use super::line::{Arrivals, Frontier};

/// A gateway that has not been heard for this many seconds adds no pace and no load. Its visitors still count.
const SILENT_AFTER: f64 = 3.0;

#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Post {
    pub name: u64,
    pub frontier: Frontier,
    /// By the gateway that gave the places: this one, and those that have fallen silent.
    pub arrivals: BTreeMap<u64, Arrivals>,
    /// Visitors to call each second, for this gateway's part of the origins.
    pub pace: f64,
    pub origins: BTreeMap<u64, OriginPost>,
}

#[derive(Clone, Copy, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct OriginPost {
    pub has_long_queue: bool,
    pub is_crowded: bool,
    pub measures: Measures,
}

#[derive(Default)]
pub struct Fleet {
    /// By name, with the time at which each was posted.
    posts: BTreeMap<u64, (f64, Post)>,
    arrivals: BTreeMap<u64, Arrivals>,
}

impl Fleet {
    pub fn hear(&mut self, own_name: u64, posted: f64, mut post: Post) {
        for (name, arrivals) in std::mem::take(&mut post.arrivals).into_iter().filter(|(name, _)| *name != own_name) {
            if name == post.name || !self.arrivals.contains_key(&name) {
                self.arrivals.insert(name, arrivals);
            }
        }
        self.posts.insert(post.name, (posted, post));
    }

    pub fn forget(&mut self, frontier: Frontier, now: f64) {
        self.posts.retain(|_, (posted, _)| now - *posted < SILENT_AFTER);
        self.arrivals.retain(|_, arrivals| {
            arrivals.retain(|(second, count)| {
                Frontier { second: *second, index: *count as f64 } > frontier || *second == frontier.second
            });
            !arrivals.is_empty()
        });
    }

    pub fn posts(&self) -> impl Iterator<Item = &Post> {
        self.posts.values().map(|(_, post)| post)
    }

    pub fn arrivals(&self) -> impl Iterator<Item = &(u64, u64)> {
        self.arrivals.values().flatten()
    }

    /// The places that silent gateways gave. Passing them on lets the line outlast every process that began it.
    pub fn inherited(&self) -> impl Iterator<Item = (u64, Arrivals)> {
        self.arrivals.iter().filter(|(name, _)| !self.posts.contains_key(name)).map(|(name, own)| (*name, own.clone()))
    }

    pub fn of_origin(&self, id: u64) -> impl Iterator<Item = &OriginPost> {
        self.posts().filter_map(move |post| post.origins.get(&id))
    }

    pub fn others(&self, id: u64) -> Measures {
        self.of_origin(id).map(|post| post.measures).fold(Measures::default(), Measures::plus)
    }
}
