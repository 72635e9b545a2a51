//! What must hold, for any bytes, of the code that parses them. libFuzzer drives these through `fuzz_targets/`,
//! and the test suite through seeded mutations of `seeds/`.

use std::mem::MaybeUninit;
use std::net::{IpAddr, Ipv4Addr};
use std::path::Path;
use std::sync::LazyLock;
use std::task::{Context, Poll, Waker};

use dropgate::config::Config;
use dropgate::edge::http1::head::{self, MOST_HEADERS, Parsed};
use dropgate::edge::listener::proxy_protocol;
use dropgate::gate::Signer;
use dropgate::gate::auth::claims;
use dropgate::gate::auth::jwt::{Jwt, JwtSecrets, Verifier};
use dropgate::gate::request::facts::{Facts, Peer};
use dropgate::gate::request::route::{self, Destination};

const NOW_SECONDS: i64 = 1_900_000_000;
const PROXY: IpAddr = IpAddr::V4(Ipv4Addr::new(10, 0, 0, 9));
const CLIENT: IpAddr = IpAddr::V4(Ipv4Addr::new(192, 0, 2, 99));

static CONFIG: LazyLock<Config> = LazyLock::new(|| {
    // This file is built as the crate in fuzz/, and as a module of the crate above it.
    let root = env!("CARGO_MANIFEST_DIR").trim_end_matches("/fuzz");
    Config::load(&Path::new(root).join("fuzz/dropgate.yaml")).unwrap()
});

fn facts<'a>(peer: IpAddr, name: &'a str, values: impl IntoIterator<Item = &'a [u8]>) -> Facts<'a> {
    let headers = values.into_iter().map(|value| (name, value));
    Facts::gather(&CONFIG, Peer { address: peer, tls: false }, "GET", b"/", headers)
}

/// The lane takes only requests that end at their first empty line, wherever the input is cut.
pub fn lane(input: &[u8]) {
    let mut rooms = [[const { MaybeUninit::uninit() }; MOST_HEADERS]; 2];
    let [room, spare] = &mut rooms;
    let Parsed::Plain(head) = head::parse(input, 1024, room) else { return };

    let text = String::from_utf8_lossy(&input[..head.length]).to_ascii_lowercase();
    let lines: Vec<&str> = text.trim_start_matches(['\r', '\n']).lines().collect();
    assert_eq!(lines.iter().position(|line| line.is_empty()), Some(lines.len() - 1));
    for line in &lines[1..lines.len() - 1] {
        let (name, value) = line.split_once(':').unwrap();
        assert!(!name.contains([' ', '\t']) && !line.contains(['\r', '\0']));
        assert!(name != "transfer-encoding" && (name != "content-length" || value.trim().parse() == Ok(0_u8)));
    }

    for cut in [head.length / 2, head.length - 2, head.length - 1] {
        assert!(matches!(head::parse(&input[..cut], 1024, spare), Parsed::Partial));
    }
    let alone = head::parse(&input[..head.length], 1024, spare);
    assert!(matches!(alone, Parsed::Plain(alone) if alone.length == head.length));

    Facts::gather(&CONFIG, Peer { address: PROXY, tls: false }, head.method, head.target, head.fields());
    if let Ok(Destination::Site) = route::parse(head.method, head.target, "/drop") {
        let path = String::from_utf8_lossy(head.target).replace("%64", "d").replace("/./", "/");
        assert!(!path.trim_start_matches('/').starts_with("drop/") || path.contains("..") || path.contains('%'));
    }
}

/// Exactly the tokens that were signed verify, and claims read as a general JSON parser reads them.
pub fn jwt(input: &[u8]) {
    const SIGNED: [&[u8]; 2] = [include_bytes!("seeds/jwt/hs256"), include_bytes!("seeds/jwt/eddsa")];
    static KEYS: LazyLock<(Verifier, JwtSecrets)> =
        LazyLock::new(|| (Verifier::within(1 << 20), JwtSecrets::new(&CONFIG)));
    let read = |json: &[u8]| claims::user(json, &CONFIG.auth, NOW_SECONDS as f64).ok();
    if let Some(jwt) = Jwt::split(input) {
        jwt.with_claims(read);
        assert_eq!(KEYS.0.verify(&jwt, &KEYS.1, &CONFIG.auth).is_ok(), SIGNED.contains(&input));
    }
    if let (Some(user), Ok(json)) = (read(input), serde_json::from_slice::<serde_json::Value>(input)) {
        assert_eq!(user.as_str(), json["sub"].as_str().map_or(json["sub"].to_string(), String::from));
        assert!(json["exp"].as_f64().unwrap() + CONFIG.auth.leeway_seconds > NOW_SECONDS as f64);
        assert!(json["aud"] == "shop" || json["aud"].as_array().unwrap().contains(&"shop".into()));
    }
}

/// Exactly the purchase token and the receipt that were signed are read, and only for their holder.
pub fn token(input: &[u8]) {
    static SIGNER: LazyLock<Signer> = LazyLock::new(|| Signer::new(&CONFIG.secrets));
    let now = NOW_SECONDS * 1000;
    for user in ["ann", "bob"] {
        let (token, receipt) = (include_bytes!("seeds/token/token"), include_bytes!("seeds/token/receipt"));
        assert_eq!(SIGNER.read_token("launch", "phone", user, input, now).is_some(), user == "ann" && input == token);
        assert_eq!(SIGNER.read_receipt("launch", user, input, now).is_some(), user == "ann" && input == receipt);
    }
}

/// The first login is the first cookie of that very name, whether cookies come in one header or one each.
pub fn cookie(input: &[u8]) {
    let pairs = || input.split(|byte| *byte == b';');
    let (joined, apart) = (facts(CLIENT, "cookie", [input]), facts(CLIENT, "cookie", pairs()));
    assert!(joined.logins().eq(apart.logins()) && joined.logins().count() <= 5);
    let is_plain = |value: &[u8]| !matches!(value, [b'"' | b'%' | b'b' | b'B', ..]);
    match pairs().find_map(|pair| pair.trim_ascii().strip_prefix(b"session=")) {
        Some([b'"', value @ .., b'"'] | value) if is_plain(value) => assert_eq!(joined.logins().next(), Some(value)),
        None if !pairs().any(|pair| pair.trim_ascii().starts_with(b"session")) => {
            assert!(joined.logins().next().is_none())
        }
        _ => {}
    }
}

/// Nothing that a client writes changes its address, and a list means the same on one line or several.
pub fn forwarded(input: &[u8]) {
    const NAME: &str = "x-forwarded-for";
    assert_eq!(facts(CLIENT, NAME, [input]).client, CLIENT);
    assert_eq!(facts(PROXY, NAME, [&[input, b", 192.0.2.99, 10.0.0.1"].concat()[..]]).client, CLIENT);
    assert_eq!(facts(PROXY, NAME, [input]).client, facts(PROXY, NAME, input.split(|byte| *byte == b',')).client);
}

/// A header is read to its last byte and no further.
pub fn proxy_header(input: &[u8]) {
    let read = |mut rest: &[u8]| {
        let length = rest.len();
        let polled = std::pin::pin!(proxy_protocol::read(&mut rest)).poll(&mut Context::from_waker(Waker::noop()));
        let Poll::Ready(client) = polled else { panic!("memory is always ready") };
        client.map(|client| (client, length - rest.len()))
    };
    let Some((client, length)) = read(input) else { return };
    match input {
        [b'P', ..] => assert_eq!(input.iter().position(|byte| *byte == b'\n'), Some(length - 1)),
        _ => assert_eq!(length, 16 + usize::from(u16::from_be_bytes([input[14], input[15]]))),
    }
    assert_eq!(read(&input[..length]), Some((client, length)));
    assert_eq!(read(&input[..length - 1]), None);
}
