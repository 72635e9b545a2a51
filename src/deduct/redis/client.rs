//! One thread's Redis client: a connection of its own, and batches for each partition, so that a slow
//! node holds up only its own buyers.

use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;

use super::buckets::{Split, Total};
use super::buy::{self, BuyAttempt, BuyReply, Refused};
use super::fleet_limits::{FleetLimits, Throttled, allow_retries};
use super::link::Link;
use super::scripts::{APPEND, ENTER, ENTRIES, ORDERS};
use super::wire;
use crate::batch::{Batcher, in_groups};
use crate::config::services::Redis;
use crate::config::{Config, Sale};
use crate::domain::catalogue::Product;
use crate::domain::entries::{Entrant, Entry};
use crate::domain::ids::ProductId;
use crate::domain::layout::PARTITIONS;
use crate::domain::order::{Brief, Outcome, Purchase, Spender};
use crate::domain::store_error::{StoreError, StoreResult};
use crate::domain::terms::Mode;
use crate::live_sale::LiveSale;

/// Keeps one script to about a millisecond of Redis's time.
const BATCH: usize = 256;
/// After this many refills of a bucket that did not bring enough units, each further one waits for `POLL` first.
const EAGER_REFILLS: u32 = 2;
const POLL: Duration = Duration::from_millis(25);

/// One caller's arguments to a script, a line each, for a shelf of this sale.
struct ScriptCall {
    live: Arc<LiveSale>,
    text: String,
    backlog: usize,
}

struct Refill {
    live: Arc<LiveSale>,
    product: ProductId,
    bucket: u8,
    units: i64,
}

struct Partition {
    buy: Batcher<BuyAttempt, StoreResult<BuyReply>>,
    /// `None` if the shelf lacks the product, or has another bucket count for it than this gateway.
    orders: Batcher<ScriptCall, StoreResult<Option<String>>>,
    /// The user's entry, and how many entries Redis has.
    enter: Batcher<ScriptCall, StoreResult<(Option<Entry>, u64)>>,
}

pub struct RedisClient {
    link: Arc<Link>,
    partitions: [Partition; PARTITIONS],
    refill: Batcher<Refill, StoreResult<Total>>,
    pub limits: Batcher<(Arc<Config>, Spender), Result<(), Throttled>>,
    pub retries: Batcher<(Arc<Config>, Spender), ()>,
}

impl RedisClient {
    pub fn new(settings: &Redis, fleet: Arc<FleetLimits>) -> RedisClient {
        let link = Arc::new(Link::new(settings));
        RedisClient {
            link: link.clone(),
            partitions: std::array::from_fn(|partition| Partition {
                buy: by_sale(&link, partition, |attempt: &BuyAttempt| &attempt.live, buy::call),
                orders: by_sale(&link, partition, |ask: &ScriptCall| &ask.live, orders),
                enter: by_sale(&link, partition, |ask: &ScriptCall| &ask.live, enter),
            }),
            refill: Batcher::on(link.clone(), 4096, |link, asks| {
                in_groups(
                    asks,
                    |ask: &Refill| (ask.live.sale.id.clone(), ask.product.clone()),
                    move |asks| refill(link.clone(), asks),
                )
            }),
            retries: Batcher::on(link.clone(), BATCH, |link, asks| async move {
                allow_retries(&link, &asks).await.map(|()| vec![(); asks.len()])
            }),
            limits: Batcher::on((link, fleet), BATCH, |(link, fleet), asks| async move {
                Ok(fleet.charge(&link, &asks).await)
            }),
        }
    }

    /// Retries until there is an answer. The caller sets the deadline.
    pub async fn buy(
        &self,
        live: &Arc<LiveSale>,
        product: &Product,
        purchase: &Purchase,
        config: &Config,
    ) -> StoreResult<Outcome> {
        let layout = &live.sale.terms.layout;
        let bucket = layout.home_bucket(&product.id, &purchase.user);
        let partition = layout.partition(&product.id, bucket);
        let (units, seen) = (i64::from(purchase.quantity), live.view.followed(product, bucket));
        let mut total: Option<Total> = None;
        let mut refills = 0;
        loop {
            let Product { per_user, buckets, .. } = *product;
            let (backlog, guest_holds) = (config.bounds.backlog, config.policy.limits.guest_holds);
            let attempt =
                BuyAttempt { live: live.clone(), purchase: purchase.clone(), per_user, buckets, backlog, guest_holds };
            let (why, mut orders, unpaid) = match self.partitions[partition].buy.ask(attempt).await?? {
                BuyReply::Admitted(left) => {
                    left.into_iter().for_each(|left| live.view.show(product, bucket, seen, left));
                    return Ok(Outcome::Ordered { order: purchase.queued(), left });
                }
                BuyReply::Refused { why, orders, unpaid } => (why, orders, unpaid),
            };
            if let Some(order) = orders.iter().find(|order| order.id == purchase.id) {
                return Ok(Outcome::Ordered { order: *order, left: None });
            }
            orders.retain(|order| order.status.is_live());
            if let (Refused::Empty { left }, 1) = (why, product.buckets) {
                total = total.or(Some(Total { left, unpaid }));
            }
            // After the buckets are counted the shelf is asked once more, since a retry of this token may have won meanwhile.
            match (why, total.take().filter(|total| total.left < units)) {
                (Refused::Paused, _) => return Ok(Outcome::Paused),
                (Refused::Limit, _) => return Ok(Outcome::LimitReached { orders }),
                (Refused::GuestLimit, _) => return Ok(Outcome::GuestLimit),
                (Refused::Wait(delay), _) => tokio::time::sleep(delay).await,
                (Refused::Empty { .. }, Some(total)) => {
                    live.view.changed[partition].raise();
                    return Ok(Outcome::SoldOut { left: total.left.max(0), may_return: total.unpaid, orders });
                }
                (Refused::Empty { .. }, None) => {
                    if refills >= EAGER_REFILLS {
                        tokio::time::sleep(POLL).await;
                    }
                    total = Some(
                        self.refill
                            .ask(Refill { live: live.clone(), product: product.id.clone(), bucket, units })
                            .await??,
                    );
                }
                (Refused::Backlog, _) => return Err(StoreError::Overloaded),
                (Refused::NotReady, _) => return Err(StoreError::ShelfClosed),
            }
            refills += 1;
        }
    }

    pub async fn orders(&self, live: &Arc<LiveSale>, product: &str, user: &str) -> StoreResult<Vec<Brief>> {
        let layout = &live.sale.terms.layout;
        let (buyer, stock) = (wire::buyer_field(product, user).concat(), wire::stock_field(product).concat());
        let text = format!("{buyer}\n{stock}\n{}", layout.buckets(product));
        let shelf = &self.partitions[layout.partition_of_buyer(product, user)];
        let found = shelf.orders.ask(ScriptCall { live: live.clone(), text, backlog: 0 }).await??;
        Ok(wire::parse_orders(&found.ok_or(StoreError::ShelfClosed)?))
    }

    /// Waits until the ledger has stored the entry or its new choices, so a receipt is never for something that Redis
    /// could lose. Without `may_join` it only looks.
    pub async fn enter(
        &self,
        live: &Arc<LiveSale>,
        entrant: &Entrant,
        may_join: bool,
        backlog: usize,
    ) -> StoreResult<Option<Entry>> {
        let (mut queue, line) = (may_join && !entrant.withdraws, wire::entrant_line(entrant));
        if may_join && entrant.withdraws {
            let queued = self.queue(&live.sale, "withdraw", &entrant.user, backlog).await;
            queued.map_err(|error| StoreError::of(&error))?;
        }
        loop {
            let known = live.view.line().as_ref().map(|line| (line.standing.entries, line.standing.drawn));
            let (entries, drawn) = known.ok_or(StoreError::ShelfClosed)?;
            // The ledger takes no entry for a lottery that is drawn, whatever this gateway's clock or file says.
            let may_join = may_join && !(drawn.is_some() && live.sale.terms.mode == Mode::Lottery);
            let is_stored = |entry: &Entry| !may_join || entrant.is_met_by(entry);
            let ask = ScriptCall { live: live.clone(), text: format!("{}{line}", u8::from(queue)), backlog };
            match self.partitions[live.sale.terms.layout.home].enter.ask(ask).await?? {
                (None, copied) if !may_join && copied >= entries => return Ok(None),
                (Some(entry), _) if is_stored(&entry) => return Ok(Some(entry)),
                _ => tokio::time::sleep(POLL).await,
            }
            queue = false;
        }
    }

    pub async fn entries(&self, sale: &Sale, numbers: &[u64]) -> Result<Vec<Entry>> {
        let keys = self.link.keys.shelf(&sale.id, sale.terms.layout.home);
        let texts: Option<Vec<Option<String>>> = self.link.run(&ENTRIES, &keys, numbers).await?;
        let texts = texts.ok_or(StoreError::ShelfClosed)?;
        Ok(numbers.iter().zip(texts).map(|(number, text)| wire::parse_entry(*number, text.as_deref())).collect())
    }

    /// Queues a buyer's message for the ledger.
    pub async fn queue(&self, sale: &Sale, kind: &str, body: &str, backlog: usize) -> Result<()> {
        let queue = [self.link.keys.queue(sale.terms.layout.home)];
        let waiting: usize = self.link.query(redis::cmd("XLEN").arg(&queue[0])).await?;
        anyhow::ensure!(waiting < backlog, StoreError::Overloaded);
        self.link.run(&APPEND, &queue, &wire::QueueMessage::arguments(kind, &sale.id, body)).await
    }
}

fn by_sale<ScriptCall, BuyReply, Done>(
    link: &Arc<Link>,
    partition: usize,
    live: fn(&ScriptCall) -> &Arc<LiveSale>,
    call: fn(Arc<Link>, [String; 4], Vec<ScriptCall>) -> Done,
) -> Batcher<ScriptCall, StoreResult<BuyReply>>
where
    ScriptCall: Send + 'static,
    BuyReply: Send + 'static,
    Done: Future<Output = Result<Vec<BuyReply>>> + Send + 'static,
{
    Batcher::on(link.clone(), BATCH, move |link, asks| {
        let work =
            move |asks: Vec<ScriptCall>| call(link.clone(), link.keys.shelf(&live(&asks[0]).sale.id, partition), asks);
        in_groups(asks, move |ask: &ScriptCall| Arc::as_ptr(live(ask)) as usize, work)
    })
}

fn texts(asks: &[ScriptCall]) -> Vec<&str> {
    asks.iter().flat_map(|ask| ask.text.split('\n')).collect()
}

async fn orders(link: Arc<Link>, keys: [String; 4], asks: Vec<ScriptCall>) -> Result<Vec<Option<String>>> {
    link.run(&ORDERS, &keys[..1], texts(&asks)).await
}

async fn enter(link: Arc<Link>, keys: [String; 4], asks: Vec<ScriptCall>) -> Result<Vec<(Option<Entry>, u64)>> {
    let sale = &asks[0].live.sale;
    let args = (sale.id.as_str(), asks[0].backlog, sale.terms.makes_offers(), texts(&asks));
    let reply: Option<(u64, Vec<u64>, Vec<Option<String>>)> = link.run(&ENTER, &keys, args).await?;
    let (copied, numbers, choices) = reply.unwrap_or_default();
    let entry = |at: usize, number| wire::parse_entry(number, choices.get(at).and_then(Option::as_deref));
    Ok(numbers.into_iter().enumerate().map(|(at, number)| ((number > 0).then(|| entry(at, number)), copied)).collect())
}

async fn refill(link: Arc<Link>, asks: Vec<Refill>) -> Result<Vec<Total>> {
    let (sale, product) = (&asks[0].live.sale, &asks[0].product);
    let mut needs = [0; PARTITIONS];
    asks.iter().for_each(|ask| needs[usize::from(ask.bucket)] += ask.units);
    let total = Split { link: &link, sale: &sale.id, layout: &sale.terms.layout, product }.balance(&needs).await?;
    Ok(vec![total; asks.len()])
}
