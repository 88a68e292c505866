//! One handler behind one layer, and short ways to say what it does.

use std::io;
use std::time::{Duration, SystemTime};

use axum::Router;
use axum::body::Body;
use axum::response::{AppendHeaders, IntoResponse, Response};
use bytes::Bytes;
use http::StatusCode;
use http_body::Frame;
use tokio::sync::mpsc::{UnboundedSender, unbounded_channel};
use tokio::task::JoinHandle;
use tokio_stream::wrappers::UnboundedReceiverStream;
use tower_tiered_cache::{Cache, CacheLayer};

use crate::support::*;

pub(crate) type Fields<'a> = &'a [(&'a str, &'a str)];

pub(crate) const PROTOCOLS: [Protocol; 2] = [Protocol::Http1, Protocol::Http2];

pub(crate) struct Rig {
    pub(crate) origin: Origin,
    pub(crate) cache: Cache,
    pub(crate) app: Router,
}

impl Rig {
    pub(crate) fn with(
        layer: impl FnOnce(Cache) -> CacheLayer,
        respond: impl Fn(Call) -> Response + Clone + Send + Sync + 'static,
    ) -> Self {
        let (origin, cache) = (Origin::new(), cache());
        Self { app: origin.router(respond).layer(layer(cache.clone())), origin, cache }
    }

    pub(crate) fn new(respond: impl Fn(Call) -> Response + Clone + Send + Sync + 'static) -> Self {
        Self::with(CacheLayer::new, respond)
    }

    /// A default layer, and a handler that sends these headers and the number of the call.
    pub(crate) fn sending(fields: Fields<'_>) -> Self {
        Self::new(numbered(200, fields))
    }

    pub(crate) async fn see(&self, ask: Ask) -> String {
        see(&self.app, ask).await
    }

    pub(crate) async fn get(&self, uri: &str) -> String {
        self.see(get(uri)).await
    }
}

impl From<&Rig> for Target {
    fn from(rig: &Rig) -> Self {
        Self::from(&rig.app)
    }
}

/// The label, the reason for a pass, and the body: `HIT-L1 1` or `PASS:private 2`.
pub(crate) fn summary(reply: &Reply) -> String {
    let reason = if reply.label() == "PASS" { format!(":{}", reply.detail()) } else { String::new() };
    format!("{}{reason} {}", reply.label(), reply.text()).trim_end().to_owned()
}

pub(crate) async fn see(target: impl Into<Target>, ask: Ask) -> String {
    summary(&ask.to(target).await)
}

pub(crate) fn response(status: u16, fields: Fields<'_>, body: impl Into<Body>) -> Response {
    (StatusCode::from_u16(status).unwrap(), AppendHeaders(fields.iter().copied()), body.into()).into_response()
}

/// A handler whose body is the number of the call.
pub(crate) fn numbered(status: u16, fields: Fields<'_>) -> impl Fn(Call) -> Response + Clone + Send + Sync + use<> {
    let (head, _) = response(status, fields, ()).into_parts();
    move |call| Response::from_parts(head.clone(), call.number.to_string().into())
}

/// A handler that has `ETag: "v1"` and so on, and answers 304 where it can.
pub(crate) fn validating(cache_control: &'static str) -> impl Fn(Call) -> Response + Clone + Send + Sync {
    move |call| {
        let (etag, number) = (format!("\"{}\"", call.version), call.number.to_string());
        let fields = [("etag", &*etag), ("cache-control", cache_control), ("x-call", &number)];
        if call.header("if-none-match") == etag {
            response(304, &fields, ())
        } else {
            response(200, &fields, call.version)
        }
    }
}

/// A handler that answers once with these headers, and from then on with `status`.
pub(crate) fn failing(fields: Fields<'_>, status: u16) -> impl Fn(Call) -> Response + Clone + Send + Sync + use<> {
    let (first, later) = (numbered(200, fields), numbered(status, &[]));
    move |call| if call.number == 1 { first(call) } else { later(call) }
}

pub(crate) type Feed = UnboundedSender<io::Result<Frame<Bytes>>>;

/// A body that ends when its feed is dropped.
pub(crate) fn fed_body() -> (Feed, Body) {
    let (feed, frames) = unbounded_channel();
    (feed, Body::new(http_body_util::StreamBody::new(UnboundedReceiverStream::new(frames))))
}

/// Sends all the requests while the handler is held, and lets it go when they are waiting.
pub(crate) async fn at_once(rig: &Rig, asks: impl IntoIterator<Item = Ask>) -> Vec<Reply> {
    rig.origin.hold();
    let tasks: Vec<JoinHandle<Reply>> = asks.into_iter().map(|ask| ask.spawn(rig)).collect();
    idle().await;
    rig.origin.release();
    replies(tasks).await
}

/// In paused time, returns when every other task has gone as far as it can.
pub(crate) async fn idle() {
    tokio::time::sleep(Duration::from_millis(20)).await;
}

pub(crate) async fn wait(seconds: u64) {
    tokio::time::sleep(secs(seconds)).await;
}

pub(crate) fn secs(seconds: u64) -> Duration {
    Duration::from_secs(seconds)
}

/// The HTTP date this many seconds from now.
pub(crate) fn date(offset: i64) -> String {
    let (now, span) = (SystemTime::now(), secs(offset.unsigned_abs()));
    httpdate::fmt_http_date(if offset < 0 { now - span } else { now + span })
}

/// For how many seconds `/p` is served from the cache, up to `most`. It needs paused time.
pub(crate) async fn lifetime(rig: &Rig, most: u64) -> u64 {
    rig.get("/p").await;
    for held in 0..most {
        if !rig.get("/p").await.starts_with("HIT") {
            return held;
        }
        wait(1).await;
    }
    most
}
