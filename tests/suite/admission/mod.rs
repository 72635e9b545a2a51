//! The site's admission in a seeded simulation, against origins that stream, cache, pause and fail.
//!
//! Each seed varies the figures. `DROPGATE_SEEDS=100` runs that many, as `make simulate` does.

mod origin;
mod world;

use dropgate::domain::admission::Concurrency;
use fastrand::Rng;

use self::origin::{PLAIN, Shape, Trouble};
use self::world::{Seen, Traffic, World};

const UNEVEN: Shape = Shape { spread: 0.6, ..PLAIN };
const UNLIMITED: Shape = Shape { workers: 100_000, ..UNEVEN };
const SIXTEEN: Shape = Shape { workers: 16, page: 0.2, ..UNEVEN };
const CALM: Traffic = Traffic {
    before: 0.0,
    after: 0.0,
    starts: 20.0,
    pages: 1,
    calls: 1,
    polls: (0.0, 0.0),
    has_broken_path: false,
    scripts: 0,
    is_crowd: false,
    judged_for: 60.0,
};
const CROWD: Traffic = Traffic { pages: 4, is_crowd: true, judged_for: 30.0, ..CALM };

const fn steady(rate: f64) -> Traffic {
    Traffic { before: rate, after: rate, ..CALM }
}

fn quantile(times: &[f64], share: f64) -> f64 {
    let mut times = times.to_vec();
    times.sort_by(f64::total_cmp);
    times[((times.len() - 1) as f64 * share) as usize]
}

/// Runs `check` for each seed, on one gateway and on three, and names every run that fails.
fn for_each_run(check: impl Fn(u64, usize) -> Result<(), String>) {
    let seeds = std::env::var("DROPGATE_SEEDS").map_or(1, |seeds| seeds.parse().unwrap());
    let runs = (1..=seeds).flat_map(|seed| [(seed, 1), (seed, 3)]);
    let failed = |(seed, gateways)| Some(format!("seed {seed} on {gateways}: {}", check(seed, gateways).err()?));
    let failures: Vec<_> = runs.filter_map(failed).collect();
    assert!(failures.is_empty(), "{} runs fail:\n{}", failures.len(), failures.join("\n"));
}

/// Up to a fifth more or less.
fn vary(random: &mut Rng) -> f64 {
    0.8 + 0.4 * random.f64()
}

/// Nobody is refused or shown the room, and p95 is within half a second of that with the bound off.
fn does_no_harm(shape: Shape, traffic: Traffic) {
    for_each_run(|seed, gateways| {
        let scale = vary(&mut Rng::with_seed(seed));
        let scale = if shape.slow_share > 0.0 { 1.0 } else { scale };
        let shape = Shape { page: shape.page * scale, ..shape };
        [false, true].into_iter().try_for_each(|has_broken_path| {
            let traffic =
                Traffic { before: traffic.before / scale, after: traffic.after / scale, has_broken_path, ..traffic };
            let [on, off] =
                [Concurrency::Auto, Concurrency::Off].map(|bound| World::play(shape, traffic, gateways, bound, seed));
            let [p95, p95_off] = [&on, &off].map(|seen| quantile(&seen.page_times, 0.95));
            let holds = on.denials == 0 && p95 <= p95_off + 0.5;
            holds
                .then_some(())
                .ok_or(format!("{} denials, p95 {p95:.2} for {p95_off:.2}, broken path {has_broken_path}", on.denials))
        })
    });
}

/// A crowd of 3 to 100 times the capacity.
fn play_crowd(shape: Shape, traffic: Traffic, gateways: usize, seed: u64) -> Seen {
    let mut random = Rng::with_seed(seed);
    let shape = Shape { page: shape.page * vary(&mut random), ..shape };
    let visitors = shape.capacity() / (1.0 - shape.cached.0) / f64::from(1 + (traffic.pages - 1) * traffic.calls);
    let after = visitors * 3.0 * (100.0_f64 / 3.0).powf(random.f64());
    World::play(shape, Traffic { before: visitors * 0.2, after, ..traffic }, gateways, Concurrency::Auto, seed)
}

/// A holder's page takes at most 1.5 s or five times its idle time at p95, the origin is at least 70% busy, and
/// under 2% of admitted visitors' requests fail.
fn winner_gets_through(shape: Shape, traffic: Traffic) {
    for_each_run(|seed, gateways| {
        let seen = play_crowd(shape, traffic, gateways, seed);
        let (p95, idle) = (quantile(&seen.holder_times, 0.95), quantile(&seen.idle_times, 0.95));
        let failed = seen.admitted_failures as f64 / seen.admitted_requests as f64 - shape.flaky.0;
        let holds = p95 <= (5.0 * idle).max(1.5) && seen.busy >= 0.7 && failed < 0.02 + shape.flaky.0 / 2.0;
        holds.then_some(()).ok_or(format!("p95 {p95:.2} for {idle:.2}, busy {:.2}, failed {failed:.3}", seen.busy))
    });
}

macro_rules! rows {
    ($check:ident: $($name:ident: $shape:expr, $traffic:expr;)+) => {$(
        #[test]
        fn $name() {
            $check($shape, $traffic);
        }
    )+};
}

rows! { does_no_harm:
    calm_jump_to_200_pages_of_300_ms: Shape { page: 0.3, ..UNLIMITED }, Traffic { before: 3.0, after: 200.0, ..CALM };
    calm_jump_to_100_pages_of_1_s: Shape { page: 1.0, ..UNLIMITED }, Traffic { before: 2.0, after: 100.0, ..CALM };
    calm_twenty_calls_at_once: Shape { workers: 200, page: 0.15, ..PLAIN }, Traffic { calls: 20, ..steady(10.0) };
    calm_long_polls: Shape { workers: 32, page: 0.08, ..PLAIN }, Traffic { polls: (20.0, 0.0), ..steady(20.0) };
    calm_long_polls_and_few_pages: Shape { workers: 32, page: 0.08, ..PLAIN }, Traffic { polls: (20.0, 0.0), ..steady(1.0) };
    calm_one_path_from_10_ms_to_2_s: Shape { workers: 64, slow_share: 0.1, ..PLAIN }, steady(150.0);
    calm_pauses: Shape { workers: 50, pauses: true, ..PLAIN }, steady(120.0);
    calm_16_workers_at_70_percent: SIXTEEN, steady(56.0);
    calm_8_workers_at_85_percent: Shape { workers: 8, ..UNEVEN }, steady(68.0);
}

rows! { winner_gets_through:
    crowd_on_4_workers: PLAIN, CROWD;
    crowd_on_very_uneven_pages: Shape { spread: 1.2, ..PLAIN }, CROWD;
    crowd_before_the_start: PLAIN, Traffic { starts: 0.0, ..CROWD };
    crowd_on_128_workers: Shape { workers: 128, ..SIXTEEN }, CROWD;
    crowd_on_pages_of_1_s: Shape { page: 1.0, ..SIXTEEN }, CROWD;
    crowd_on_shared_cores: Shape { workers: 50, cores: 4, ..UNEVEN }, CROWD;
    crowd_on_streamed_pages: Shape { streams: true, ..SIXTEEN }, CROWD;
    crowd_with_a_third_cached_on_other_paths: Shape { cached: (0.33, false), ..SIXTEEN }, CROWD;
    crowd_with_a_third_cached_on_the_same_path: Shape { cached: (0.33, true), ..UNEVEN }, CROWD;
    crowd_with_four_fifths_cached_on_other_paths: Shape { cached: (0.8, false), ..UNEVEN }, CROWD;
    crowd_with_four_fifths_cached_on_the_same_path: Shape { cached: (0.8, true), ..SIXTEEN }, CROWD;
    crowd_with_nineteen_in_twenty_cached: Shape { cached: (0.95, true), ..PLAIN }, Traffic { pages: 10, ..CROWD };
    crowd_with_four_fifths_from_a_slow_cache: Shape { cached: (0.8, true), cached_time: 0.02, ..SIXTEEN }, CROWD;
    crowd_on_an_origin_that_sheds_load: Shape { sheds: true, ..SIXTEEN }, CROWD;
    crowd_on_4_workers_that_shed_load: Shape { sheds: true, ..PLAIN }, CROWD;
    crowd_after_a_hang: Shape { trouble: Trouble::Hangs, ..SIXTEEN }, CROWD;
    crowd_after_errors: Shape { trouble: Trouble::Fails, ..SIXTEEN }, CROWD;
    crowd_on_4_workers_after_a_hang: Shape { trouble: Trouble::Hangs, ..PLAIN }, CROWD;
    crowd_on_pages_that_become_six_times_slower: Shape { trouble: Trouble::Slows(6.0), ..SIXTEEN }, CROWD;
    crowd_on_4_workers_that_become_six_times_slower: Shape { trouble: Trouble::Slows(6.0), ..PLAIN }, CROWD;
    crowd_with_long_polls: SIXTEEN, Traffic { polls: (0.0, 0.33), ..CROWD };
    crowd_on_a_headless_shop: Shape { page: 0.05, ..SIXTEEN }, Traffic { calls: 10, ..CROWD };
    crowd_on_an_origin_that_fails_now_and_then: Shape { flaky: (0.05, false), ..SIXTEEN }, CROWD;
    crowd_on_an_origin_that_fails_rarely: Shape { flaky: (0.01, true), ..SIXTEEN }, CROWD;
    crowd_on_a_balancer_with_a_tenth_of_its_servers_down: Shape { flaky: (0.1, true), ..SIXTEEN }, CROWD;
    crowd_with_a_path_that_always_fails: SIXTEEN, Traffic { has_broken_path: true, ..CROWD };
}

#[test]
fn scripts_in_the_crowd_cost_visitors_less_than_a_fifth() {
    for_each_run(|seed, gateways| {
        // The line moves in waves, so its pace needs a longer time than a page does.
        let [without, with] =
            [0, 120].map(|scripts| play_crowd(SIXTEEN, Traffic { scripts, judged_for: 90.0, ..CROWD }, gateways, seed));
        let [page, page_with] = [&without, &with].map(|seen| quantile(&seen.page_times, 0.5));
        let holds = page_with <= 1.2 * page && with.let_in as f64 >= 0.8 * without.let_in as f64;
        holds
            .then_some(())
            .ok_or(format!("pages {page_with:.2} for {page:.2}, {} let in for {}", with.let_in, without.let_in))
    });
}
