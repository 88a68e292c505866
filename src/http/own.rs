//! Requests that the crate itself sends through an application's service.

use http::{HeaderMap, Request};

use super::label::X_CACHE;
use super::nesting::Link;
use super::orders::{Mode, X_CACHE_INVALIDATION};

/// Where a response is, or will be once its body has been read.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Stored {
    Everywhere,
    OnThisNode,
    Nowhere,
}

/// Does what the refresh header does. No client can set an extension, so it needs no token.
pub(crate) fn ask_for_refresh<B>(request: &mut Request<B>) {
    request.extensions_mut().insert(Link::outermost(Mode { refresh: true, ..Mode::default() }));
}

pub(crate) fn stored(response: &HeaderMap) -> Stored {
    if response.get(X_CACHE).is_none_or(|label| label == "PASS" || label == "BYPASS") {
        Stored::Nowhere
    } else if response.contains_key(X_CACHE_INVALIDATION) {
        Stored::OnThisNode
    } else {
        Stored::Everywhere
    }
}
