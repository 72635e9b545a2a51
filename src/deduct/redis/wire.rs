//! The text forms that the Lua scripts read and write.

use crate::domain::book::guest_address;
use crate::domain::catalogue::MOST_QUANTITY;
use crate::domain::entries::{Choices, Entrant, Entry};
use crate::domain::ids::{OrderId, ProductId, SaleId, UserId};
use crate::domain::order::{Brief, Offer, Purchase, Status};
use crate::domain::pause::Pause;
use crate::ledger::log::{LogEntry, LoggedOrder};
use crate::telemetry::tally::TallySheet;

const OFFERED: &str = "offer";
const CONFIRMED: &str = "confirmed";

/// The parts of the name of a product's field on a shelf.
pub fn stock_field(product: &str) -> [&str; 2] {
    ["s:", product]
}

/// The product, if this is a product's field.
pub fn stock_product(field: &str) -> Option<&str> {
    field.strip_prefix("s:")
}

/// The parts of the name of a buyer's field on a shelf.
pub fn buyer_field<'a>(product: &'a str, user: &'a str) -> [&'a str; 4] {
    ["b:", product, "\t", user]
}

/// The product and the user, if this is a buyer's field.
pub fn buyer_of(field: &str) -> Option<(&str, &str)> {
    field.strip_prefix("b:")?.split_once('\t')
}

/// One order within a buyer's field. [`parse_orders`] reads it back.
pub fn write_record(text: &mut String, order: &Brief) {
    let [mut quantity, mut pay_by] = [itoa::Buffer::new(); 2];
    let (quantity, pay_by) = (quantity.format(order.quantity), pay_by.format(order.pay_by));
    text.extend([order.id.as_str(), ",", order.status.name(), ",", quantity, ",", pay_by, ";"]);
}

/// The four arguments that `apply.lua` takes for a log entry, one on each line.
pub fn log_arguments(entry: &LogEntry, units: i64, buckets: u8) -> String {
    let mut text = String::with_capacity(160);
    text.extend(stock_field(&entry.product));
    text.push('\n');
    if let Some(LoggedOrder { brief, user, price, .. }) = &entry.order {
        text.extend(buyer_field(&entry.product, user));
        text.push('\n');
        write_record(&mut text, brief);
        // `apply.lua` replaces only the record, so the words after it stay through later changes.
        if brief.status.comes_from() == Status::Queued && !entry.is_extension() {
            let [mut a, mut b] = [itoa::Buffer::new(); 2];
            text.extend([a.format(*price), "@", b.format(entry.at), ";"]);
        }
        match (brief.status, brief.offer, entry.is_extension()) {
            (Status::Held, Offer::Open, false) => text.extend([OFFERED, ";"]),
            (Status::Held, Offer::Confirmed, true) => text.extend([CONFIRMED, ";"]),
            _ => {}
        }
    } else {
        text.push('\n');
    }
    let [mut a, mut b] = [itoa::Buffer::new(); 2];
    let claims = entry.order.as_ref().map_or("", |order| &order.claims);
    text.extend(["\n", entry.reason, "\t", a.format(units), "\t", b.format(buckets), "\t", claims]);
    text
}

/// One line of a queue's message of orders, without its line feed.
pub fn write_purchase(text: &mut String, Purchase { id, product, user, quantity, place, claims }: &Purchase) {
    let [mut a, mut b] = [itoa::Buffer::new(); 2];
    let (quantity, place) = (a.format(*quantity), b.format(*place));
    text.extend([id.as_str(), "\t", quantity, "\t", place, "\t", claims, "\t", product, "\t", user]);
}

fn parse_purchase(line: &str) -> Option<Purchase> {
    let [id, quantity, place, claims, product, user] = fields(line, '\t')?;
    Some(Purchase {
        id: OrderId::parse(id)?,
        product: ProductId::new(product)?,
        user: UserId::new(user)?,
        quantity: quantity.parse().ok().filter(|quantity| (1..=MOST_QUANTITY).contains(quantity))?,
        place: place.parse::<u32>().ok()?.into(),
        claims: parse_claims(claims)?,
    })
}

/// A buyer's field on a shelf. Words after an order's record give its price and time, and say that it is an offer.
pub fn parse_orders(text: &str) -> Vec<Brief> {
    let parse = |record: &str| {
        let [id, status, quantity, pay_by] = fields(record, ',')?;
        Some(Brief {
            id: OrderId::parse(id)?,
            status: Status::named(status)?,
            quantity: quantity.parse().ok()?,
            pay_by: pay_by.parse().ok()?,
            offer: Offer::None,
            price: None,
            created_at: None,
        })
    };
    let mut orders: Vec<Brief> = Vec::new();
    for part in text.split(';') {
        match (part, orders.last_mut()) {
            (OFFERED, Some(order)) => order.offer = order.offer.max(Offer::Open),
            (CONFIRMED, Some(order)) => order.offer = Offer::Confirmed,
            (_, Some(order)) if let Some((price, at)) = part.split_once('@') => {
                (order.price, order.created_at) = (price.parse().ok(), at.parse().ok());
            }
            _ => orders.extend(parse(part)),
        }
    }
    orders
}

/// The field of the entries' hash that holds an entry's choices.
pub fn entry_field(number: u64) -> String {
    format!("n{number}")
}

/// The choices, after `!` for an entry that was passed over, or `!!` for one that was withdrawn.
pub fn entry_text(entry: &Entry) -> String {
    "!".repeat(usize::from(entry.passed) + usize::from(entry.is_withdrawn)) + &choices_text(&entry.choices)
}

fn choices_text(choices: &Choices) -> String {
    format!("{}\t{}", choices.quantity, choices.products_text())
}

/// An entry that has no text names no product.
pub fn parse_entry(number: u64, text: Option<&str>) -> Entry {
    let choices = text.and_then(|text| parse_choices(text.trim_start_matches('!'))).unwrap_or_default();
    let [passed, is_withdrawn] = ["!", "!!"].map(|mark| text.is_some_and(|text| text.starts_with(mark)));
    Entry { number, choices, passed, is_withdrawn }
}

fn parse_choices(text: &str) -> Option<Choices> {
    let (quantity, products) = text.split_once('\t')?;
    Choices::parse(quantity.parse().ok()?, products)
}

/// One line of a queue's message of entries.
pub fn entrant_line(Entrant { user, claims, choices, .. }: &Entrant) -> String {
    match choices {
        Some(choices) => format!("{user}\t{claims}\t{}", choices_text(choices)),
        None if claims.is_empty() => user.to_string(),
        None => format!("{user}\t{claims}"),
    }
}

fn parse_entrant(sale: &SaleId, line: &str) -> Option<Entrant> {
    let mut parts = line.splitn(3, '\t');
    let (user, claims) = (UserId::new(parts.next()?)?, parse_claims(parts.next().unwrap_or_default())?);
    let choices = match parts.next() {
        Some(text) => Some(parse_choices(text)?),
        None => None,
    };
    Some(Entrant { choices, claims, ..Entrant::new(sale, &user) })
}

fn parse_claims(text: &str) -> Option<String> {
    let digests = guest_address(text).unwrap_or(text);
    (text.len() <= 255 && digests.bytes().all(|byte| byte == b',' || byte.is_ascii_hexdigit())).then(|| text.into())
}

/// A product's field on a shelf, in units.
#[derive(Clone, Copy, Default)]
pub struct ShelfStock {
    pub net: i64,
    pub queued: i64,
    pub held: i64,
    pub paid: i64,
    /// How many buckets the ledger gives the product.
    pub buckets: i64,
}

impl ShelfStock {
    pub fn parse(text: &str) -> Option<ShelfStock> {
        let [net, queued, held, paid, _moved, _hold, buckets] = fields(text, ' ')?.map(str::parse);
        Some(ShelfStock {
            net: net.ok()?,
            queued: queued.ok()?,
            held: held.ok()?,
            paid: paid.ok()?,
            buckets: buckets.ok()?,
        })
    }
}

/// Products and their stock, as the feed and `buy.lua` give them.
pub fn stock_changes(text: &str) -> impl Iterator<Item = (&str, &str)> {
    let mut lines = text.split('\n');
    std::iter::from_fn(move || Some((stock_product(lines.next()?)?, lines.next()?)))
}

/// What a queue carries from gateways to the ledger.
pub enum QueueMessage {
    Orders(Vec<Purchase>),
    Entries(Vec<Entrant>),
    /// The buyer has taken up this offer (`Held`), or released this order (`Cancelled`).
    Step(OrderId, Status),
    Pause(Pause),
    Tally {
        source: String,
        sheet: String,
    },
}

impl QueueMessage {
    pub fn parse(pairs: &[Vec<u8>]) -> Option<(SaleId, QueueMessage)> {
        let [_, kind, _, sale, _, body] = pairs else { return None };
        let body = std::str::from_utf8(body).ok()?;
        let sale = SaleId::new(std::str::from_utf8(sale).ok()?)?;
        let message = match &kind[..] {
            b"orders" => QueueMessage::Orders(body.split('\n').map(parse_purchase).collect::<Option<_>>()?),
            b"entries" => {
                QueueMessage::Entries(body.split('\n').map(|line| parse_entrant(&sale, line)).collect::<Option<_>>()?)
            }
            b"withdraw" => {
                QueueMessage::Entries(vec![Entrant { withdraws: true, ..Entrant::new(&sale, &UserId::new(body)?) }])
            }
            b"confirm" => QueueMessage::Step(OrderId::parse(body)?, Status::Held),
            b"release" => QueueMessage::Step(OrderId::parse(body)?, Status::Cancelled),
            b"pause" => QueueMessage::Pause(Pause(body.parse().ok()?)),
            b"tally" => {
                let (source, sheet) = body.split_once('\n')?;
                serde_json::from_str::<TallySheet>(sheet).ok()?;
                QueueMessage::Tally { source: OrderId::parse(source)?.to_string(), sheet: sheet.into() }
            }
            _ => return None,
        };
        Some((sale, message))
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
