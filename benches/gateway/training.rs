//! The traffic that a profile-guided build learns from: the crowd that `dropgate rehearse` plays, and visitors who
//! browse a mixed site. It shares no client, request or page with the rows, so the rows do not score what was learnt.

use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Result, ensure};
use dropgate::loadgen::{Client, Crowd, Goal, Line, SalePage, Target};
use futures_util::stream::{self, StreamExt, TryStreamExt};

use crate::servers::Redis;
use crate::shop::{self, LOGINS, Shop, User};
use crate::subjects::{self, Gateway, block_on};

const DROP: &str = "drop";
const QUEUE: &str = "line";
const PRODUCTS: usize = 500;
const PEOPLE: u32 = 4000;
const SITE_VISITORS: usize = 1500;
const PAGES_EACH: usize = 8;
const PAGE_SIZES: [usize; 5] = [700, 5000, 14_000, 40_000, 150_000];

pub fn run(binary: &Path) -> Result<()> {
    let (origin, redis) = (subjects::origin(&PAGE_SIZES)?, Redis::start());
    let shop = Shop { origin: Some(origin.http.address), ..Shop::new(PRODUCTS, 6) };
    for has_redis in [false, true] {
        let mut settings = subjects::settings(&shop);
        settings["sales"] = vec![subjects::sale(DROP), subjects::sale(QUEUE)].into();
        (settings["sales"][1]["mode"], settings["sales"][1]["admit"]) = ("queue".into(), "1/min".into());
        settings["auth"]["cookie"] = shop::LOGIN_COOKIE.into();
        if has_redis {
            settings["redis"] = redis.url().into();
        }
        let gateway = Gateway::open(binary, &shop, &settings)?;
        let (plain, tls) = (&gateway.subject.http, &gateway.subject.https_as_chromium()?);
        block_on(async {
            for (nth, (target, in_browsers)) in (0..).zip([(tls, true), (plain, false), (tls, false)]) {
                buy(target, in_browsers, nth * 2 * PEOPLE).await?;
            }
            wait_in_line(tls).await?;
            browse(tls).await?;
            browse(plain).await
        })??;
    }
    Ok(())
}

fn crowd(target: &Target, sale: &str) -> Crowd {
    Crowd {
        target: target.clone(),
        goals: (0..PRODUCTS).map(|product| Goal::new("/drop", sale, &shop::product_id(product))).collect(),
        people: PEOPLE,
        bots: 10,
        clicks: 8,
        within: Duration::from_millis(500),
        think: Duration::from_millis(20),
        connections: 500,
        timeout: Duration::from_secs(30),
        seed: 1,
    }
}

fn login(account: u32) -> String {
    LOGINS.sign(&User::new(account as usize).claims())
}

/// Outside browsers the crowd shares its connections, as it does behind a CDN.
async fn buy(target: &Target, in_browsers: bool, first_account: u32) -> Result<()> {
    let (crowd, login) = (crowd(target, DROP), |account| login(first_account + account));
    let tally = if in_browsers {
        crowd.play_in_browsers(&SalePage::new("/drop", DROP, None), &Arc::default(), login, |_| {}).await
    } else {
        crowd.play(login, |_| {}).await
    };
    println!("{:.1?}: {:?}", tally.elapsed, tally.codes);
    ensure!(tally.codes.contains_key("sold_out"), "the crowd did not reach the end of the stock");
    Ok(())
}

/// Nobody's turn comes.
async fn wait_in_line(target: &Target) -> Result<()> {
    let page = SalePage::new("/drop", QUEUE, Some(Line { units: Vec::new(), between_turns: Duration::ZERO }));
    let crowd = Crowd { people: PEOPLE / 2, bots: 100, ..crowd(target, QUEUE) };
    let tally = crowd.play_in_browsers(&page, &Arc::default(), login, |_| {}).await;
    println!("{:.1?}: {:?}", tally.elapsed, tally.codes);
    ensure!(tally.codes.contains_key("ok"), "nobody entered the queue");
    Ok(())
}

async fn browse(target: &Target) -> Result<()> {
    let visit = async |number: usize| {
        let (mut client, mut random) =
            (Client::browser(target, &Arc::default()), fastrand::Rng::with_seed(number as u64));
        let mut cookie = format!("_ga=GA1.1.{}", random.u32(..));
        if number.is_multiple_of(4) {
            cookie += &format!("; {}={}", shop::LOGIN_COOKIE, login(number as u32));
        }
        for _ in 0..PAGES_EACH {
            let kind = if random.u32(..4) == 0 { "proxied" } else { "cached" };
            let path = format!("/{kind}/{}.html", PAGE_SIZES[random.usize(..PAGE_SIZES.len())]);
            let mut headers = vec![("sec-fetch-dest", "document"), ("cookie", &*cookie)];
            headers.extend((random.u32(..6) == 0).then_some(("if-none-match", subjects::PAGE_TAG)));
            let status = client.send("GET", &path, &headers).await?.status;
            ensure!(matches!(status, 200 | 304 | 503), "{path} got {status}");
        }
        Ok(())
    };
    stream::iter(0..SITE_VISITORS).map(visit).buffer_unordered(32).try_collect().await
}
