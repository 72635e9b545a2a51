//! The commands on one order or one user.

use anyhow::Result;
use reqwest::{Method, StatusCode};
use serde_json::Value;

use super::client::{Operator, accepted};
use super::describe::{self, text};
use super::operate::Common;
use crate::domain::ids::OrderId;

#[derive(clap::Args)]
pub struct OnOrder {
    order: String,
    #[command(flatten)]
    common: Common,
}

#[derive(clap::Args)]
pub struct Referenced {
    /// Your own name for this step, which tells a repeat of it from another
    #[arg(long)]
    reference: Option<String>,
    #[command(flatten)]
    on: OnOrder,
}

#[derive(clap::Args)]
pub struct OnUser {
    user: String,
    #[command(flatten)]
    common: Common,
}

#[derive(clap::Subcommand)]
pub enum Command {
    /// Show one order
    Order(OnOrder),
    /// Mark a held order as paid
    Pay(Referenced),
    /// Give a held order longer to be paid
    Extend {
        /// Such as 10m. An order gains at most 1h in all
        #[arg(long, value_name = "DURATION")]
        by: String,
        #[command(flatten)]
        step: Referenced,
    },
    /// Cancel a held order and return its units
    Cancel(OnOrder),
    /// Mark a paid order, or a part of it, as refunded and return the units
    Refund {
        /// All that the order still has, if left out
        #[arg(long, requires = "reference")]
        quantity: Option<u32>,
        #[command(flatten)]
        step: Referenced,
    },
    /// Show what happened to a user, in order of time
    User {
        /// A user id, or the number of one of their orders
        id: String,
        #[command(flatten)]
        common: Common,
    },
    /// Remove a user's id from the ledger, Redis and exports, for good
    Erase(OnUser),
    /// Refuse a user on every gateway, and cancel their held orders
    Ban(OnUser),
    /// Lift a ban
    Unban(OnUser),
}

pub async fn run(command: Command) -> Result<Value> {
    let plain = |request| request;
    match command {
        Command::Order(OnOrder { order, common }) => {
            common.call(Method::GET, &["orders", &order], plain, describe::order).await
        }
        Command::Pay(step) => post("pay", step, None).await,
        Command::Extend { by, step } => post("extend", step, Some(("by", by))).await,
        Command::Cancel(on) => post("cancel", Referenced { reference: None, on }, None).await,
        Command::Refund { quantity, step } => {
            post("refund", step, quantity.map(|units| ("quantity", units.to_string()))).await
        }
        Command::User { id, common } => {
            let user = owner_of(&id, &common).await?.unwrap_or(id);
            common.call(Method::GET, &["users", &user], plain, describe::user).await
        }
        Command::Ban(on) => ban("ban", on).await,
        Command::Unban(on) => ban("unban", on).await,
        Command::Erase(OnUser { user, common }) => {
            let describe =
                |answer: &Value| format!("Erased from {} orders and {} entries.", answer["orders"], answer["entries"]);
            common.call(Method::DELETE, &["users", &user], plain, describe).await
        }
    }
}

async fn post(step: &str, Referenced { reference, on }: Referenced, amount: Option<(&str, String)>) -> Result<Value> {
    let query: Vec<_> = amount.into_iter().chain(reference.map(|reference| ("reference", reference))).collect();
    let describe = |answer: &Value| {
        let [order, status, quantity, pay_by] = ["order", "status", "quantity", "pay_by"].map(|key| text(&answer[key]));
        match (step, status.as_str()) {
            ("extend", _) => format!("Order {order} is held until {pay_by}."),
            ("refund", "paid") => {
                format!("Order {order} is partly refunded, and keeps {quantity} of {}.", answer["bought"])
            }
            _ => format!("Order {order} is {status}."),
        }
    };
    on.common.call(Method::POST, &["orders", &on.order, step], |request| request.query(&query), describe).await
}

async fn ban(step: &str, OnUser { user, common }: OnUser) -> Result<Value> {
    let describe = |answer: &Value| {
        let cancelled = answer["cancelled"].as_array().into_iter().flatten();
        let lines: String = cancelled.map(|order| format!("\nOrder {} is cancelled.", text(order))).collect();
        format!("User {user} is {step}ned.{lines}")
    };
    common.call(Method::POST, &["users", &user, step], |request| request, describe).await
}

/// The order's user, if `id` is an order's number. A user id may look like one, too.
async fn owner_of(id: &str, common: &Common) -> Result<Option<String>> {
    let Some(order) = OrderId::parse(id.to_ascii_lowercase()) else { return Ok(None) };
    let operator = Operator::new(&common.file.config)?;
    let reply = operator.send(operator.request(Method::GET, &["orders", order.as_str()])).await?;
    if reply.status() == StatusCode::NOT_FOUND {
        return Ok(None);
    }
    Ok(Some(text(&accepted(reply, common.json).await?.json::<Value>().await?["user"])))
}
