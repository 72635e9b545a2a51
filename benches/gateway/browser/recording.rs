//! What Chromium sent on a visit, as benches/chromium/record.js saved it.

use std::collections::HashMap;
use std::sync::LazyLock;

use anyhow::{Result, ensure};
use rustls::crypto::{CryptoProvider, aws_lc_rs};
use serde::{Deserialize, Deserializer};

use super::hpack::Encoder;

/// In a recorded HEADERS frame, the weight is the last byte of the priority, and the header block follows it.
const WEIGHT_AT: usize = 13;

pub static RECORDING: LazyLock<Recording> =
    LazyLock::new(|| serde_json::from_str(include_str!("../../chromium/recording.json")).expect("record.js wrote it"));

#[derive(Clone, Copy, Debug, Deserialize, PartialEq)]
#[serde(rename_all = "lowercase")]
pub enum Kind {
    Page,
    Script,
    Style,
    /// A GET without cookies.
    Anonymous,
    /// A GET with cookies.
    Read,
    /// The same with a receipt.
    Poll,
    Post,
    /// A POST with a purchase token.
    Buy,
}

#[derive(Deserialize)]
pub struct Recording {
    pub chromium: String,
    client_hello: ClientHello,
    /// Everything before the first request: the preface, SETTINGS and WINDOW_UPDATE.
    #[serde(deserialize_with = "from_hex")]
    pub preface: Vec<u8>,
    requests: Vec<Recorded>,
}

#[derive(Deserialize)]
struct ClientHello {
    cipher_suites: Vec<u16>,
    groups: Vec<u16>,
}

#[derive(Deserialize)]
pub struct Recorded {
    kind: Kind,
    /// Chromium keeps requests without cookies on a connection of their own.
    pub connection: usize,
    #[serde(deserialize_with = "from_hex")]
    frame: Vec<u8>,
    pub fields: Vec<(String, String)>,
}

fn from_hex<'de, D: Deserializer<'de>>(input: D) -> Result<Vec<u8>, D::Error> {
    hex::decode(String::deserialize(input)?).map_err(serde::de::Error::custom)
}

impl Recorded {
    pub fn weight(&self) -> u8 {
        self.frame[WEIGHT_AT]
    }
}

impl Recording {
    pub fn request(&self, kind: Kind) -> &Recorded {
        self.requests.iter().find(|request| request.kind == kind).expect("each kind is recorded")
    }

    /// Chromium's cipher suites and groups in its order, as far as rustls has them. rustls then sends the same two
    /// key shares: X25519MLKEM768 and X25519.
    pub fn provider(&self) -> CryptoProvider {
        let (hello, all) = (&self.client_hello, aws_lc_rs::default_provider());
        let suite = |code: &u16| all.cipher_suites.iter().find(|one| u16::from(one.suite()) == *code).copied();
        let group = |code: &u16| aws_lc_rs::ALL_KX_GROUPS.iter().find(|one| u16::from(one.name()) == *code).copied();
        let cipher_suites = hello.cipher_suites.iter().filter_map(suite).collect();
        CryptoProvider { cipher_suites, kx_groups: hello.groups.iter().filter_map(group).collect(), ..all }
    }

    /// Fails unless the recorded headers, encoded here, give the very bytes that Chromium sent.
    pub fn check_encoder(&'static self) -> Result<()> {
        let mut encoders: HashMap<usize, Encoder> = HashMap::new();
        for request in &self.requests {
            let (encoder, mut block) = (encoders.entry(request.connection).or_default(), Vec::new());
            request.fields.iter().for_each(|(name, value)| encoder.write(&mut block, name, value));
            ensure!(block == request.frame[WEIGHT_AT + 1..], "Chromium encoded {:?} in another way", request.kind);
        }
        Ok(())
    }
}
