//! What the control headers of a request or a response ask for.

use bytes::Bytes;
use http::header::{CACHE_CONTROL, CONTENT_TYPE, HeaderMap, HeaderName, HeaderValue};
use http::response::Parts;
use http::{Response, StatusCode};

use super::parts::{CacheFor, CacheTags, DoNotCache};
use crate::control::{Bypassers, Control, ControlHeaders, Forbidden};
use crate::engine::Invalidation;
use crate::list;
use crate::purge::Purge;

pub(super) const X_CACHE_INVALIDATION: HeaderName = HeaderName::from_static("x-cache-invalidation");

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Bypass {
    #[default]
    Nothing,
    L1,
    Everything,
}

/// How to serve one request.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) struct Mode {
    pub(super) bypass: Bypass,
    pub(super) refresh: bool,
}

/// From a request.
#[derive(Debug, Default, PartialEq)]
pub(super) struct Orders {
    pub(super) mode: Mode,
    pub(super) purge: Purge,
    /// Drop the request's path from this node's L1.
    pub(super) local: bool,
}

/// No message repeats what the client sent.
#[derive(Debug, PartialEq, thiserror::Error)]
pub(super) enum Refusal {
    #[error("malformed {0} header: expected {1}")]
    Malformed(HeaderName, &'static str),
    #[error("{0} needs the cache's token, and {1}")]
    Forbidden(HeaderName, Forbidden),
}

impl Refusal {
    pub(super) fn response(&self) -> Response<Bytes> {
        let status = if matches!(self, Self::Malformed(..)) { StatusCode::BAD_REQUEST } else { StatusCode::FORBIDDEN };
        plain_text(status, format!("{self}\n"))
    }
}

/// A response that the cache makes itself.
pub(super) fn plain_text(status: StatusCode, text: impl Into<Bytes>) -> Response<Bytes> {
    let mut response = Response::new(text.into());
    *response.status_mut() = status;
    response.headers_mut().insert(CONTENT_TYPE, HeaderValue::from_static("text/plain; charset=utf-8"));
    response.headers_mut().insert(CACHE_CONTROL, HeaderValue::from_static("no-store"));
    response
}

fn switch(word: &str) -> Option<bool> {
    let is = |words: [&str; 4]| words.iter().any(|known| word.eq_ignore_ascii_case(known));
    if is(["1", "true", "yes", "on"]) { Some(true) } else { is(["0", "false", "no", "off"]).then_some(false) }
}

impl Orders {
    /// Reads the control headers and removes them.
    pub(super) fn take(headers: &mut HeaderMap, path: &str, control: &Control) -> Result<Self, Refusal> {
        let names = &control.names;
        let mut orders = Self::default();
        let authorize =
            |name: &HeaderName| control.authorize(headers).map_err(|cause| Refusal::Forbidden(name.clone(), cause));
        let is_off = |name| {
            list::items(&list::field(headers, name)).map(switch).reduce(|a, b| a.filter(|_| a == b))
                == Some(Some(false))
        };
        let is_on = |name| headers.contains_key(name) && !is_off(name);

        if is_on(&names.bypass) {
            if control.bypassers == Bypassers::TokenHolders {
                authorize(&names.bypass)?;
            }
            let level = |item: &str| match switch(item) {
                Some(on) => on.then_some(Bypass::Everything),
                None => item.eq_ignore_ascii_case("l1").then_some(Bypass::L1),
            };
            let levels: Option<Vec<_>> = list::items(&list::field(headers, &names.bypass)).map(level).collect();
            orders.mode.bypass =
                levels.into_iter().flatten().max().ok_or(Refusal::Malformed(names.bypass.clone(), "1, l1 or 0"))?;
        }
        if is_on(&names.refresh) {
            authorize(&names.refresh)?;
            let all_on =
                list::items(&list::field(headers, &names.refresh)).map(|item| switch(item) == Some(true)).min();
            all_on.filter(|on| *on).ok_or(Refusal::Malformed(names.refresh.clone(), "1 or 0"))?;
            orders.mode.refresh = true;
        }
        if is_on(&names.invalidate) {
            authorize(&names.invalidate)?;
            let expected = "1, local, or a comma-separated list of tag=NAME, path=/PATH or all, and optionally soft";
            let read = invalidation(&list::field(headers, &names.invalidate), path);
            (orders.purge, orders.local) = read.ok_or(Refusal::Malformed(names.invalidate.clone(), expected))?;
        }
        names.all().into_iter().for_each(|name| drop(headers.remove(name)));
        Ok(orders)
    }
}

/// What to invalidate everywhere, and whether to drop `path` here. `None` if it is malformed.
fn invalidation(text: &str, path: &str) -> Option<(Purge, bool)> {
    if list::has_open_quote(text) {
        return None;
    }
    let (mut purge, mut local) = (Purge::new(), false);
    for item in list::items(text) {
        match switch(item) {
            Some(true) => purge = purge.path(path),
            None if item.eq_ignore_ascii_case("local") => local = true,
            _ => purge = purge.item(item).ok()?,
        }
    }
    (local || !purge.is_empty()).then_some((purge, local))
}

/// From a response.
#[derive(Debug, Default)]
pub(super) struct Wishes {
    pub(super) tags: Vec<String>,
    pub(super) purge: Purge,
    pub(super) lifetime: Option<CacheFor>,
    pub(super) opt_out: Option<DoNotCache>,
}

impl Wishes {
    /// Reads the control headers and typed parts, and removes them.
    pub(super) fn take(response: &mut Parts, path: &str, names: &ControlHeaders) -> Self {
        let Parts { headers, extensions, .. } = response;
        let mut wishes = Self {
            tags: extensions.remove::<CacheTags>().unwrap_or_default().0,
            purge: extensions.remove().unwrap_or_default(),
            lifetime: extensions.remove(),
            opt_out: extensions.remove(),
        };
        if headers.contains_key(&names.tags) {
            let listed = list::field(headers, &names.tags);
            wishes.tags.extend(readings(&listed).map(str::to_owned));
            headers.remove(&names.tags);
        }
        if headers.contains_key(&names.invalidate) {
            let listed = list::field(headers, &names.invalidate);
            let purge = match invalidation(&listed, path) {
                Some((purge, false)) => purge,
                Some((purge, true)) => purge.path(path),
                None if list::items(&listed).all(|item| switch(item) == Some(false)) => Purge::new(),
                None => salvage(&listed, path),
            };
            wishes.purge = wishes.purge.and(purge);
            headers.remove(&names.invalidate);
        }
        wishes
    }
}

/// The items of a handler's list. A stray quote, as in `5" disk, products`, must not hide those
/// after it, so a list that has quotes is read both with and without regard to them.
fn readings(text: &str) -> impl Iterator<Item = &str> {
    let literal = text.contains('"').then(|| text.split(',').map(str::trim_ascii));
    list::items(text).map(|item| item.trim_matches('"')).chain(literal.into_iter().flatten())
}

/// A handler has changed something and cannot be asked what it meant. Invalidating too much only
/// costs misses, so an unreadable item counts as both a tag and a path.
fn salvage(text: &str, path: &str) -> Purge {
    tracing::warn!("a handler sent a malformed invalidate header; expected tag=NAME, path=/PATH, all or 1");
    let add = |purge: Purge, item: &str| purge.clone().item(item).unwrap_or_else(|_| purge.tag(item).path(item));
    readings(text).take(crate::tag::MAX_TAGS).fold(Purge::new().path(path), add)
}

/// Tells the client when an invalidation that it caused has reached only this node.
pub(super) fn report(invalidation: Invalidation, headers: &mut HeaderMap) {
    if invalidation == Invalidation::Pending {
        let _ = headers.try_insert(X_CACHE_INVALIDATION, HeaderValue::from_static("pending"));
    }
}
