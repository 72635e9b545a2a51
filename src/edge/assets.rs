//! The widget's files, prepared once for every client.

use std::sync::{Arc, LazyLock};

use http::header;
use pingora::http::ResponseHeader;

use super::prepared::{Prepared, PreparedReply};
use crate::web::{self, Asset};

const NAMES: [&str; 3] = ["dropgate.js", "dropgate.css", "pow.js"];

static PREPARED: LazyLock<[Option<Arc<Prepared>>; 3]> =
    LazyLock::new(|| NAMES.map(|name| prepare(web::widget(name)?).ok()));

fn prepare(asset: Asset) -> pingora::Result<Arc<Prepared>> {
    let mut reply = ResponseHeader::build(200, Some(3))?;
    reply.insert_header(header::CONTENT_TYPE, asset.content_type)?;
    reply.insert_header(header::CACHE_CONTROL, "public, max-age=300")?;
    // Public, and cached without regard to who asked.
    reply.insert_header(header::ACCESS_CONTROL_ALLOW_ORIGIN, "*")?;
    Ok(Prepared::new(&reply, asset.text.into()))
}

pub fn find(name: &str) -> Option<PreparedReply> {
    PREPARED[NAMES.iter().position(|known| *known == name)?].clone().map(PreparedReply::whole)
}
