//! The text forms that the Lua scripts read and write.

use crate::domain::catalogue::MOST_QUANTITY;
use crate::domain::ids::{OrderId, ProductId, SaleId, UserId};
use crate::domain::order::{Brief, Purchase, Status};
use crate::domain::pause::Pause;
use crate::ledger::log::{LogEntry, LoggedOrder};
use crate::telemetry::tally::TallySheet;

/// The four arguments that `apply.lua` takes for a log entry, one on each line.
pub fn log_arguments(LogEntry { reason, product, order, .. }: &LogEntry, units: i64, buckets: u8) -> String {
    let mut digits = [itoa::Buffer::new(); 3];
    let [a, b, c] = &mut digits;
    let (units, buckets) = (a.format(units), b.format(buckets));
    let mut text = String::with_capacity(160);
    text.extend(["s:", product, "\n"]);
    match order {
        Some(LoggedOrder { brief, user, .. }) => {
            text.extend(["b:", product, "\t", user, "\n"]);
            text.extend([brief.id.as_str(), ",", reason, ",", units, ",", c.format(brief.pay_by), ";\n"]);
        }
        None => text.push_str("\n\n"),
    }
    text.extend([*reason, "\t", units, "\t", buckets, "\t", order.as_ref().map_or("", |order| &order.claims)]);
    text
}

fn parse_purchase(line: &str) -> Option<Purchase> {
    let [id, quantity, place, claims, product, user] = fields(line, '\t')?;
    let digests_fit = claims.len() <= 255 && claims.bytes().all(|byte| byte == b',' || byte.is_ascii_hexdigit());
    Some(Purchase {
        id: OrderId::parse(id)?,
        product: ProductId::new(product)?,
        user: UserId::new(user)?,
        quantity: quantity.parse().ok().filter(|quantity| (1..=MOST_QUANTITY).contains(quantity))?,
        place: place.parse::<u32>().ok()?.into(),
        claims: digests_fit.then(|| claims.into())?,
    })
}

/// A buyer's field on a shelf.
pub fn parse_orders(text: &str) -> Vec<Brief> {
    let parse = |record: &str| {
        let [id, status, quantity, pay_by] = fields(record, ',')?;
        Some(Brief {
            id: OrderId::parse(id)?,
            status: Status::named(status)?,
            quantity: quantity.parse().ok()?,
            pay_by: pay_by.parse().ok()?,
        })
    };
    text.split(';').filter_map(parse).collect()
}

/// A product's field on a shelf, in units.
#[derive(Clone, Copy, Default)]
pub struct Stock {
    pub net: i64,
    pub queued: i64,
    pub held: i64,
    pub paid: i64,
    /// How many buckets the ledger gives the product.
    pub buckets: i64,
}

impl Stock {
    pub fn parse(text: &str) -> Option<Stock> {
        let [net, queued, held, paid, _moved, _hold, buckets] = fields(text, ' ')?.map(str::parse);
        Some(Stock { net: net.ok()?, queued: queued.ok()?, held: held.ok()?, paid: paid.ok()?, buckets: buckets.ok()? })
    }
}

/// Products and their stock, as the feed and `buy.lua` give them.
pub fn stock_news(text: &str) -> impl Iterator<Item = (&str, &str)> {
    let mut lines = text.split('\n');
    std::iter::from_fn(move || Some((lines.next()?.get(2..)?, lines.next()?)))
}

/// What a queue carries from gateways to the ledger.
pub enum Message {
    Orders(Vec<Purchase>),
    Entries(Vec<UserId>),
    Pause(Pause),
    Tally { source: String, sheet: String },
}

impl Message {
    pub fn parse(pairs: &[Vec<u8>]) -> Option<(SaleId, Message)> {
        let [_, kind, _, sale, _, body] = pairs else { return None };
        let body = std::str::from_utf8(body).ok()?;
        let message = match &kind[..] {
            b"orders" => Message::Orders(body.split('\n').map(parse_purchase).collect::<Option<_>>()?),
            b"entries" => Message::Entries(body.split('\n').map(UserId::new).collect::<Option<_>>()?),
            b"pause" => Message::Pause(Pause(body.parse().ok()?)),
            b"tally" => {
                let (source, sheet) = body.split_once('\n')?;
                serde_json::from_str::<TallySheet>(sheet).ok()?;
                Message::Tally { source: OrderId::parse(source)?.to_string(), sheet: sheet.into() }
            }
            _ => return None,
        };
        Some((SaleId::new(std::str::from_utf8(sale).ok()?)?, message))
    }

    /// The arguments of XADD after the key.
    pub fn arguments<'a>(kind: &'a str, sale: &'a str, body: &'a str) -> [&'a str; 7] {
        ["*", "kind", kind, "sale", sale, "body", body]
    }
}

fn fields<const N: usize>(text: &str, separator: char) -> Option<[&str; N]> {
    let mut parts = text.split(separator);
    let mut fields = [""; N];
    for field in &mut fields {
        *field = parts.next()?;
    }
    parts.next().is_none().then_some(fields)
}
