//! The fuzz targets, on their seeds and on seeded mutations of them.

#[path = "../../../fuzz/checks.rs"]
mod checks;

use std::{fs, path::Path};

use fastrand::Rng;

fn mutate(input: &mut Vec<u8>, other: &[u8], rng: &mut Rng) {
    let mut range = |length: usize| {
        let start = rng.usize(..=length);
        start..length.min(start + rng.usize(..2) * rng.usize(..20) + rng.usize(..2))
    };
    let (hole, piece) = (range(input.len()), range(other.len()));
    let filling = match rng.u8(..3) {
        0 => vec![rng.u8(..)],
        1 => vec![*rng.choice(b"\r\n\0\t :;,.=%/\"[]09").unwrap()],
        _ => other[piece].to_vec(),
    };
    input.splice(hole, filling);
}

fn drive(target: &str, check: fn(&[u8])) {
    let folder = Path::new(env!("CARGO_MANIFEST_DIR")).join("fuzz/seeds").join(target);
    let mut seeds: Vec<_> = fs::read_dir(folder).unwrap().map(|file| fs::read(file.unwrap().path()).unwrap()).collect();
    seeds.sort();
    let mut rng = Rng::with_seed(1);
    for _ in 0..20_000 {
        let mut input = rng.choice(&seeds).unwrap().clone();
        for _ in 0..rng.u8(..4) {
            mutate(&mut input, rng.choice(&seeds).unwrap(), &mut rng);
        }
        assert!(std::panic::catch_unwind(|| check(&input)).is_ok(), "input: {}", input.escape_ascii());
    }
}

macro_rules! targets {
    ($($test:ident: $target:ident),+ $(,)?) => {$(
        #[test]
        fn $test() {
            drive(stringify!($target), checks::$target);
        }
    )+};
}

targets! {
    lane_takes_only_requests_without_a_body: lane,
    only_signed_jwts_verify: jwt,
    only_signed_tokens_and_receipts_are_read: token,
    login_cookie_is_found_by_its_exact_name: cookie,
    client_cannot_choose_its_forwarded_address: forwarded,
    proxy_header_is_read_to_its_end_and_no_further: proxy_header,
}
