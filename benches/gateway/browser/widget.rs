//! The requests of a visit by a buyer who does not win, as nearly all do not.

use anyhow::{Context, Result, ensure};
use dropgate::loadgen::{Target, wire};
use serde_json::Value;

use super::{Browser, Kind};
use crate::load::Expect;
use crate::shop::{self, SALE, User};
use crate::subjects::ask;

pub const PAGE_PATH: &str = "/sale/";
pub const SCRIPT_PATH: &str = "/drop/dropgate.js";
const ENTRIES_SCRIPT_PATH: &str = "/drop/entries.js";
const POLLS: usize = 3;

/// Whose requests a visit makes.
#[derive(Clone, Copy, PartialEq)]
pub enum Widget {
    /// A script, and one document for the whole sale. Since 0.4.0 a sale with entries has a second script.
    WholeSale { poll: Kind, has_entries_script: bool },
    /// The widget of 0.2.0: a script, a style sheet, and a product's details, state and orders.
    OneProduct,
}

impl Widget {
    /// The one that a gateway serves.
    pub fn of(gateway: &Target) -> Result<Self> {
        let get = |path: String| ask(gateway, &User::new(0).visit("GET", path));
        if get(wire::sale_path("/drop", SALE))?.status == 404 {
            return Ok(Self::OneProduct);
        }
        let omits_cookies = String::from_utf8(get(SCRIPT_PATH.into())?.body)?.contains(r#""omit""#);
        let poll = if omits_cookies { Kind::Anonymous } else { Kind::Read };
        Ok(Self::WholeSale { poll, has_entries_script: get(ENTRIES_SCRIPT_PATH.into())?.status == 200 })
    }
}

#[derive(Clone, Copy)]
pub enum Visit {
    /// What the peers can answer too: the page, the script, five reads of the state, a token and a purchase.
    Common,
    /// The page, what the widget loads, three polls, a token and a purchase.
    FirstCome(Widget),
    /// The page, what the widget loads, an entry, three polls and a look at the place.
    Entry(Widget),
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
            Visit::FirstCome(widget) => {
                self.load(widget).await?;
                if widget != Widget::OneProduct {
                    self.read(Kind::Read, &(self.user.sale_path() + "/orders")).await?;
                }
                for _ in 0..POLLS {
                    self.poll(widget).await?;
                }
                self.click().await
            }
            Visit::Entry(widget) => {
                self.enter(widget).await?;
                for _ in 0..POLLS {
                    self.poll(widget).await?;
                    if widget == Widget::OneProduct {
                        self.read_place().await?;
                    }
                }
                self.read_place().await
            }
        }
    }

    async fn load(&mut self, widget: Widget) -> Result<()> {
        if widget == Widget::OneProduct {
            self.read(Kind::Style, "/drop/dropgate.css").await?;
            self.read(Kind::Read, &(self.user.product_path() + "/details")).await?;
            self.read(Kind::Read, &(self.user.product_path() + "/orders")).await?;
        }
        self.poll(widget).await.map(drop)
    }

    /// Loads the sale, and enters it.
    pub async fn enter(&mut self, widget: Widget) -> Result<()> {
        let path = self.user.sale_path() + "/entry";
        self.load(widget).await?;
        if let Widget::WholeSale { has_entries_script: true, .. } = widget {
            self.expect(Kind::Script, ENTRIES_SCRIPT_PATH, &Expect::text(200, "", 2000)).await?;
        }
        if widget != Widget::OneProduct {
            let status = self.fetch(Kind::Read, &path).await?.status;
            ensure!(matches!(status, 403 | 404), "a buyer without an entry got {status} for it");
        }
        self.obtain(&path, "receipt").await
    }

    pub async fn poll(&mut self, widget: Widget) -> Result<super::Reply> {
        let ok = Expect::text(200, "", 50);
        match widget {
            Widget::WholeSale { poll, .. } => self.expect(poll, &self.user.sale_path(), &ok).await,
            Widget::OneProduct => self.expect(Kind::Read, &self.user.product_path(), &ok).await,
        }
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
