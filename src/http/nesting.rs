//! How stacked layers know of each other.
//!
//! Word goes both ways through the request. A response is no safe carrier: middleware between two
//! layers may build a new one, which the outer would store without the inner's tags or partition.

use std::sync::{Arc, OnceLock};

use http::request::Parts;

use super::front::Front;
use super::orders::Mode;
use super::policy::fields::Role;
use super::policy::request::{Credentials, Facts};
use crate::key::Key;

/// What a layer is told by those outside it.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Nesting {
    /// How many layers are outside. It is part of the key, so no request waits on itself and an
    /// outer layer never serves an inner one's entries past the middleware between them.
    pub(super) depth: u8,
    pub(super) mode: Mode,
}

/// What a layer inside has taken on.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Inner {
    Response,
    /// It has the same cache, so its invalidations do for both.
    ResponseAndWrite,
}

/// Shared by a layer and the request that it sent inward.
#[derive(Clone)]
pub(super) struct Link(Arc<Shared>);

struct Shared {
    nesting: Nesting,
    /// `None` if it only sets the mode.
    front: Option<Arc<Front>>,
    outer: Option<Link>,
    inner: OnceLock<Inner>,
}

impl Nesting {
    /// Takes `request` over from the layer outside, if there is one.
    #[inline]
    pub(super) fn enter(request: &Parts, front: &Front) -> Self {
        let Some(Link(outer)) = request.extensions.get() else { return Self::default() };
        let takes_write = !request.method.is_safe()
            && outer.front.as_ref().is_some_and(|outer| Arc::ptr_eq(outer.engine(), front.engine()));
        let _ = outer.inner.set(if takes_write { Inner::ResponseAndWrite } else { Inner::Response });
        outer.nesting
    }

    /// Prepares `request` for any layers inside.
    pub(super) fn link(self, request: &mut Parts, front: &Arc<Front>) -> Link {
        let nesting = Self { depth: self.depth.saturating_add(1), ..self };
        let outer = request.extensions.get().cloned();
        let link = Link(Arc::new(Shared { nesting, front: Some(front.clone()), outer, inner: OnceLock::new() }));
        request.extensions.insert(link.clone());
        link
    }
}

/// Keeps apart what the layers outside would have kept apart, so that adding a layer to one route
/// cannot mix tenants or users: their key parts count, and their users have credentials.
pub(super) fn inherit(request: &Parts, key: &mut Key, facts: &mut Facts) {
    let links = std::iter::successors(request.extensions.get(), |Link(link)| link.outer.as_ref());
    for policy in links.filter_map(|Link(link)| Some(&link.front.as_ref()?.policy)) {
        policy.key_parts.iter().for_each(|part| key.push(part(request).as_bytes()));
        if policy.user(request).is_some()
            || request.headers.keys().any(|name| policy.roles.of(name) == Role::Credential)
        {
            facts.credentials = Credentials::Any;
        }
    }
}

/// Tells the layer outside, if there is one, not to store or count `request`, nor take it for a write.
#[cfg(feature = "axum")]
pub(crate) fn take_over(request: &http::Extensions) {
    if let Some(Link(outer)) = request.get() {
        let _ = outer.inner.set(Inner::ResponseAndWrite);
    }
}

impl Link {
    /// Sets the mode of a request that no layer has seen yet.
    pub(super) fn outermost(mode: Mode) -> Self {
        Self(Arc::new(Shared { nesting: Nesting { depth: 0, mode }, front: None, outer: None, inner: OnceLock::new() }))
    }

    /// `None` unless the request has reached a layer inside.
    pub(super) fn inner(&self) -> Option<Inner> {
        self.0.inner.get().copied()
    }
}
