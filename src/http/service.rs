//! The service. It deals with control headers and request bodies, which few requests have, and
//! hands over to `route`.

use std::fmt;
use std::marker::PhantomData;
use std::sync::Arc;
use std::task::{Context, Poll};

use bytes::Bytes;
use http::header::{CONTENT_ENCODING, CONTENT_TYPE};
use http::{Request, Response, StatusCode};
use http_body::Body;
use http_body_util::BodyExt;
use tower_service::Service;

use super::body::ResponseBody;
use super::front::{Front, Handler, Reply, SendBody, reply, take_ready};
use super::future::ResponseFuture;
use super::label::Label;
use super::nesting::Nesting;
use super::orders::{self, Bypass, Orders, plain_text};
use super::policy::fields::Role;
use super::policy::key::original_uri;
use super::policy::request::Facts;
use super::request_body::{Rebuild, UnreadBodies};
use super::route::{Routed, forward, route};
use super::watch;
use crate::control::WithheldToken;
use crate::engine::Invalidation;
use crate::key::{Digest, Key};
use crate::list;
use crate::reason::Reason;
use crate::tag::Tag;

/// A service with a [`CacheLayer`](crate::CacheLayer) around it. It has the inner service's error
/// type, and never fails on its own.
///
/// ```
/// use std::convert::Infallible;
/// use http::{Request, Response};
/// use tower::{Layer, ServiceExt, service_fn};
/// use tower_tiered_cache::{Cache, CacheLayer};
///
/// # #[tokio::main] async fn main() -> Result<(), Box<dyn std::error::Error>> {
/// let hello = service_fn(async |_: Request<String>| Ok::<_, Infallible>(Response::new("hello".to_owned())));
/// let service = CacheLayer::new(Cache::builder("hello").build()?).layer(hello);
/// for expected in ["MISS", "HIT-L1"] {
///     let response = service.clone().oneshot(Request::default()).await?;
///     assert_eq!(response.headers()["x-cache"], expected);
/// }
/// # Ok(()) }
/// ```
#[derive(Clone)]
pub struct CacheService<S, M = UnreadBodies> {
    inner: S,
    front: Arc<Front>,
    bodies: PhantomData<M>,
}

impl<S, M> CacheService<S, M> {
    pub(super) fn new(inner: S, front: Arc<Front>) -> Self {
        Self { inner, front, bodies: PhantomData }
    }
}

impl<S, M, B, R> Service<Request<B>> for CacheService<S, M>
where
    S: Service<Request<B>, Response = Response<R>> + Clone + Send + 'static,
    S::Future: Send + 'static,
    S::Error: Send + 'static,
    B: Body<Data: Send, Error: Send> + Send + 'static,
    R: Body<Data: Send, Error: Send> + Send + 'static,
    M: Rebuild<B>,
{
    type Response = Response<ResponseBody<R>>;
    type Error = S::Error;
    type Future = ResponseFuture<R, S::Error>;

    #[inline]
    fn poll_ready(&mut self, cx: &mut Context<'_>) -> Poll<Result<(), S::Error>> {
        self.inner.poll_ready(cx)
    }

    #[inline]
    fn call(&mut self, request: Request<B>) -> Self::Future {
        let (head, body) = request.into_parts();
        let policy = &self.front.policy;
        let facts = Facts::of(&head.headers, policy);
        let nesting = Nesting::enter(&head, &self.front);
        let rebuild = M::REBUILD.filter(|_| policy.body_methods.contains(&head.method));
        let request = Routed { head, body, facts, nesting, digest: None };
        if facts.has(Role::Control) || rebuild.is_some() {
            return ResponseFuture::later(prepare(self.front.clone(), take_ready(&mut self.inner), request, rebuild));
        }
        route(&self.front, &mut self.inner, request)
    }
}

async fn prepare<S: Handler<B>, B: SendBody>(
    front: Arc<Front>,
    mut inner: S,
    mut request: Routed<B>,
    rebuild: Option<fn(Bytes) -> B>,
) -> Result<Reply<S::Body>, S::Error> {
    let engine = front.engine();
    let matched = watch::route_of(engine, &request.head);
    let refuse = |mut response: Response<Bytes>, reason| {
        Label::Pass(reason).append(response.headers_mut());
        Label::Pass(reason).count(engine, matched, None);
        Ok(reply(response))
    };
    let mut invalidation = Invalidation::Applied;
    if request.facts.has(Role::Control) {
        let uri = original_uri(&request.head).clone();
        WithheldToken::keep(&mut request.head, &front.cache.shared().control.names);
        let orders = match Orders::take(&mut request.head.headers, uri.path(), &front.cache.shared().control) {
            Ok(orders) => orders,
            Err(refusal) => return refuse(refusal.response(), Reason::Control),
        };
        request.nesting.mode = orders.mode;
        if orders.local {
            engine.evict_local(Tag::path(uri.path()));
        }
        if !orders.purge.is_empty() {
            invalidation = front.cache.invalidate(orders.purge).await;
        }
    }
    let is_small = request.body.size_hint().upper().is_some_and(|len| len <= front.policy.max_request_body as u64);
    let response = match rebuild {
        None => route(&front, &mut inner, request),
        Some(_) if request.nesting.mode.bypass == Bypass::Everything => {
            forward(&front, &mut inner, request, Label::Bypass)
        }
        Some(_) if !is_small => forward(&front, &mut inner, request, Label::Pass(Reason::RequestBody)),
        Some(rebuild) => {
            let Some(bytes) = request.body.collect().await.ok().map(|body| body.to_bytes()) else {
                return refuse(
                    plain_text(StatusCode::BAD_REQUEST, "the request's body could not be read\n"),
                    Reason::RequestBody,
                );
            };
            let digest = Some(digest(&request.head, &bytes));
            route(&front, &mut inner, Routed { body: rebuild(bytes), digest, ..request })
        }
    };
    let mut response = response.await?;
    orders::report(invalidation, response.headers_mut());
    Ok(response)
}

/// Of the body, and of what gives it its meaning.
fn digest(head: &http::request::Parts, body: &[u8]) -> Digest {
    let mut key = Key::default();
    key.push(head.method.as_str().as_bytes());
    key.push(list::field(&head.headers, CONTENT_TYPE).as_bytes());
    key.push(list::field(&head.headers, CONTENT_ENCODING).as_bytes());
    key.push(Digest::of(body).as_bytes());
    key.digest()
}

impl<S: fmt::Debug, M> fmt::Debug for CacheService<S, M> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("CacheService").field("inner", &self.inner).finish_non_exhaustive()
    }
}
