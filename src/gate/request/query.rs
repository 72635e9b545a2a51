//! The query of a buyer's POST.
//!
//! Cache busters, analytics and bot filters append parameters under names that nobody can list, so an unknown
//! one is ignored. One that seems to describe the order is refused: to ignore it would order something else.

use crate::domain::catalogue::MOST_QUANTITY;
use crate::domain::ids::decimal;
use crate::gate::reply::Refusal;

macro_rules! refused {
    ($hint:literal: $($name:literal),+) => {
        [$(($name, Refusal::bad_request(concat!("the parameter `", $name, "` is not read here; ", $hint)))),+]
    };
}

const REFUSED: [&[(&str, Refusal)]; 3] = [
    &refused!("only a purchase has a quantity, written ?quantity=N": "quantity", "qty", "count", "amount", "units"),
    &refused!("a product is named in the path": "product", "products", "product_id", "sku", "size", "variant"),
    &refused!("send it in its X-Drop header": "token", "receipt", "entry", "challenge"),
];
const BAD_QUANTITY: Refusal = Refusal::bad_request("quantity must be given once, as a whole number from 1 to 1000000");

pub fn quantity(query: &[u8]) -> Result<Option<u32>, Refusal> {
    let mut quantity = None;
    for pair in pairs(query) {
        match pair.strip_prefix(b"quantity=") {
            Some(digits) => {
                let number =
                    decimal(digits).filter(|number| quantity.is_none() && (1..=MOST_QUANTITY).contains(number));
                quantity = Some(number.ok_or(BAD_QUANTITY)?);
            }
            None => ignore(pair)?,
        }
    }
    Ok(quantity)
}

/// For a call that takes no parameters.
pub fn none(query: &[u8]) -> Result<(), Refusal> {
    pairs(query).try_for_each(ignore)
}

/// A client that appends to a URL may write a second `?`, or `&amp;`.
fn pairs(query: &[u8]) -> impl Iterator<Item = &[u8]> {
    query.split(|byte| matches!(byte, b'&' | b'?' | b';')).filter(|pair| !pair.is_empty())
}

#[cold]
fn ignore(pair: &[u8]) -> Result<(), Refusal> {
    // Ends at `=`, and also at the brackets of `quantity[]`.
    let name = pair.split(|byte| !byte.is_ascii_alphanumeric() && *byte != b'_').next().unwrap_or_default();
    let known = REFUSED.into_iter().flatten().find(|(known, _)| name.eq_ignore_ascii_case(known.as_bytes()));
    known.map_or(Ok(()), |(_, refusal)| Err(*refusal))
}
