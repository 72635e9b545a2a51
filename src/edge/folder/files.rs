//! Finds the file that answers a request.

use std::convert::Infallible;
use std::sync::Arc;

use anyhow::Result;
use axum::response::{IntoResponse, Redirect, Response};
use http::request::Parts;
use http::{HeaderValue, Method, Request, StatusCode, header};
use http_body_util::BodyExt;
use hyper::body::Incoming;

use super::confined::Confined;
use super::send::send;
use crate::config::Config;
use crate::config::folder::Folder;
use crate::config::routes::Routes;

const NOT_FOUND_PAGE: &str = "/404.html";

pub async fn reply(
    folder: Arc<Folder>,
    config: Arc<Config>,
    request: Request<Incoming>,
) -> Result<Response, Infallible> {
    let (head, mut body) = request.into_parts();
    // The proxy would take a pipe that closes in mid-upload for a failed origin.
    while let Some(Ok(_)) = body.frame().await {}
    let is_guarded = head.headers.contains_key("x-drop-orders");
    let mut reply = match find(folder, &config.site.routes, head).await {
        Ok(reply) => reply,
        Err(error) => {
            tracing::warn!("origin: {error:#}");
            return Ok(StatusCode::SERVICE_UNAVAILABLE.into_response());
        }
    };
    let life = config.cache.ttl.0.as_secs();
    let sharing = if is_guarded { "private, no-cache".into() } else { format!("public, max-age={life}") };
    reply.headers_mut().extend(HeaderValue::try_from(sharing).map(|value| (header::CACHE_CONTROL, value)));
    reply.headers_mut().insert(header::X_CONTENT_TYPE_OPTIONS, HeaderValue::from_static("nosniff"));
    Ok(reply)
}

async fn find(folder: Arc<Folder>, routes: &Routes, head: Parts) -> Result<Response> {
    if head.method != Method::GET && head.method != Method::HEAD {
        return Ok((StatusCode::METHOD_NOT_ALLOWED, [(header::ALLOW, "GET,HEAD")]).into_response());
    }
    let root = Confined(tokio::task::spawn_blocking(move || folder.root()).await??.into());
    let path = head.uri.path();
    // The redirect that adds a slash to `//name` would lead to another host.
    if path.starts_with("//") {
        return not_found(&root).await;
    }
    let route = routes.find(path.as_bytes());
    // `/prize` may be served from `prize.html`, so a guard on `/prize.html` must apply to it too.
    let is_allowed = |page: &&str| {
        let own = routes.find(page.as_bytes());
        !own.holders_only || std::ptr::eq(own, route)
    };
    let (index, page) = (format!("{path}index.html"), format!("{path}.html"));
    let names = if path.ends_with('/') { [Some(&*index), None] } else { [Some(path), Some(&*page).filter(is_allowed)] };
    for name in names.into_iter().flatten() {
        if let Some(reply) = send(&root, name, &head).await? {
            return Ok(reply);
        }
    }
    if !path.ends_with('/') && root.find(path).await.is_some_and(|(_, metadata)| metadata.is_dir()) {
        let query = head.uri.query().map(|query| format!("?{query}")).unwrap_or_default();
        return Ok(Redirect::permanent(&format!("{path}/{query}")).into_response());
    }
    if let Some(page) = &route.missing
        && let Some(reply) = send(&root, page, &head).await?
    {
        return Ok(reply);
    }
    not_found(&root).await
}

async fn not_found(root: &Confined) -> Result<Response> {
    let page = send(root, NOT_FOUND_PAGE, &Request::new(()).into_parts().0).await?;
    let mut page = page.unwrap_or_else(|| "Not found\n".into_response());
    *page.status_mut() = StatusCode::NOT_FOUND;
    // These validators belong to the stand-in page. A 304 for them would hide a file that has appeared since.
    for name in [header::ETAG, header::LAST_MODIFIED, header::ACCEPT_RANGES] {
        page.headers_mut().remove(name);
    }
    Ok(page)
}
