//! Controllers against a simulated origin, in steps of a millisecond.

use std::collections::VecDeque;

use super::*;

/// A page's kind and its time in milliseconds, for a request at a given second.
type Pages = fn(&mut fastrand::Rng, u64) -> (u64, u64);

struct Scene {
    workers: usize,
    pages: Pages,
    /// Requests a second, or `None` for a crowd without end.
    rate: Option<f64>,
    /// When each gateway gets its first request, in seconds.
    gateways: &'static [u64],
}

#[derive(Debug, Default)]
struct Outcome {
    busy: f64,
    /// Of time at the origin over time of service.
    slowdown_p99: f64,
    longest_wait_ms: u64,
    was_saturated: bool,
}

#[derive(Clone, Copy)]
struct Request {
    gateway: usize,
    kind: u64,
    load: usize,
    needs_ms: u64,
    sent_ms: u64,
}

fn play(scene: &Scene, seed: u64) -> Outcome {
    const END_MS: u64 = 60_000;
    let rng = &mut fastrand::Rng::with_seed(seed);
    let mut gateways: Vec<_> = scene.gateways.iter().map(|_| (Controller::default(), 0, VecDeque::new())).collect();
    let (mut backlog, mut serving) = (VecDeque::<Request>::new(), Vec::<(u64, Request)>::new());
    let (mut outcome, mut slowdowns, offset_ms) = (Outcome::default(), Vec::new(), rng.i64(0..10_000));
    for now_ms in 1..END_MS {
        for (_, request) in serving.extract_if(.., |(done_ms, _)| *done_ms <= now_ms) {
            let (controller, at_origin, _) = &mut gateways[request.gateway];
            let sample = Sample {
                kind: request.kind,
                load: request.load,
                sent_ns: request.sent_ms * MS,
                answered_ns: now_ms * MS,
            };
            controller.on_answer(sample, now_ms as i64 + offset_ms);
            *at_origin -= 1;
            slowdowns.push((now_ms - request.sent_ms) as f64 / request.needs_ms as f64);
        }
        if now_ms % 500 == 0 && gateways.len() > 1 {
            let times: Vec<_> = gateways.iter().flat_map(|gateway| gateway.0.usual_times()).collect();
            gateways.iter_mut().for_each(|gateway| gateway.0.hear_usual_times(&times));
        }
        for (gateway, (controller, at_origin, waiting)) in gateways.iter_mut().enumerate() {
            match scene.rate {
                Some(rate) => waiting.extend((rng.f64() < rate / 1000.0).then_some(now_ms)),
                None if now_ms > (1 + scene.gateways[gateway]) * 1000 => waiting.resize(5000, now_ms),
                // One visitor comes before the crowd.
                None if (gateway, now_ms) == (0, 1) => waiting.push_back(now_ms),
                None => {}
            }
            while *at_origin < controller.limit()
                && let Some(arrived_ms) = waiting.pop_front()
            {
                let (kind, needs_ms) = (scene.pages)(rng, now_ms / 1000);
                controller.on_send(now_ms * MS, *at_origin);
                *at_origin += 1;
                backlog.push_back(Request { gateway, kind, load: *at_origin, needs_ms, sent_ms: now_ms });
                outcome.longest_wait_ms = outcome.longest_wait_ms.max(now_ms - arrived_ms);
            }
            if !waiting.is_empty() {
                controller.on_waiting(now_ms * MS);
            }
            outcome.was_saturated |= controller.is_saturated(now_ms * MS);
        }
        while serving.len() < scene.workers
            && let Some(request) = backlog.pop_front()
        {
            serving.push((now_ms + request.needs_ms, request));
        }
        outcome.busy += serving.len() as f64 / scene.workers as f64 / END_MS as f64;
    }
    slowdowns.sort_by(f64::total_cmp);
    Outcome { slowdown_p99: slowdowns[slowdowns.len() * 99 / 100], ..outcome }
}

fn about(rng: &mut fastrand::Rng, ms: u64) -> u64 {
    ms + rng.u64(..=ms / 10)
}

#[test]
fn crowd_keeps_the_origin_busy_and_its_queue_short() {
    let crowd = |workers, pages, gateways| Scene { workers, pages, rate: None, gateways };
    let scenes: [(&str, Scene); 11] = [
        ("100 ms", crowd(4, |rng, _| (0, about(rng, 100)), &[0])),
        ("10 ms", crowd(4, |rng, _| (0, about(rng, 10)), &[0])),
        ("64 workers", crowd(64, |rng, _| (0, about(rng, 200)), &[0])),
        ("slows down", crowd(4, |rng, second| (0, about(rng, if second < 30 { 100 } else { 300 })), &[0])),
        ("speeds up", crowd(4, |rng, second| (0, about(rng, if second < 30 { 300 } else { 100 })), &[0])),
        ("many pages", crowd(4, |rng, _| (rng.u64(..), about(rng, 100)), &[0])),
        ("uneven pages", crowd(16, |rng, _| (0, rng.u64(100..200)), &[0])),
        ("slow, uneven pages", crowd(16, |rng, _| (0, rng.u64(600..1200)), &[0])),
        ("three gateways", crowd(4, |rng, _| (0, about(rng, 100)), &[0, 0, 0])),
        ("slows under three", crowd(4, |rng, second| (0, about(rng, if second < 11 { 100 } else { 300 })), &[0, 0, 0])),
        ("gateways that join late", crowd(4, |rng, _| (0, about(rng, 100)), &[0, 7, 18])),
    ];
    for (name, scene) in scenes {
        for seed in 0..3 {
            let outcome = play(&scene, seed);
            assert!(
                outcome.busy > 0.85 && outcome.slowdown_p99 < 5.5 && outcome.was_saturated,
                "{name}, seed {seed}: {outcome:?}"
            );
        }
    }
}

#[test]
fn quick_and_slow_pages_are_not_overload() {
    let mixes: [(&str, Pages); 6] = [
        ("a time for each page", |rng, _| rng.choice([(0, 5), (1, 50), (2, 500), (3, 5000)]).unwrap()),
        ("mostly slow pages", |rng, _| if rng.u8(..10) == 0 { (0, 5) } else { (1, 5000) }),
        ("one page, any time", |rng, _| (0, rng.u64(5..5000))),
        ("one page, mostly quick", |rng, _| (0, (5.0 * 1000_f64.powf(rng.f64())) as u64)),
        ("many pages, any time", |rng, _| (rng.u64(..), rng.u64(5..5000))),
        ("from quick pages to slow ones", |_, second| if second < 20 { (0, 5) } else { (1, 5000) }),
    ];
    for (name, pages) in mixes {
        for (seed, rate) in (0..30).zip([3.0, 20.0, 50.0].into_iter().cycle()) {
            let outcome = play(&Scene { workers: 10_000, pages, rate: Some(rate), gateways: &[0] }, seed);
            assert!(!outcome.was_saturated && outcome.longest_wait_ms < 10_000, "{name}, seed {seed}: {outcome:?}");
        }
    }
}
