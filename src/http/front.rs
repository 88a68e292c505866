//! What every service made by one layer shares.

use std::sync::Arc;

use bytes::Bytes;
use http::{Request, Response};
use http_body::Body;
use tower_service::Service;

use super::body::ResponseBody;
use super::failures::Failures;
use super::policy::Policy;
use crate::cache::Cache;
use crate::engine::Engine;

#[derive(Clone)]
pub(super) struct Front {
    pub(super) cache: Cache,
    pub(super) policy: Policy,
    pub(super) failures: Failures,
    pub(super) fingerprint: [u8; 12],
}

impl Front {
    pub(super) fn new(cache: Cache, policy: Policy) -> Arc<Self> {
        let front = Arc::new(Self {
            fingerprint: policy.fingerprint(&cache.shared().version),
            cache,
            policy,
            failures: Failures::new(),
        });
        front.engine().traffic.add_layer(Arc::downgrade(&front) as _);
        front
    }

    #[inline]
    pub(super) fn engine(&self) -> &Arc<Engine> {
        self.cache.engine()
    }
}

/// The service inside the layer. This only gives a name to its bounds.
pub(super) trait Handler<B>:
    Service<Request<B>, Response = Response<Self::Body>, Future: Send + 'static, Error: Send + 'static>
    + Clone
    + Send
    + 'static
{
    type Body: SendBody;
}

impl<S, B, R: SendBody> Handler<B> for S
where
    S: Service<Request<B>, Response = Response<R>, Future: Send + 'static, Error: Send + 'static>
        + Clone
        + Send
        + 'static,
{
    type Body = R;
}

/// A body that can be read on another task.
pub(super) trait SendBody: Body<Data: Send, Error: Send> + Send + 'static {}

impl<B: Body<Data: Send, Error: Send> + Send + 'static> SendBody for B {}

pub(super) type Reply<R> = Response<ResponseBody<R>>;

pub(super) fn reply<R: Body>(response: Response<Bytes>) -> Reply<R> {
    response.map(ResponseBody::whole)
}

/// Takes the service that was made ready, and leaves a clone in its place.
pub(super) fn take_ready<S: Clone>(inner: &mut S) -> S {
    let clone = inner.clone();
    std::mem::replace(inner, clone)
}
