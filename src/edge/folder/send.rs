//! Sends one file. Pingora judges conditions and ranges, as it does for cached files, and `ServeDir` reads the bytes.

use std::io::ErrorKind::{NotADirectory, NotFound, PermissionDenied};

use anyhow::Result;
use axum::body::Body;
use axum::response::{IntoResponse, Response};
use http::request::Parts;
use http::{Request, StatusCode, header};
use pingora::http::{RequestHeader, ResponseHeader};
use pingora::protocols::http::conditional_filter::{not_modified_filter, weak_validate_etag};
use pingora::proxy::{RangeType, range_header_filter};
use tower_http::services::ServeDir;

use super::confined::Confined;
use super::version::Version;

/// Pingora ignores a `Range` with this many parts, or more.
const TOO_MANY_RANGES: usize = 2;

/// `None` if there is no such file for visitors. `name` is the path of a URL.
pub async fn send(root: &Confined, name: &str, head: &Parts) -> Result<Option<Response>> {
    let is_missing = |error: &std::io::Error| matches!(error.kind(), NotFound | PermissionDenied | NotADirectory);
    let Some((path, metadata)) = root.find(name).await.filter(|(_, metadata)| metadata.is_file()) else {
        return Ok(None);
    };
    let version = match Version::of(path, &metadata).await {
        Err(error) if is_missing(&error) => return Ok(None),
        version => version?,
    };
    if fails_precondition(head, &version) {
        return Ok(Some(StatusCode::PRECONDITION_FAILED.into_response()));
    }
    let validators = [(header::ETAG, version.etag), (header::LAST_MODIFIED, httpdate::fmt_http_date(version.changed))];
    let (mut asked, mut whole) =
        (RequestHeader::build(head.method.clone(), b"/", None)?, ResponseHeader::build(200, None)?);
    head.headers.iter().try_for_each(|(name, value)| asked.append_header(name, value).map(drop))?;
    validators.iter().try_for_each(|(name, value)| whole.insert_header(name, value))?;
    whole.set_content_length(metadata.len().try_into()?)?;
    if not_modified_filter(&asked, &whole) {
        return Ok(Some((StatusCode::NOT_MODIFIED, validators).into_response()));
    }
    let mut request = Request::builder().method(&head.method).uri(name);
    match range_header_filter(&asked, &mut whole, Some(TOO_MANY_RANGES)) {
        RangeType::Single(range) if !range.is_empty() => {
            request = request.header(header::RANGE, format!("bytes={}-{}", range.start, range.end - 1));
        }
        RangeType::Invalid => {
            let length = [(header::CONTENT_RANGE, format!("bytes */{}", metadata.len()))];
            return Ok(Some((StatusCode::RANGE_NOT_SATISFIABLE, length).into_response()));
        }
        _ => {}
    }
    let mut reply = match ServeDir::with_backend(&root.0, root.clone()).try_call(request.body(Body::empty())?).await {
        Err(error) if is_missing(&error) => return Ok(None),
        Ok(reply) if !reply.status().is_success() => return Ok(None),
        reply => reply?.map(Body::new),
    };
    // Text in another encoding names that itself, and this header would overrule it.
    if let Some(kind) = reply.headers_mut().get_mut(header::CONTENT_TYPE)
        && version.is_utf8
        && kind.as_bytes().starts_with(b"text/")
    {
        *kind = format!("{}; charset=utf-8", kind.to_str()?).try_into()?;
    }
    Ok(Some((validators, reply).into_response()))
}

/// RFC 9110, section 13.2.2. Pingora leaves these two conditions to the origin.
fn fails_precondition(head: &Parts, version: &Version) -> bool {
    let since = || httpdate::parse_http_date(head.headers.get(header::IF_UNMODIFIED_SINCE)?.to_str().ok()?).ok();
    match head.headers.get(header::IF_MATCH) {
        Some(tags) => !weak_validate_etag(tags.as_bytes(), version.etag.as_bytes()),
        None => since().is_some_and(|since| version.changed > since),
    }
}
