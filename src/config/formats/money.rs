//! Currencies. Prices are in ISO 4217's minor units, which differ from the decimals that browsers show.

use anyhow::{Context, Result};
use iso_currency::Currency;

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
