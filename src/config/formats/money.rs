//! Currencies. Prices are in ISO 4217's minor units, which differ from the decimals that browsers show.

use anyhow::{Context, Result};
use iso_currency::Currency;

use crate::domain::ids::decimal;

/// The code in capitals.
pub(in crate::config) fn currency(written: &str) -> Result<String> {
    let code = written.trim().to_uppercase();
    Currency::from_code(&code)
        .with_context(|| format!("`{written}` is not an ISO 4217 code such as EUR, USD or CNY"))?;
    Ok(code)
}

/// How many digits of a price are decimals.
pub fn exponent(currency: &str) -> Option<u16> {
    Currency::from_code(currency).map(|currency| currency.exponent().unwrap_or(0))
}

/// Reads a price in whole units, such as `42.99`, `1 042,99` or `20.0000`.
pub(super) fn parse(text: &str, exponent: u16) -> Result<u64> {
    let (whole, decimals) = text.rsplit_once(['.', ',']).unwrap_or((text, ""));
    let (mark, width) = (text[whole.len()..].chars().next(), usize::from(exponent));
    let fraction = format!("{:0<width$}", decimals.trim_end_matches('0'));
    // Three decimals are ambiguous: in `1.200` the dot may separate thousands.
    let is_certain = fraction.len() == width && (decimals.len() != 3 || width == 3);
    let whole = decimal(whole.as_bytes()).or_else(|| super::table::grouped(whole, mark)).filter(|_| is_certain);
    let price = whole.and_then(|whole| decimal(format!("{whole}{fraction}").as_bytes()));
    price.with_context(|| format!("`{text}` is not a price in plain digits with at most {exponent} decimals"))
}

/// Such as `EUR 49.99`.
pub fn show(price: i64, currency: Option<&str>) -> String {
    match currency.and_then(|code| Some((code, exponent(code)?))) {
        None => price.to_string(),
        Some((code, 0)) => format!("{code} {price}"),
        Some((code, digits)) => {
            let (unit, width) = (10_i64.pow(digits.into()), usize::from(digits));
            format!("{code} {}.{:0width$}", price / unit, price % unit)
        }
    }
}
