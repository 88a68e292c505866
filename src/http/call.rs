//! One call to the handler, whatever the reason, and the invalidations that follow from it.

use std::sync::Arc;

use http::request::Parts;
use http::{HeaderMap, Response, Uri};

use super::front::Front;
use super::label::{Label, X_CACHE};
use super::nesting::{Inner, Link, Nesting};
use super::orders::{self, Wishes};
use super::policy::fields::Role;
use super::policy::request::Facts;
use super::policy::write::{Outcome, Write};
use super::policy::{conditional, key};
use crate::counters::Count;
use crate::tag::Tag;
use crate::traffic::Route;

/// Made just before the handler is called. Dropping it means that the outcome is unknown.
pub(super) struct Call {
    front: Arc<Front>,
    uri: Uri,
    link: Link,
    route: Route,
    write: Option<Box<Write>>,
    /// Those of the response, once it has been received.
    pub(super) wishes: Wishes,
}

impl Call {
    pub(super) fn begin(front: Arc<Front>, request: &mut Parts, facts: Facts, nesting: Nesting, route: Route) -> Self {
        if facts.has(Role::Conditional) || facts.has(Role::Precondition) {
            conditional::restore_etags(&mut request.headers);
        }
        let is_write = !request.method.is_safe()
            && request.method != "QUERY"
            && !front.policy.body_methods.contains(&request.method);
        let write = is_write.then(|| Box::new(Write::of(request, facts)));
        let link = nesting.link(request, &front);
        Self { front, uri: key::original_uri(request).clone(), link, route, write, wishes: Wishes::default() }
    }

    /// False if a layer inside has dealt with the request.
    pub(super) fn is_mine(&self) -> bool {
        self.link.inner().is_none()
    }

    /// Takes the handler's orders to the cache out of its response.
    pub(super) fn receive<R, E>(&mut self, result: Result<Response<R>, E>) -> Result<Response<R>, E> {
        let has_failed = result.as_ref().map_or(true, |response| response.status().is_server_error());
        self.front.engine().counters.add(Count::OriginError, (has_failed && self.is_mine()).into());
        let (mut head, body) = result?.into_parts();
        self.wishes = Wishes::take(&mut head, self.uri.path(), &self.front.cache.shared().control.names);
        Ok(Response::from_parts(head, body))
    }

    /// Sends on a response that is not stored, once what it invalidates has been.
    pub(super) async fn pass<T>(&mut self, mut response: Response<T>, label: Label) -> Response<T> {
        let mut tags = self.written(Outcome::of(response.status()), Some(response.headers()));
        tags.extend(self.wishes.purge.marks());
        if !tags.is_empty() {
            orders::report(self.front.engine().invalidate(&tags).await, response.headers_mut());
        }
        if self.is_mine() {
            label.count(self.front.engine(), self.route, None);
        }
        if self.is_mine() || !response.headers().contains_key(X_CACHE) {
            label.append(response.headers_mut());
        }
        response
    }

    fn written(&mut self, outcome: Outcome, response: Option<&HeaderMap>) -> Vec<Tag> {
        let write = self.write.take().filter(|_| self.link.inner() != Some(Inner::ResponseAndWrite));
        let Some(write) = write else { return Vec::new() };
        let tags = write.invalidates(&self.front.policy, outcome, response);
        if outcome == Outcome::Unknown {
            self.front.engine().invalidate_again_later(&tags);
        }
        tags
    }
}

impl Drop for Call {
    fn drop(&mut self) {
        self.front.engine().counters.add(Count::OriginCall, self.is_mine().into());
        let tags = self.written(Outcome::Unknown, None);
        if !tags.is_empty() {
            drop(self.front.engine().invalidate(&tags));
        }
    }
}
