//! All that `cache: shared` on a route means. Its pages are the same for everyone, whatever the origin's headers say.

use http::header;
use pingora::http::ResponseHeader;

use super::cache::policy::Audience;
use crate::config::routes::Route;

/// What the origin is not shown, because others will be given its reply.
#[derive(Clone, Copy, PartialEq)]
pub enum Omit {
    Nothing,
    Tracking,
    Credentials,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Sharing {
    /// An ordinary route: the reply's headers say who may be given it.
    ByHeaders,
    /// A GET or HEAD on a shared route.
    SharedRead,
    /// Any other method on a shared route. The origin sees the visitor, as on an ordinary one.
    SharedWrite,
}

impl Sharing {
    #[inline]
    pub fn of(route: &Route, method: &str) -> Sharing {
        match method {
            _ if !route.is_shared => Sharing::ByHeaders,
            "GET" | "HEAD" => Sharing::SharedRead,
            _ => Sharing::SharedWrite,
        }
    }

    /// Whether the visitor's credentials and tracking values can shape the reply.
    #[inline]
    pub fn shows_visitor(self) -> bool {
        self != Sharing::SharedRead
    }

    pub fn audience(self, has_credentials: bool) -> Audience {
        match self {
            Sharing::SharedRead => Audience::Everyone,
            _ if has_credentials => Audience::SignedIn,
            _ => Audience::Anonymous,
        }
    }

    /// `for_cache` is what the cache would leave out on an ordinary route.
    pub fn omit(self, for_cache: Omit) -> Omit {
        if self.shows_visitor() { for_cache } else { Omit::Credentials }
    }

    /// A cookie that was made for a request without credentials would replace the visitor's own.
    pub fn filter_reply(self, reply: &mut ResponseHeader) {
        if !self.shows_visitor() {
            reply.remove_header(&header::SET_COOKIE);
        }
    }

    /// Whether a successful write voids the stored page. On a shared route, any stranger could then keep it uncached.
    pub fn may_invalidate(self) -> bool {
        self == Sharing::ByHeaders
    }
}
