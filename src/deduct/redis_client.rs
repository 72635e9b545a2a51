//! One thread's way to Redis: a connection of its own, and batches for each partition, so that a slow
//! node holds up only its own buyers.

use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;

use super::buckets::{Split, Total};
use super::buy::{self, Answer, Bid};
use super::fleet_limits::{FleetLimits, Throttled};
use super::link::Link;
use super::scripts::{ENTER, ORDERS};
use super::wire;
use crate::batch::{Batcher, in_groups};
use crate::config::Config;
use crate::config::services::Redis;
use crate::domain::catalogue::Product;
use crate::domain::ids::{ProductId, UserId};
use crate::domain::layout::PARTITIONS;
use crate::domain::order::{Brief, Outcome, Purchase, Spender, Status};
use crate::domain::terms::Mode;
use crate::live_sale::LiveSale;

/// Keeps one script to about a millisecond of Redis's time.
const BATCH: usize = 256;
/// Refills that may come up short before the buyer rests, while stock is on hold or contended.
const EAGER_REFILLS: u32 = 2;
const POLL: Duration = Duration::from_millis(25);

/// One caller's arguments to a script, a line each, for a shelf of this sale.
struct Ask {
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
    buy: Batcher<Bid, Option<Answer>>,
    /// `None` within for a product that the shelf does not have as this gateway thinks.
    orders: Batcher<Ask, Option<Option<String>>>,
    /// The user's number or 0, and how many entries Redis has.
    enter: Batcher<Ask, Option<(u64, u64)>>,
}

pub struct RedisClient {
    partitions: [Partition; PARTITIONS],
    refill: Batcher<Refill, Option<Total>>,
    pub limits: Batcher<(Arc<Config>, Spender), Result<(), Throttled>>,
}

impl RedisClient {
    pub fn new(settings: &Redis, fleet: Arc<FleetLimits>) -> RedisClient {
        let link = Arc::new(Link::new(settings));
        RedisClient {
            partitions: std::array::from_fn(|partition| Partition {
                buy: by_sale(&link, partition, |bid: &Bid| &bid.live, buy::call),
                orders: by_sale(&link, partition, |ask: &Ask| &ask.live, orders),
                enter: by_sale(&link, partition, |ask: &Ask| &ask.live, enter),
            }),
            refill: Batcher::on(link.clone(), 4096, |link, asks| {
                in_groups(
                    asks,
                    |ask: &Refill| (ask.live.sale.id.clone(), ask.product.clone()),
                    move |asks| refill(link.clone(), asks),
                )
            }),
            limits: Batcher::on((link, fleet), BATCH, |(link, fleet), asks| async move {
                Ok(fleet.charge(&link, &asks).await)
            }),
        }
    }

    /// Goes on until there is an answer; the caller sets the deadline.
    pub async fn buy(
        &self,
        live: &Arc<LiveSale>,
        product: &Product,
        purchase: &Purchase,
        backlog: usize,
    ) -> Option<Outcome> {
        let layout = &live.sale.terms.layout;
        let bucket = layout.home_bucket(&product.id, &purchase.user);
        let partition = layout.partition(&product.id, bucket);
        let (units, seen) = (i64::from(purchase.quantity), live.view.followed(product, bucket));
        let mut total: Option<Total> = None;
        for refills in 0.. {
            let Product { per_user, buckets, .. } = *product;
            let bid = Bid { live: live.clone(), purchase: purchase.clone(), per_user, buckets, backlog };
            let (why, orders, number, unpaid) = match self.partitions[partition].buy.ask(bid).await?? {
                Answer::Admitted(left) => {
                    left.into_iter().for_each(|left| live.view.show(product, bucket, seen, left));
                    let order =
                        Brief { id: purchase.id, status: Status::Queued, quantity: purchase.quantity, pay_by: 0 };
                    return Some(Outcome::Ordered { order, left });
                }
                Answer::Refused { why, orders, figure, unpaid } => (why, orders, figure, unpaid),
            };
            let mut orders = wire::parse_orders(&orders);
            if let Some(order) = orders.iter().find(|order| order.id == purchase.id) {
                return Some(Outcome::Ordered { order: *order, left: None });
            }
            orders.retain(|order| order.status.is_live());
            total = total.or((product.buckets == 1).then_some(Total { left: number, unpaid }));
            // The shelf is asked once more after the count, in case this very token won meanwhile.
            match (why.as_str(), total.take().filter(|total| total.left < units)) {
                ("paused", _) => return Some(Outcome::Paused),
                ("limit", _) => return Some(Outcome::LimitReached { orders }),
                ("wait", _) => tokio::time::sleep(Duration::from_millis(number.unsigned_abs())).await,
                ("empty", Some(total)) => {
                    live.view.nudges[partition].raise();
                    return Some(Outcome::SoldOut { left: total.left.max(0), may_return: total.unpaid, orders });
                }
                ("empty", None) => {
                    if refills >= EAGER_REFILLS {
                        tokio::time::sleep(POLL).await;
                    }
                    total = Some(
                        self.refill
                            .ask(Refill { live: live.clone(), product: product.id.clone(), bucket, units })
                            .await??,
                    );
                }
                _ => break,
            }
        }
        None
    }

    pub async fn orders(&self, live: &Arc<LiveSale>, product: &str, user: &str) -> Option<Vec<Brief>> {
        let layout = &live.sale.terms.layout;
        let text = format!("b:{product}\t{user}\ns:{product}\n{}", layout.buckets(product));
        let shelf = &self.partitions[layout.partition_of_buyer(product, user)];
        Some(wire::parse_orders(&shelf.orders.ask(Ask { live: live.clone(), text, backlog: 0 }).await???))
    }

    /// Waits until the ledger has numbered the entry, so a receipt is never for one that Redis could lose.
    pub async fn enter(
        &self,
        live: &Arc<LiveSale>,
        user: &UserId,
        may_join: bool,
        backlog: usize,
    ) -> Option<Option<u64>> {
        let mut queue = may_join;
        loop {
            let (entries, drawn) =
                live.view.line().as_ref().map(|line| (line.standing.entries, line.standing.drawn))?;
            // The ledger takes no entry for a lottery that is drawn, whatever this gateway's clock or file says.
            let may_join = may_join && !(drawn.is_some() && live.sale.terms.mode == Mode::Lottery);
            let ask = Ask { live: live.clone(), text: format!("{}{user}", u8::from(queue)), backlog };
            match self.partitions[live.sale.terms.layout.home].enter.ask(ask).await?? {
                (0, copied) if !may_join && copied >= entries => return Some(None),
                (0, _) => tokio::time::sleep(POLL).await,
                (number, _) => return Some(Some(number)),
            }
            queue = false;
        }
    }
}

fn by_sale<Ask, Answer, Done>(
    link: &Arc<Link>,
    partition: usize,
    live: fn(&Ask) -> &Arc<LiveSale>,
    call: fn(Arc<Link>, [String; 4], Vec<Ask>) -> Done,
) -> Batcher<Ask, Option<Answer>>
where
    Ask: Send + 'static,
    Answer: Send + 'static,
    Done: Future<Output = Result<Vec<Answer>>> + Send + 'static,
{
    Batcher::on(link.clone(), BATCH, move |link, asks| {
        let work = move |asks: Vec<Ask>| call(link.clone(), link.keys.shelf(&live(&asks[0]).sale.id, partition), asks);
        in_groups(asks, move |ask: &Ask| Arc::as_ptr(live(ask)) as usize, work)
    })
}

fn texts(asks: &[Ask]) -> Vec<&str> {
    asks.iter().flat_map(|ask| ask.text.split('\n')).collect()
}

async fn orders(link: Arc<Link>, keys: [String; 4], asks: Vec<Ask>) -> Result<Vec<Option<String>>> {
    link.run(&ORDERS, &keys[..1], texts(&asks)).await
}

async fn enter(link: Arc<Link>, keys: [String; 4], asks: Vec<Ask>) -> Result<Vec<(u64, u64)>> {
    let reply: Option<(u64, Vec<u64>)> =
        link.run(&ENTER, &keys, (asks[0].live.sale.id.as_str(), asks[0].backlog, texts(&asks))).await?;
    let (copied, numbers) = reply.unwrap_or_default();
    Ok(numbers.into_iter().map(|number| (number, copied)).collect())
}

async fn refill(link: Arc<Link>, asks: Vec<Refill>) -> Result<Vec<Total>> {
    let (sale, product) = (&asks[0].live.sale, &asks[0].product);
    let mut needs = [0; PARTITIONS];
    asks.iter().for_each(|ask| needs[usize::from(ask.bucket)] += ask.units);
    let total = Split { link: &link, sale: &sale.id, layout: &sale.terms.layout, product }.balance(&needs).await?;
    Ok(vec![total; asks.len()])
}
