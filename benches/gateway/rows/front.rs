//! Dropgate and its peers in front of the same sold-out shop. Several rows share them, since they are slow to warm.

use std::rc::Rc;

use anyhow::{Context, Result};

use super::{CATALOGUE, CROWD};
use crate::contest::Entrant;
use crate::load::{Load, Script};
use crate::shop::{self, Shop, User, users};
use crate::subjects::{self, Gateway, Subject};
use crate::{Bench, Options};

pub const PAGE_SIZES: [usize; 2] = [2 << 10, 100 << 10];
pub const FEW_USERS: usize = 1000;

pub struct Front {
    gateway: Gateway,
    before: Option<Gateway>,
    peers: Vec<Subject>,
}

impl Front {
    /// The peers have no store, so they are told that nothing is left.
    pub fn beside(options: &Options, gateway: Gateway, shop: &Shop) -> Result<Self> {
        let shop = Shop { stock: vec![0; shop.stock.len()], ..shop.clone() };
        let peers = if options.alone { Vec::new() } else { vec![subjects::nginx(&shop)?, subjects::haproxy(&shop)?] };
        Ok(Self { gateway, before: None, peers })
    }

    pub fn sold_out(options: &Options, shop: &Shop) -> Result<Self> {
        Self::beside(options, Gateway::sold_out(&options.binary, shop, &subjects::settings(shop))?, shop)
    }

    pub fn subjects(&self) -> impl Iterator<Item = &Subject> {
        [&self.gateway].into_iter().chain(&self.before).map(|gateway| &gateway.subject).chain(&self.peers)
    }

    /// Puts every user of a script into each server's tables.
    pub fn warm(&self, script: &Rc<Script>) -> Result<()> {
        self.subjects().try_for_each(|one| Load::new(&one.http, script).fill().map(drop).context(one.name))
    }

    pub fn entrants(&self, script: &Rc<Script>) -> Vec<Entrant> {
        self.subjects().map(|one| Entrant::new(one, Load::new(&one.http, script))).collect()
    }
}

/// 200,000 products, and 200,000 users who have all been refused once.
pub struct Large {
    pub front: Front,
    /// Those users' purchases of the first product.
    pub refusals: Rc<Script>,
    pub origin: Subject,
}

#[derive(Default)]
pub struct Fronts {
    large: Option<Rc<Large>>,
    small: Option<Rc<Gateway>>,
}

impl Bench<'_> {
    pub(super) fn large(&mut self) -> Result<Rc<Large>> {
        if let Some(large) = &self.fronts.large {
            return Ok(large.clone());
        }
        let origin = subjects::origin(&PAGE_SIZES)?;
        let mut shop = Shop { origin: Some(origin.http.address), ..Shop::new(self.options.size(CATALOGUE), 1) };
        shop.stock[0] = 1000;
        let before = self.options.before(|binary| Gateway::sold_out(binary, &shop, &subjects::settings(&shop)))?;
        let front = Front { before, ..Front::sold_out(self.options, &shop)? };
        let refusals = Script::http1(shop::sold_out(), users(0..self.options.size(CROWD), 1).map(User::buy));
        front.warm(&refusals)?;
        Ok(self.fronts.large.insert(Rc::new(Large { front, refusals, origin })).clone())
    }

    /// Dropgate alone, with one product.
    pub(super) fn small(&mut self) -> Result<Rc<Gateway>> {
        if let Some(small) = &self.fronts.small {
            return Ok(small.clone());
        }
        let shop = Shop::new(1, 1000);
        let small = Gateway::sold_out(&self.options.binary, &shop, &subjects::settings(&shop))?;
        Ok(self.fronts.small.insert(Rc::new(small)).clone())
    }
}
