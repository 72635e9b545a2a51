//! One buyer's requests, one at a time: entry, waiting for the turn, token, purchase, confirmation.

use std::time::{Duration, Instant};

use aws_lc_rs::digest;
use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use compact_str::CompactString;
use serde::{Deserialize, Serialize};

use super::{Client, wire};

/// The code of a step that got no reply of the buyer API.
pub const NO_REPLY: &str = "no_reply";
const SHORT_WAIT: Duration = Duration::from_millis(200);
const LONGEST_WAIT: Duration = Duration::from_secs(60);
const MAX_HASHES: u64 = 100_000_000;

/// The product that a buyer wants, with its paths built once.
#[derive(Clone, Debug)]
pub struct Goal {
    needs_entry: bool,
    enter: String,
    entry: String,
    entry_challenge: String,
    token: String,
    token_challenge: String,
    buy: String,
    orders: String,
}

impl Goal {
    pub fn new(prefix: &str, sale: &str, product: &str) -> Self {
        let product = wire::product_path(prefix, sale, product);
        let sale = wire::sale_path(prefix, sale);
        Self {
            needs_entry: false,
            enter: format!("{sale}/entry"),
            entry: format!("{sale}/entry"),
            entry_challenge: format!("{sale}/challenge"),
            token: format!("{product}/token"),
            token_challenge: format!("{product}/challenge"),
            buy: format!("{product}/buy"),
            orders: format!("{product}/orders"),
        }
    }

    /// For a queue, a lottery or a reservation: enter first, and wait for the turn.
    pub fn with_entry(self) -> Self {
        Self { needs_entry: true, ..self }
    }

    /// For a lottery of several products. `product` must need no escaping.
    pub fn with_choice(self, product: &str) -> Self {
        Self { enter: format!("{}?product={product}", self.entry), ..self.with_entry() }
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum BuyerResult {
    /// The ledger confirmed this order.
    Won(String),
    /// The code of the last refusal.
    Lost(CompactString),
}

/// What a buyer does after a reply.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Next {
    /// Go on at once.
    Now,
    /// The page goes on by itself after this long: a poll, or a request whose outcome is unknown.
    Wait(Duration),
    /// Refused for now, with the `Retry-After` if there was one. Another step is another click.
    Click(Duration),
    Done(BuyerResult),
}

#[derive(Clone, Debug)]
pub struct BuyerStep {
    pub code: CompactString,
    pub latency: Duration,
    pub next: Next,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum BuyerStage {
    Enter,
    Poll,
    Token,
    Buy,
    Confirm,
}

/// The fields of any reply that a buyer reads.
#[derive(Default, Deserialize)]
#[serde(default)]
struct ReplyFields {
    code: CompactString,
    receipt: Option<Box<str>>,
    token: Option<Box<str>>,
    order: Option<String>,
    status: CompactString,
    orders: Option<Vec<ReplyFields>>,
    turn: bool,
    state: CompactString,
    may_return: Option<bool>,
    poll_after: Option<f64>,
}

impl ReplyFields {
    fn read(body: &[u8]) -> Self {
        let answer = serde_json::from_slice::<Self>(body).ok().filter(|answer| !answer.code.is_empty());
        answer.unwrap_or_else(|| Self { code: NO_REPLY.into(), ..Self::default() })
    }
}

#[derive(Debug)]
pub struct Buyer {
    authorization: Box<str>,
    stage: BuyerStage,
    /// The last request was refused for want of a proof of work.
    challenged: bool,
    /// A purchase may have gone through unseen, so only its own token can settle the matter.
    unsure: bool,
    solution: Option<Box<str>>,
    receipt: Option<Box<str>>,
    token: Option<Box<str>>,
    order: String,
}

impl Buyer {
    /// `login` is the buyer's JWT.
    pub fn new(goal: &Goal, login: &str) -> Self {
        Self {
            authorization: format!("Bearer {login}").into(),
            stage: if goal.needs_entry { BuyerStage::Enter } else { BuyerStage::Token },
            challenged: false,
            unsure: false,
            solution: None,
            receipt: None,
            token: None,
            order: String::new(),
        }
    }

    /// Sends the next request. The client may differ from step to step.
    pub async fn step(&mut self, goal: &Goal, client: &mut Client) -> BuyerStep {
        let (method, path) = match self.stage {
            BuyerStage::Enter if self.challenged => ("GET", &goal.entry_challenge),
            BuyerStage::Token if self.challenged => ("GET", &goal.token_challenge),
            BuyerStage::Enter => ("POST", &goal.enter),
            BuyerStage::Poll => ("GET", &goal.entry),
            BuyerStage::Token => ("POST", &goal.token),
            BuyerStage::Buy => ("POST", &goal.buy),
            BuyerStage::Confirm => ("GET", &goal.orders),
        };
        let carried =
            [("X-Drop-Entry", &self.receipt), ("X-Drop-Challenge", &self.solution), ("X-Drop-Token", &self.token)];
        let mut headers = vec![("Authorization", &*self.authorization)];
        headers.extend(carried.iter().filter_map(|(name, value)| Some((*name, value.as_deref()?))));

        let started = Instant::now();
        let reply = client.send(method, path, &headers).await.ok();
        let latency = started.elapsed();
        let retry_after = reply.as_ref().and_then(|reply| reply.retry_after).unwrap_or_default().min(LONGEST_WAIT);
        let body = reply.map(|reply| reply.body).unwrap_or_default();
        let answer = ReplyFields::read(&body);
        let code = answer.code.clone();

        let next = if self.challenged && code == "ok" {
            self.challenged = false;
            self.solution = tokio::task::spawn_blocking(move || solve(&body)).await.ok().flatten();
            if self.solution.is_some() { Next::Now } else { Next::Done(BuyerResult::Lost("challenge_required".into())) }
        } else {
            self.hear(answer, retry_after)
        };
        BuyerStep { code, latency, next }
    }

    /// Makes one of the page's own requests, which leaves the purchase where it is. It is done once it has a reply
    /// that is not worth repeating it for.
    pub(super) async fn fetch(&mut self, method: &str, path: &str, client: &mut Client) -> BuyerStep {
        let mut headers = vec![("Authorization", &*self.authorization)];
        headers.extend(self.receipt.as_deref().map(|receipt| ("X-Drop-Entry", receipt)));
        let started = Instant::now();
        let reply = client.send(method, path, &headers).await.ok();
        let latency = started.elapsed();
        let answer = ReplyFields::read(reply.as_ref().map_or(&[], |reply| &reply.body));
        self.receipt = answer.receipt.or(self.receipt.take());
        // A script, or a compressed reply, has no code to read.
        let code = if reply.as_ref().is_some_and(|reply| reply.status == 200) { "ok".into() } else { answer.code };
        let retry_after = reply.and_then(|reply| reply.retry_after).unwrap_or_default();
        let next = match code.as_str() {
            "unavailable" | "rate_limited" | "try_again" | NO_REPLY => {
                Next::Wait(retry_after.clamp(SHORT_WAIT, LONGEST_WAIT))
            }
            _ => Next::Now,
        };
        BuyerStep { code, latency, next }
    }

    fn hear(&mut self, answer: ReplyFields, retry_after: Duration) -> Next {
        let later = Next::Wait(retry_after.max(SHORT_WAIT));
        let clicking = matches!(self.stage, BuyerStage::Token | BuyerStage::Buy);
        match (self.stage, answer.code.as_str()) {
            (BuyerStage::Enter, "ok") => {
                (self.receipt, self.solution) = (answer.receipt, None);
                self.go(BuyerStage::Poll)
            }
            (BuyerStage::Poll, "ok") => self.hear_place(&answer),
            (BuyerStage::Token, "ok") => {
                (self.token, self.solution) = (answer.token, None);
                self.go(BuyerStage::Buy)
            }
            (BuyerStage::Buy, "ordered") => {
                (self.order, self.unsure) = (answer.order.unwrap_or_default(), false);
                self.hear_status(&answer.status)
            }
            (BuyerStage::Confirm, "ok") => {
                match answer.orders.iter().flatten().find(|listed| listed.order.as_ref() == Some(&self.order)) {
                    Some(listed) => self.hear_status(&listed.status),
                    // Redis lost the order before the ledger had it. Its token brings it back.
                    None => self.go(BuyerStage::Buy),
                }
            }
            (_, "unavailable" | NO_REPLY) => {
                self.unsure |= self.stage == BuyerStage::Buy;
                later
            }
            (BuyerStage::Enter | BuyerStage::Token, "challenge_required")
                if self.solution.is_none() && !self.challenged =>
            {
                self.challenged = true;
                Next::Now
            }
            (BuyerStage::Buy, "bad_token") => self.start_over(),
            (_, "rate_limited" | "try_again" | "paused" | "not_open" | "not_your_turn") => {
                if clicking && !self.unsure {
                    Next::Click(retry_after)
                } else {
                    later
                }
            }
            (_, "sold_out") if clicking && answer.may_return == Some(true) => {
                self.unsure = false;
                Next::Click(retry_after)
            }
            _ => Next::Done(BuyerResult::Lost(answer.code)),
        }
    }

    fn hear_place(&mut self, answer: &ReplyFields) -> Next {
        let gone = answer.state == "sold_out" && answer.may_return != Some(true);
        if gone || answer.state == "closed" {
            Next::Done(BuyerResult::Lost(answer.state.clone()))
        } else if answer.turn && answer.state != "upcoming" {
            self.go(BuyerStage::Token)
        } else {
            let asked = answer.poll_after.and_then(|seconds| Duration::try_from_secs_f64(seconds).ok());
            Next::Wait(asked.unwrap_or_default().clamp(SHORT_WAIT, LONGEST_WAIT))
        }
    }

    fn hear_status(&mut self, status: &str) -> Next {
        match status {
            "queued" => {
                self.stage = BuyerStage::Confirm;
                Next::Wait(SHORT_WAIT)
            }
            "held" | "paid" => Next::Done(BuyerResult::Won(std::mem::take(&mut self.order))),
            _ => self.start_over(),
        }
    }

    fn go(&mut self, stage: BuyerStage) -> Next {
        self.stage = stage;
        Next::Now
    }

    fn start_over(&mut self) -> Next {
        (self.stage, self.token, self.unsure) = (BuyerStage::Token, None, false);
        Next::Click(Duration::ZERO)
    }
}

#[derive(Deserialize, Serialize)]
struct Puzzle {
    algorithm: String,
    challenge: String,
    salt: String,
    signature: String,
    #[serde(skip_serializing)]
    maxnumber: u64,
    #[serde(default)]
    number: u64,
}

/// The value of `X-Drop-Challenge` that answers the body of a challenge reply.
pub fn solve(body: &[u8]) -> Option<Box<str>> {
    let mut puzzle: Puzzle = serde_json::from_slice(body).ok()?;
    let wanted = hex::decode(&puzzle.challenge).ok()?;
    let mut text = puzzle.salt.clone();
    puzzle.number = (0..=puzzle.maxnumber.min(MAX_HASHES)).find(|number| {
        text.truncate(puzzle.salt.len());
        text.push_str(itoa::Buffer::new().format(*number));
        digest::digest(&digest::SHA256, text.as_bytes()).as_ref() == wanted
    })?;
    Some(STANDARD.encode(serde_json::to_vec(&puzzle).ok()?).into())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn hear(buyer: &mut Buyer, body: &str) -> Next {
        buyer.hear(serde_json::from_str(body).unwrap(), Duration::from_secs(1))
    }

    fn buyer_with_token() -> Buyer {
        let mut buyer = Buyer::new(&Goal::new("/drop", "launch", "phone"), "jwt");
        assert_eq!(hear(&mut buyer, r#"{"code":"ok","token":"first"}"#), Next::Now);
        buyer
    }

    #[test]
    fn an_unknown_outcome_is_settled_with_the_same_token_and_costs_no_click() {
        let mut buyer = buyer_with_token();
        let second = Duration::from_secs(1);
        assert_eq!(hear(&mut buyer, r#"{"code":"rate_limited"}"#), Next::Click(second));
        assert_eq!(hear(&mut buyer, r#"{"code":"unavailable"}"#), Next::Wait(second));
        assert_eq!(hear(&mut buyer, r#"{"code":"rate_limited"}"#), Next::Wait(second));
        assert_eq!((buyer.stage, buyer.token.as_deref()), (BuyerStage::Buy, Some("first")));
    }

    #[test]
    fn a_queued_order_is_no_win_and_is_bought_again_if_it_vanishes() {
        let mut buyer = buyer_with_token();
        assert_eq!(hear(&mut buyer, r#"{"code":"ordered","order":"o","status":"queued"}"#), Next::Wait(SHORT_WAIT));
        assert_eq!(hear(&mut buyer, r#"{"code":"ok","orders":[]}"#), Next::Now);
        assert_eq!((buyer.stage, buyer.token.as_deref()), (BuyerStage::Buy, Some("first")));
        let won = hear(&mut buyer, r#"{"code":"ordered","order":"o","status":"held"}"#);
        assert_eq!(won, Next::Done(BuyerResult::Won("o".into())));
    }
}
