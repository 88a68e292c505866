//! The hit path. It waits for nothing, and allocates only the response's header map.

use std::sync::Arc;

use http::request::Parts;
use http::{Method, Request, Version};
use http_body::Body;

use super::answer::Client;
use super::asked::{Asked, Place, audience};
use super::body::ResponseBody;
use super::call::Call;
use super::exchange::{MAX_SIGNPOSTS, exchange};
use super::fill::{Conditions, Pending};
use super::front::{Front, Handler, Reply, take_ready};
use super::future::ResponseFuture;
use super::label::Label;
use super::nesting::{self, Nesting};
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
    /// With the size of the body.
    Hit(Route, usize),
    /// L1 has something that needs more than a copy: inflating, refreshing or revalidating.
    Usable,
    /// It has another variant, and the key has moved on.
    Signpost,
    Nothing,
}

#[inline(always)]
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
        let mut response = None;
        match request.peek(front, &mut place, now, &mut response) {
            Peek::Hit(route, bytes) => {
                watch::instant_hit(engine, route, &place, now, bytes);
                return ResponseFuture::ready(response);
            }
            Peek::Nothing if engine.notes.has(&place.key, audience(facts), now) => {
                return direct(front, inner, request, place, now);
            }
            Peek::Nothing | Peek::Usable | Peek::Signpost => {}
        }
    }
    place.key.truncate(start);
    go_on(front, inner, request, place, now)
}

/// Hands a request that L1 could not answer to [`exchange`].
#[inline(never)]
fn go_on<S: Handler<B>, B: Send + 'static>(
    front: &Arc<Front>,
    inner: &mut S,
    mut request: Routed<B>,
    place: Place,
    now: Moment,
) -> ResponseFuture<S::Body, S::Error> {
    let headers = std::mem::take(&mut request.head.headers);
    let asked = request.asked(front, headers, place, now);
    ResponseFuture::later(exchange(asked, Origin { inner: take_ready(inner), head: request.head, body: request.body }))
}

/// Sends a request to the handler without looking in the cache or storing its response.
#[inline(never)]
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
#[inline(never)]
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
    let pending = Box::new(Pending { asked, turn, old: None, call, conditions: Conditions::Passed, sent: now });
    ResponseFuture::later(pending.settle(response))
}

impl<B> Routed<B> {
    fn asked(&self, front: &Arc<Front>, headers: http::HeaderMap, place: Place, now: Moment) -> Asked {
        let trip = Trip::begin(front.engine(), &self.head, now);
        let (method, uri) = (self.head.method.clone(), key::original_uri(&self.head).clone());
        Asked { front: front.clone(), method, uri, headers, facts: self.facts, nesting: self.nesting, place, trip }
    }

    /// Follows the variants in L1. A hit is left in `response`, which saves moving it about.
    #[inline(always)]
    fn peek<R: Body>(&self, front: &Front, place: &mut Place, now: Moment, response: &mut Option<Reply<R>>) -> Peek {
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
                    Some(Freshness::Fresh) => match client.answer_from_l1(entry, now, response) {
                        Some(bytes) => Peek::Hit(watch::route_of_entry(&entry.value.route, engine, &self.head), bytes),
                        None => Peek::Usable,
                    },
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
        if self.nesting.depth > 0 {
            nesting::inherit(head, key, &mut self.facts);
        }
        if policy.partition.is_some() {
            let name = policy.user(head);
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
            let may_have = || {
                let size = self.body.size_hint();
                size.lower() > 0 || (head.version >= Version::HTTP_2 && size.upper() != Some(0))
            };
            facts.has(Role::BodyFraming) || (!self.body.is_end_stream() && may_have())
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
