//! One call to the handler, whatever the reason, and the invalidations that follow from it.

use std::sync::Arc;

use http::request::Parts;
use http::{Response, Uri};

use super::body::ResponseBody;
use super::front::{Front, Reply, SendBody};
use super::label::{Handled, Label};
use super::orders::{self, Mode, Wishes};
use super::policy::fields::Role;
use super::policy::request::Facts;
use super::policy::write::{Outcome, Write};
use super::policy::{conditional, key};
use crate::counters::Count;
use crate::tag::Tag;

/// On a request that has passed through a layer, for the layers inside it.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Nesting {
    /// How many layers are outside. It is part of the key, so no request waits on itself and an
    /// outer layer never serves an inner one's entries past the middleware between them.
    pub(super) depth: u8,
    pub(super) mode: Mode,
}

/// Made just before the handler is called. Dropping it means that the outcome is unknown.
pub(super) struct Call {
    front: Arc<Front>,
    uri: Uri,
    nesting: Nesting,
    write: Option<Box<Write>>,
    /// Until the response shows that a layer inside did the work.
    is_mine: bool,
}

/// A response whose orders to the cache have been taken out.
pub(super) struct Received<R> {
    pub(super) head: http::response::Parts,
    pub(super) body: R,
    /// `None` if a layer inside has dealt with it.
    pub(super) wishes: Option<Wishes>,
}

impl Call {
    pub(super) fn begin(front: Arc<Front>, request: &mut Parts, facts: Facts, nesting: Nesting) -> Self {
        if facts.has(Role::Conditional) || facts.has(Role::Precondition) {
            conditional::restore_etags(&mut request.headers);
        }
        let is_write = !request.method.is_safe()
            && request.method != "QUERY"
            && !front.policy.body_methods.contains(&request.method);
        let write = is_write.then(|| Box::new(Write::of(request, facts)));
        request.extensions.insert(Nesting { depth: nesting.depth.saturating_add(1), ..nesting });
        Self { front, uri: key::original_uri(request).clone(), nesting, write, is_mine: true }
    }

    pub(super) fn receive<R, E>(&mut self, result: Result<Response<R>, E>) -> Result<Received<R>, E> {
        let counters = &self.front.engine().counters;
        let (mut head, body) = result.inspect_err(|_| counters.count(Count::OriginError))?.into_parts();
        if head.extensions.remove::<Handled>().is_some() {
            self.is_mine = false;
            self.write = None;
            return Ok(Received { head, body, wishes: None });
        }
        counters.add(Count::OriginError, head.status.is_server_error().into());
        let wishes = Wishes::take(&mut head, self.uri.path(), &self.front.cache.shared().control.names);
        Ok(Received { head, body, wishes: Some(wishes) })
    }

    /// Sends a response on as it is, once what it invalidates has been.
    pub(super) async fn pass<R: SendBody>(mut self, received: Received<R>, label: Label) -> Reply<R> {
        let Received { mut head, body, wishes } = received;
        if let Some(wishes) = wishes {
            let mut tags = self.written(Outcome::of(head.status), Some(&head.headers));
            tags.extend(wishes.purge.marks());
            if !tags.is_empty() {
                orders::report(self.front.engine().invalidate(&tags).await, &mut head.headers);
            }
            label.append(&mut head.headers);
            label.count(self.front.engine(), None);
        }
        self.nesting.sign(Response::from_parts(head, ResponseBody::inner(body)))
    }

    fn written(&mut self, outcome: Outcome, response: Option<&http::HeaderMap>) -> Vec<Tag> {
        let Some(write) = self.write.take() else { return Vec::new() };
        let tags = write.invalidates(&self.front.policy, outcome, response);
        if outcome == Outcome::Unknown {
            self.front.engine().invalidate_again_later(&tags);
        }
        tags
    }
}

impl Drop for Call {
    fn drop(&mut self) {
        self.front.engine().counters.add(Count::OriginCall, self.is_mine.into());
        let tags = self.written(Outcome::Unknown, None);
        if !tags.is_empty() {
            drop(self.front.engine().invalidate(&tags));
        }
    }
}

impl Nesting {
    /// Tells the layer outside, if there is one, to leave `response` alone.
    #[inline]
    pub(super) fn sign<T>(self, mut response: Response<T>) -> Response<T> {
        if self.depth > 0 {
            response.extensions_mut().insert(Handled);
        }
        response
    }
}
