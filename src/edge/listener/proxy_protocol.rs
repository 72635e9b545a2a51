//! Reads the PROXY protocol's header, version 1 or 2, and not a byte beyond it.

use std::net::IpAddr;

use ppp::{HeaderResult, v1, v2};
use tokio::io::{AsyncRead, AsyncReadExt};

/// Shorter than any header of either version.
const SHORTEST: usize = 15;
const LONGEST_V1: usize = 107;
const FIXED_V2: usize = 16;
const LONGEST_V2: usize = 4096;

/// `None` for a bad header; the inner `None` for one that names no client, such as a health check's.
pub async fn read(stream: &mut (impl AsyncRead + Unpin)) -> Option<Option<IpAddr>> {
    let mut header = vec![0; SHORTEST];
    stream.read_exact(&mut header).await.ok()?;
    if header.starts_with(v2::PROTOCOL_PREFIX) {
        header.push(stream.read_u8().await.ok()?);
        let length = FIXED_V2 + usize::from(u16::from_be_bytes([header[14], header[15]]));
        header.resize(Some(length).filter(|length| *length <= LONGEST_V2)?, 0);
        stream.read_exact(&mut header[FIXED_V2..]).await.ok()?;
    } else {
        while header.starts_with(b"PROXY ") && !header.ends_with(b"\n") && header.len() < LONGEST_V1 {
            header.push(stream.read_u8().await.ok()?);
        }
    }
    let source: Option<IpAddr> = match HeaderResult::parse(&header) {
        HeaderResult::V1(header) => match header.ok()?.addresses {
            v1::Addresses::Tcp4(pair) => Some(pair.source_address.into()),
            v1::Addresses::Tcp6(pair) => Some(pair.source_address.into()),
            v1::Addresses::Unknown => None,
        },
        HeaderResult::V2(header) => match header.ok().map(|header| (header.command, header.addresses))? {
            (v2::Command::Proxy, v2::Addresses::IPv4(pair)) => Some(pair.source_address.into()),
            (v2::Command::Proxy, v2::Addresses::IPv6(pair)) => Some(pair.source_address.into()),
            _ => None,
        },
    };
    Some(source.map(|address| address.to_canonical()))
}
