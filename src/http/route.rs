//! The hit path. It waits for nothing, and allocates only the response's header map.

use std::sync::Arc;

use bytes::Bytes;
use http::request::Parts;
use http::{Method, Request, Response, Version};
use http_body::Body;

use super::answer::Client;
use super::asked::{Asked, Place, audience};
use super::body::ResponseBody;
use super::call::Call;
use super::exchange::{MAX_SIGNPOSTS, exchange};
use super::fill::{Conditions, Pending};
use super::front::{Front, Handler, take_ready};
use super::future::ResponseFuture;
use super::label::Label;
use super::nesting::Nesting;
use super::orders::Bypass;
use super::origin::Origin;
use super::policy::directives::{Directives, Flag};
use super::policy::fields::Role;
use super::policy::key;
use super::policy::request::{Credentials, Facts};
use super::stored::Stored;
use super::turn::Turn;
use super::watch::{self, Trip};
use crate::clock::Moment;
use crate::engine::{Entry, Freshness, Tiers};
use crate::key::{Digest, Key};
use crate::reason::Reason;
use crate::tag::Tag;
use crate::traffic::Route;

/// The longest key: in effect the URL, the host and the application's parts.
const MAX_KEY: usize = 16 << 10;

/// A request whose control headers have been dealt with.
pub(super) struct Routed<B> {
    pub(super) head: Parts,
    pub(super) body: B,
    pub(super) facts: Facts,
    pub(super) nesting: Nesting,
    /// Of the body, if the method is cached by it.
    pub(super) digest: Option<Digest>,
}

enum Peek {
    Hit(Response<Bytes>, Route),
    /// L1 has something that needs more than a copy: inflating, refreshing or revalidating.
    Usable,
    /// It has another variant, and the key has moved on.
    Signpost,
    Nothing,
}

#[inline]
pub(super) fn route<S: Handler<B>, B: Body + Send + 'static>(
    front: &Arc<Front>,
    inner: &mut S,
    mut request: Routed<B>,
) -> ResponseFuture<S::Body, S::Error> {
    let mut place = Place { key: Key::default(), url_len: 0, partition: None, tiers: Tiers::Both };
    if let Err(label) = request.locate(front, &mut place) {
        return forward(front, inner, request, label);
    }
    let (engine, facts) = (front.engine(), request.facts);
    let now = engine.clock.now();
    let start = place.key.as_bytes().len();
    if !request.nesting.mode.refresh && !facts.has(Role::CacheControl) {
        match request.peek(front, &mut place, now) {
            Peek::Hit(response, route) => {
                watch::instant_hit(engine, route, &place, now, response.body().len());
                return ResponseFuture::ready(response);
            }
            Peek::Nothing if engine.notes.has(&place.key, audience(facts), now) => {
                return direct(front, inner, request, place, now);
            }
            Peek::Nothing | Peek::Usable | Peek::Signpost => {}
        }
    }
    place.key.truncate(start);
    let headers = std::mem::take(&mut request.head.headers);
    let asked = request.asked(front, headers, place, now);
    ResponseFuture::later(exchange(asked, Origin { inner: take_ready(inner), head: request.head, body: request.body }))
}

/// Sends a request to the handler without looking in the cache or storing its response.
pub(super) fn forward<S: Handler<B>, B>(
    front: &Arc<Front>,
    inner: &mut S,
    mut request: Routed<B>,
    label: Label,
) -> ResponseFuture<S::Body, S::Error> {
    let route = watch::route_of(front.engine(), &request.head);
    let mut call = Call::begin(front.clone(), &mut request.head, request.facts, request.nesting, route);
    let response = inner.call(Request::from_parts(request.head, request.body));
    ResponseFuture::later(async move {
        let response = call.receive(response.await)?.map(ResponseBody::inner);
        Ok(call.pass(response, label).await)
    })
}

/// Sends a request that is known to be uncacheable to the handler, and stores the response if it
/// turns out otherwise.
fn direct<S: Handler<B>, B>(
    front: &Arc<Front>,
    inner: &mut S,
    mut request: Routed<B>,
    place: Place,
    now: Moment,
) -> ResponseFuture<S::Body, S::Error> {
    let asked = request.asked(front, request.head.headers.clone(), place, now);
    let turn = Turn::Unclaimed(front.engine().start_load(now));
    let call = Call::begin(front.clone(), &mut request.head, request.facts, request.nesting, asked.trip.route);
    let response = inner.call(Request::from_parts(request.head, request.body));
    let pending = Pending { asked, turn, old: None, call, conditions: Conditions::Passed, sent: now };
    ResponseFuture::later(pending.settle(response))
}

impl<B> Routed<B> {
    fn asked(&self, front: &Arc<Front>, headers: http::HeaderMap, place: Place, now: Moment) -> Asked {
        let trip = Trip::begin(front.engine(), &self.head, now);
        let (method, uri) = (self.head.method.clone(), key::original_uri(&self.head).clone());
        Asked { front: front.clone(), method, uri, headers, facts: self.facts, nesting: self.nesting, place, trip }
    }

    /// Follows the variants in L1.
    #[inline]
    fn peek(&self, front: &Front, place: &mut Place, now: Moment) -> Peek {
        let engine = front.engine();
        if !engine.uses_l1(place.tiers) {
            return Peek::Nothing;
        }
        let client = Client { method: &self.head.method, headers: &self.head.headers, facts: self.facts };
        for _ in 0..=MAX_SIGNPOSTS {
            let found = engine.peek(&mut place.key, now, |entry: &Entry<Stored>, freshness, key| {
                // Any entry will do as a signpost, since the one that it leads to is checked in turn.
                if !entry.value.terms.selector.suits(client.headers, client.facts, &front.policy, key) {
                    return Peek::Signpost;
                }
                match freshness {
                    Some(Freshness::Fresh) => client.answer(entry, now).map_or(Peek::Usable, |response| {
                        Peek::Hit(response, watch::route_of_entry(&entry.value.route, engine, &self.head))
                    }),
                    Some(_) => Peek::Usable,
                    None => Peek::Nothing,
                }
            });
            if !matches!(found, Some(Peek::Signpost)) {
                return found.unwrap_or(Peek::Nothing);
            }
        }
        Peek::Signpost
    }
}

impl<B: Body> Routed<B> {
    /// Works out the key and the tiers, or why the cache has no part in this request.
    #[inline]
    pub(super) fn locate(&mut self, front: &Front, place: &mut Place) -> Result<(), Label> {
        let policy = &front.policy;
        if self.nesting.mode.bypass == Bypass::Everything && self.is_read() {
            return Err(Label::Bypass);
        }
        self.check(front).map_err(Label::Pass)?;
        let (head, key) = (&self.head, &mut place.key);
        let uri = key::original_uri(head);
        key::site(key, uri, &head.headers, self.facts);
        policy.target(key, key::path_and_query(uri));
        place.url_len = key.as_bytes().len();
        key.push(&front.fingerprint);
        key.push(&[self.nesting.depth, self.digest.is_some().into(), policy.key_parts.len() as u8]);
        if let Some(digest) = self.digest {
            key.push(digest.as_bytes());
        }
        policy.key_parts.iter().for_each(|part| key.push(part(head).as_bytes()));
        if let Some(partition) = &policy.partition {
            let name = partition(head).filter(|name| !name.is_empty());
            key.push(name.as_deref().unwrap_or_default().as_bytes());
            if let Some(name) = name {
                place.partition = Some(Tag::partition(&name));
                self.facts.credentials = Credentials::None;
            }
        }
        if key.as_bytes().len() > MAX_KEY {
            return Err(Label::Pass(Reason::KeyTooLong));
        }
        if self.nesting.mode.bypass == Bypass::L1 {
            place.tiers = Tiers::Latest;
        } else if policy.l1_methods.as_ref().is_some_and(|methods| !methods.contains(&head.method)) {
            place.tiers = Tiers::L2;
        }
        Ok(())
    }

    #[inline]
    fn is_read(&self) -> bool {
        self.head.method == Method::GET || self.head.method == Method::HEAD || self.digest.is_some()
    }

    #[inline]
    fn check(&self, front: &Front) -> Result<(), Reason> {
        let (head, facts) = (&self.head, self.facts);
        // HTTP/2 can send a body without announcing it.
        let has_body = || {
            facts.has(Role::BodyFraming)
                || self.body.size_hint().lower() > 0
                || (head.version >= Version::HTTP_2
                    && !self.body.is_end_stream()
                    && self.body.size_hint().upper() != Some(0))
        };
        let reason = if !self.is_read() {
            Reason::Method
        } else if facts.has(Role::Upgrade) {
            Reason::Upgrade
        } else if facts.has(Role::Precondition) {
            Reason::Precondition
        } else if self.digest.is_none() && has_body() {
            Reason::RequestBody
        } else if facts.has(Role::CacheControl) && Directives::of_request(&head.headers).has(Flag::NoStore) {
            Reason::Client
        } else if !front.policy.predicates.iter().all(|allows| allows(head)) {
            Reason::Predicate
        } else {
            return Ok(());
        };
        Err(reason)
    }
}
