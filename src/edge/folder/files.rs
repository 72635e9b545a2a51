//! Answers a request from the folder. `ServeDir` does index files, types, ranges and validators.

use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use axum::body::Body;
use axum::response::{IntoResponse, Response};
use http::request::Parts;
use http::{HeaderValue, Request, StatusCode, header};
use http_body_util::BodyExt;
use hyper::body::Incoming;
use tower_http::services::ServeDir;

use super::confined::Confined;
use crate::config::folder::Folder;

const NOT_FOUND_PAGE: &str = "/404.html";

pub async fn reply(folder: Arc<Folder>, ttl: Duration, request: Request<Incoming>) -> Result<Response, Infallible> {
    let (head, mut body) = request.into_parts();
    // The proxy would take a pipe that closes in mid-upload for a failed origin.
    while let Some(Ok(_)) = body.frame().await {}
    let is_guarded = head.headers.contains_key("x-drop-orders");
    let mut reply = match find(folder, head).await {
        Ok(reply) => reply,
        Err(error) => {
            tracing::warn!("origin: {error:#}");
            return Ok(StatusCode::SERVICE_UNAVAILABLE.into_response());
        }
    };
    let sharing = if is_guarded { "private, no-cache".into() } else { format!("public, max-age={}", ttl.as_secs()) };
    reply.headers_mut().extend(HeaderValue::try_from(sharing).map(|value| (header::CACHE_CONTROL, value)));
    reply.headers_mut().insert(header::X_CONTENT_TYPE_OPTIONS, HeaderValue::from_static("nosniff"));
    Ok(reply)
}

async fn find(folder: Arc<Folder>, mut head: Parts) -> Result<Response> {
    let root = Confined(tokio::task::spawn_blocking(move || folder.root()).await??.into());
    // The redirect that adds a slash to `//name` would lead to another host.
    if head.uri.path().starts_with("//") {
        return not_found(&root).await;
    }
    let mut reply = serve(&root, &head).await?;
    // `ServeDir` ignores `If-Range`, and a resumed download would join two versions (RFC 9110, section 13.1.5).
    let validators = [header::ETAG, header::LAST_MODIFIED].map(|name| reply.headers().get(name).cloned());
    if head.headers.get(header::IF_RANGE).is_some_and(|seen| !validators.contains(&Some(seen.clone()))) {
        head.headers.remove(header::RANGE);
        reply = serve(&root, &head).await?;
    }
    match reply.status() {
        StatusCode::NOT_FOUND => return not_found(&root).await,
        // Unlike a temporary redirect, this one is cached.
        StatusCode::TEMPORARY_REDIRECT => *reply.status_mut() = StatusCode::PERMANENT_REDIRECT,
        _ => {}
    }
    Ok(reply)
}

async fn serve(root: &Confined, head: &Parts) -> Result<Response> {
    use std::io::ErrorKind::{NotADirectory, NotFound, PermissionDenied};
    let mut files = ServeDir::with_backend(&root.0, root.clone()).ignore_multi_range_requests(true);
    match files.try_call(Request::from_parts(head.clone(), Body::empty())).await {
        Err(error) if matches!(error.kind(), NotFound | PermissionDenied | NotADirectory) => {
            Ok(StatusCode::NOT_FOUND.into_response())
        }
        served => Ok(served?.map(Body::new)),
    }
}

async fn not_found(root: &Confined) -> Result<Response> {
    let mut page = serve(root, &Request::get(NOT_FOUND_PAGE).body(())?.into_parts().0).await?;
    if page.status() != StatusCode::OK {
        page = "Not found\n".into_response();
    }
    *page.status_mut() = StatusCode::NOT_FOUND;
    // They are the page's, and a 304 to them would hide a file that has appeared since.
    for name in [header::ETAG, header::LAST_MODIFIED, header::ACCEPT_RANGES] {
        page.headers_mut().remove(name);
    }
    Ok(page)
}
