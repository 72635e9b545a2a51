//! The requests of a visit by a buyer who does not win, as nearly all do not.

use anyhow::{Context, Result, ensure};
use serde_json::Value;

use super::{Browser, Kind};
use crate::load::Expect;
use crate::shop;

pub const PAGE_PATH: &str = "/sale/";
pub const SCRIPT_PATH: &str = "/drop/dropgate.js";
const ENTRIES_SCRIPT_PATH: &str = "/drop/entries.js";
const POLLS: usize = 3;

#[derive(Clone, Copy)]
pub enum Visit {
    /// What the peers can answer too: the page, the script, five reads of the state, a token and a purchase.
    Common,
    /// The page, what the widget loads, three polls, a token and a purchase.
    FirstCome,
    /// The page, what the widget loads, an entry, three polls and a look at the place.
    Entry,
}

impl Browser {
    pub async fn visit(&mut self, visit: Visit) -> Result<()> {
        self.expect(Kind::Page, PAGE_PATH, &Expect::text(200, "", 2000)).await?;
        self.expect(Kind::Script, SCRIPT_PATH, &Expect::text(200, "", 2000)).await?;
        match visit {
            Visit::Common => {
                for _ in 0..5 {
                    self.read(Kind::Read, &self.user.product_path()).await?;
                }
                self.click().await
            }
            Visit::FirstCome => {
                self.poll().await?;
                self.read(Kind::Read, &(self.user.sale_path() + "/orders")).await?;
                for _ in 0..POLLS {
                    self.poll().await?;
                }
                self.click().await
            }
            Visit::Entry => {
                self.enter().await?;
                for _ in 0..POLLS {
                    self.poll().await?;
                }
                self.read_place().await
            }
        }
    }

    /// Loads the sale, and enters it.
    pub async fn enter(&mut self) -> Result<()> {
        let path = self.user.sale_path() + "/entry";
        self.poll().await?;
        self.expect(Kind::Script, ENTRIES_SCRIPT_PATH, &Expect::text(200, "", 2000)).await?;
        let status = self.fetch(Kind::Read, &path).await?.status;
        ensure!(matches!(status, 403 | 404), "a buyer without an entry got {status} for it");
        self.obtain(&path, "receipt").await
    }

    pub async fn poll(&mut self) -> Result<()> {
        self.expect(Kind::Read, &self.user.sale_path(), &Expect::text(200, "", 50)).await.map(drop)
    }

    pub async fn read_place(&mut self) -> Result<()> {
        self.read(Kind::Poll, &(self.user.sale_path() + "/entry")).await
    }

    async fn click(&mut self) -> Result<()> {
        self.obtain(&(self.user.product_path() + "/token"), "token").await?;
        self.expect(Kind::Buy, &(self.user.product_path() + "/buy?quantity=1"), &shop::sold_out()).await.map(drop)
    }

    /// Keeps a field of the reply for later requests.
    async fn obtain(&mut self, path: &str, field: &str) -> Result<()> {
        let reply = self.expect(Kind::Post, path, &Expect::code(200, "ok")).await?;
        let body: Value = serde_json::from_slice(&reply.body)?;
        self.carried = body[field].as_str().with_context(|| format!("{path} gave no {field}"))?.into();
        Ok(())
    }

    async fn read(&mut self, kind: Kind, path: &str) -> Result<()> {
        self.expect(kind, path, &Expect::text(200, "", 10)).await.map(drop)
    }

    pub async fn expect(&mut self, kind: Kind, path: &str, expect: &Expect) -> Result<super::Reply> {
        let reply = self.fetch(kind, path).await?;
        expect.check(reply.status, &reply.body).with_context(|| path.to_owned())?;
        Ok(reply)
    }
}
