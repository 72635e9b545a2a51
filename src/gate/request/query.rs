//! The query of a buyer's POST.
//!
//! Cache busters, analytics and bot filters append parameters under names that nobody can list, so an unknown
//! one is ignored. One that seems to describe the order is refused: to ignore it would order something else.

use percent_encoding::percent_decode;

use crate::domain::catalogue::MOST_QUANTITY;
use crate::domain::entries::{Choices, MOST_CHOICES};
use crate::domain::ids::{ProductId, decimal};
use crate::gate::reply::Refusal;

macro_rules! refused {
    ($hint:literal: $($name:literal),+) => {
        [$(($name, Refusal::bad_request(concat!("the parameter `", $name, "` is not read here; ", $hint)))),+]
    };
}

const REFUSED: [&[(&str, Refusal)]; 3] = [
    &refused!("a purchase, or an entry in a lottery or waiting list, takes ?quantity=N": "quantity", "qty", "count", "amount", "units"),
    &refused!("a product is named in the path, or as ?product=ID for an entry in a lottery or waiting list": "product", "products", "product_id", "sku", "size", "variant"),
    &refused!("send it in its X-Drop header": "token", "receipt", "entry", "challenge"),
];
const BAD_QUANTITY: Refusal = Refusal::bad_request("quantity must be given once, as a whole number from 1 to 1000000");

const BAD_CHOICES: Refusal =
    Refusal::bad_request("name at most five different products, best first, as ?product=A&product=B");
const BAD_FROM: Refusal = Refusal::bad_request("from must be an entry's number");

pub fn quantity(query: &[u8]) -> Result<Option<u32>, Refusal> {
    let mut quantity = None;
    pairs(query).try_for_each(|pair| read_quantity(pair, &mut quantity))?;
    Ok(quantity)
}

#[inline]
fn read_quantity(pair: &[u8], quantity: &mut Option<u32>) -> Result<(), Refusal> {
    let Some(digits) = pair.strip_prefix(b"quantity=") else { return ignore(pair) };
    let number = decimal(digits).filter(|number| quantity.is_none() && (1..=MOST_QUANTITY).contains(number));
    *quantity = Some(number.ok_or(BAD_QUANTITY)?);
    Ok(())
}

/// What an entry asks for, or `None` if the query says nothing of it.
pub fn choices(query: &[u8]) -> Result<Option<Choices>, Refusal> {
    let (mut products, mut quantity) = (Vec::new(), None);
    for pair in pairs(query) {
        let Some(encoded) = pair.strip_prefix(b"product=") else {
            read_quantity(pair, &mut quantity)?;
            continue;
        };
        let spaced: Vec<u8> = encoded.iter().map(|byte| if *byte == b'+' { b' ' } else { *byte }).collect();
        let product = percent_decode(&spaced).decode_utf8().ok().and_then(|id| ProductId::new(&id));
        let fits = |product: &ProductId| products.len() < MOST_CHOICES && !products.contains(product);
        products.push(product.filter(fits).ok_or(BAD_CHOICES)?);
    }
    Ok((quantity.is_some() || !products.is_empty()).then(|| Choices { products, quantity: quantity.unwrap_or(1) }))
}

/// The first entry of a page.
pub fn from(query: &[u8]) -> Result<u64, Refusal> {
    let digits = pairs(query).find_map(|pair| pair.strip_prefix(b"from="));
    digits.map_or(Ok(1), |digits| decimal(digits).map(|from: u64| from.max(1)).ok_or(BAD_FROM))
}

/// Checks the query of a call that takes no parameters.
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
