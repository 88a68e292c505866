//! Calls the handler for a cacheable request, and stores what it returns.

use std::sync::Arc;
use std::time::SystemTime;

use bytes::Bytes;
use http::header::{HeaderMap, IF_MODIFIED_SINCE, IF_NONE_MATCH};
use http::{Method, Request, Response, StatusCode, request, response};

use super::asked::{Asked, audience};
use super::body::ResponseBody;
use super::call::{Call, Received};
use super::collect::{Collector, Drained};
use super::front::{Handler, Reply, SendBody, reply};
use super::label::Label;
use super::orders::Wishes;
use super::policy::admission::{Admission, Candidate, Scope, answers_condition};
use super::policy::{Preset, conditional};
use super::stored::{Content, Form, Stored};
use crate::clock::Moment;
use crate::counters::Count;
use crate::engine::{Entry, Fill, Load, Source, Start};
use crate::offload::offload;
use crate::reason::Reason;
use crate::tag::{MAX_TAGS, Tag};

/// The handler, made ready, and the request for it. The headers are in [`Asked`].
pub(super) struct Origin<S, B> {
    pub(super) inner: S,
    pub(super) head: request::Parts,
    pub(super) body: B,
}

pub(super) enum Turn {
    Claimed(Box<Load>),
    /// Nobody is waiting, and there is probably nothing to store.
    Unclaimed(Start),
}

/// The entry that a load is to replace.
#[derive(Clone)]
pub(super) struct Old {
    pub(super) entry: Arc<Entry<Stored>>,
    pub(super) source: Source,
}

impl Old {
    /// The stale answer, where it may stand in for `status`, or for no response at all.
    pub(super) async fn in_place_of_error(&self, asked: &Asked, status: Option<StatusCode>) -> Option<Response<Bytes>> {
        let (engine, life) = (asked.engine(), &self.entry.life);
        let age = self.entry.age(engine.clock.now());
        let status = status.map(|status| status.as_u16());
        // RFC 5861 section 4, and RFC 9111 section 4.2.4. A gateway reports an origin that it cannot reach.
        let is_excused = matches!(status, None | Some(500 | 502..=504)) && life.serves_if_error(age);
        let is_cut_off = asked.front.policy.preset == Preset::Rfc9111
            && matches!(status, None | Some(502 | 504))
            && self.entry.value.terms.allows_stale
            && age < life.kept;
        if !(is_excused || is_cut_off) || !engine.still_stands(&self.entry) {
            return None;
        }
        asked.answer(&self.entry, Label::Stale(self.source)).await
    }
}

impl<S: Handler<B>, B: Send> Origin<S, B> {
    pub(super) async fn call_alone(self, asked: Asked, old: Option<Old>) -> Result<Reply<S::Body>, S::Error> {
        let start = asked.engine().start_load(asked.engine().clock.now());
        self.call(asked, Turn::Unclaimed(start), old).await
    }

    pub(super) async fn call(mut self, asked: Asked, turn: Turn, old: Option<Old>) -> Result<Reply<S::Body>, S::Error> {
        self.head.method = asked.method.clone();
        self.head.headers = asked.headers.clone();
        // What is stored must not depend on what one client happens to have.
        if asked.is_whole() && (old.is_some() || matches!(turn, Turn::Claimed(_))) {
            self.head.headers.remove(IF_NONE_MATCH);
            self.head.headers.remove(IF_MODIFIED_SINCE);
        }
        let call = Call::begin(asked.front.clone(), &mut self.head, asked.facts, asked.nesting);
        if let Some(old) = old.as_ref().filter(|_| asked.is_whole() && asked.method == Method::GET) {
            conditional::ask_if_changed(&mut self.head.headers, &old.entry.value.headers());
        }
        let sent = asked.engine().clock.now();
        let response = self.inner.call(Request::from_parts(self.head, self.body));
        Pending { asked, turn, old, call, sent }.settle(response).await
    }
}

/// A request that the handler has.
pub(super) struct Pending {
    pub(super) asked: Asked,
    pub(super) turn: Turn,
    pub(super) old: Option<Old>,
    pub(super) call: Call,
    pub(super) sent: Moment,
}

/// A response that may be stored.
struct Admitted {
    status: StatusCode,
    admission: Admission,
    tags: Vec<Tag>,
}

impl Pending {
    pub(super) async fn settle<R: SendBody, E>(
        mut self,
        response: impl Future<Output = Result<Response<R>, E>>,
    ) -> Result<Reply<R>, E> {
        let result = self.call.receive(response.await);
        let status = result.as_ref().ok().map(|received| received.head.status);
        let is_plain = result
            .as_ref()
            .map_or(true, |received| received.wishes.as_ref().is_some_and(|wishes| wishes.purge.is_empty()));
        if let Some(old) = self.old.as_ref().filter(|_| is_plain)
            && let Some(stale) = Box::pin(old.in_place_of_error(&self.asked, status)).await
        {
            self.turn.fail();
            return Ok(reply(stale));
        }
        let received = match result {
            Ok(received) => received,
            Err(error) => {
                self.turn.fail();
                return Err(error);
            }
        };
        if let Some(old) = self.old.clone().filter(|old| self.is_confirmed(old, &received)) {
            return Ok(Box::pin(self.freshen(old, received)).await);
        }
        let admitted = match &received.wishes {
            _ if self.asked.method == Method::HEAD => Err(Reason::Head),
            Some(wishes) => self.admit(&received.head, wishes, None),
            None => Err(Reason::OptOut),
        };
        match admitted {
            Ok(admitted) => Ok(Box::pin(self.store(received, admitted)).await),
            Err(reason) => Ok(self.decline(received, reason).await),
        }
    }

    /// Whether the response says that `old` still holds.
    fn is_confirmed<R>(&self, old: &Old, received: &Received<R>) -> bool {
        let (head, stored) = (&received.head, &old.entry.value);
        if self.asked.method != Method::HEAD {
            return self.asked.is_whole() && head.status == StatusCode::NOT_MODIFIED;
        }
        let preset = self.asked.front.policy.preset;
        [head.status, stored.status] == [StatusCode::OK; 2]
            && conditional::head_confirms(&head.headers, &stored.headers(), stored.content.plain_len(), preset)
    }

    fn admit(&self, head: &response::Parts, wishes: &Wishes, old: Option<&Entry<Stored>>) -> Result<Admitted, Reason> {
        let asked = &self.asked;
        if wishes.opt_out.is_some() {
            return Err(Reason::OptOut);
        }
        if !wishes.purge.is_empty() {
            return Err(Reason::Invalidates);
        }
        let candidate = Candidate {
            request: &asked.headers,
            credentials: asked.facts.credentials,
            scope: if asked.place.partition.is_some() { Scope::Private } else { Scope::Shared },
            status: head.status,
            headers: &head.headers,
            lifetime: wishes.lifetime.map(|chosen| chosen.0).or(old.and_then(|old| old.value.terms.lifetime)),
            received: SystemTime::now(),
            delay: asked.engine().clock.now() - self.sent,
        };
        let admission = asked.front.policy.admit(&candidate, fastrand::f64)?;
        let mut tags = [&asked.tags()[..], &wishes.tags, old.map_or(&[], Entry::tags)].concat();
        tags.sort_unstable();
        tags.dedup();
        if tags.len() > MAX_TAGS {
            Err(Reason::TooLarge)
        } else {
            Ok(Admitted { status: head.status, admission, tags })
        }
    }

    /// Sends on a response that is not stored.
    async fn decline<R: SendBody>(self, mut received: Received<R>, reason: Reason) -> Reply<R> {
        let Self { asked, turn, call, old, .. } = self;
        let status = received.head.status;
        let held_back = asked.is_whole() && (old.is_some() || matches!(turn, Turn::Claimed(_)));
        if status.is_server_error() {
            turn.fail();
        } else if reason != Reason::Head && (held_back || !answers_condition(status)) {
            turn.withhold(&asked, old.as_ref());
        }
        if received.wishes.is_some() {
            asked.engine().count_l1_miss(asked.place.tiers);
        }
        // The handler never saw the client's conditions, so they are applied here.
        let is_known = held_back && asked.client().already_has(&mut received.head);
        let response = call.pass(received, Label::Pass(reason)).await;
        if is_known { response.map(|_| ResponseBody::whole(Bytes::new())) } else { response }
    }

    async fn store<R: SendBody>(self, received: Received<R>, admitted: Admitted) -> Reply<R> {
        let Received { mut head, body, wishes } = received;
        let engine = self.asked.engine().clone();
        let mut collector = Collector::new(body, &head.headers, self.asked.front.policy.max_body, &engine);
        let chunks = match collector.drain().await {
            Drained::Whole(chunks) => chunks,
            Drained::Refused(reason) => {
                let declined =
                    self.decline(Received { head, body: http_body_util::Empty::<Bytes>::new(), wishes }, reason).await;
                let is_known = declined.status() == StatusCode::NOT_MODIFIED;
                return declined
                    .map(|_| if is_known { ResponseBody::whole(Bytes::new()) } else { collector.give_up() });
            }
            Drained::Unfinished => {
                let Self { asked, turn, old, .. } = self;
                let is_known = asked.client().already_has(&mut head);
                let (nesting, tiers) = (asked.nesting, asked.place.tiers);
                let load = turn.claim(&asked, old.as_ref());
                let body = collector.finish_in_background(&engine, async move |chunks| match chunks {
                    Ok(chunks) => drop(commit_body(&asked, load, admitted, chunks).await),
                    Err(reason) => {
                        asked.engine().counters.pass(reason);
                        if reason == Reason::BodyError { load.fail() } else { load.withhold() }
                    }
                });
                Label::Storing.append(&mut head.headers);
                Label::Storing.count(&engine, Some(tiers));
                return nesting
                    .sign(Response::from_parts(head, if is_known { ResponseBody::whole(Bytes::new()) } else { body }));
            }
        };
        let Self { asked, turn, old, .. } = self;
        let load = turn.claim(&asked, old.as_ref());
        let (plain, entry) = commit_body(&asked, load, admitted, chunks).await;
        let mut body = plain;
        if let Some(entry) = entry {
            let form = asked.client().form(&entry.value);
            entry.value.describe(form, &mut head.headers);
            body = entry.value.body(form).filter(|_| form == Form::Gzip).cloned().unwrap_or(body);
        }
        reply(respond(&asked, head, body, Label::Stored))
    }

    /// Renews `old` with the headers of a 304, or of the answer to a HEAD.
    async fn freshen<R: SendBody>(self, old: Old, received: Received<R>) -> Reply<R> {
        let Received { mut head, wishes, .. } = received;
        let stored = &old.entry.value;
        conditional::merge(&mut head.headers, &stored.headers());
        head.status = stored.status;
        let admitted =
            wishes.as_ref().ok_or(Reason::OptOut).and_then(|wishes| self.admit(&head, wishes, Some(&old.entry)));
        let Self { asked, turn, call, .. } = self;
        let form = asked.client().form(stored);
        let Some(body) = asked.body(&old.entry).await else {
            turn.withhold(&asked, Some(&old));
            return reply(super::orders::plain_text(StatusCode::BAD_GATEWAY, "the stored body is damaged\n"));
        };
        stored.describe(form, &mut head.headers);
        match admitted {
            Ok(admitted) => {
                let plain = stored.body(Form::Identity).cloned();
                commit(turn.claim(&asked, Some(&old)), admitted, stored.content.clone(), plain);
                reply(respond(&asked, head, body, Label::Revalidated))
            }
            Err(reason) => {
                turn.withhold(&asked, Some(&old));
                let (head, body) = asked.client().narrow(Response::from_parts(head, body)).into_parts();
                let received = Received { head, body: http_body_util::Empty::<Bytes>::new(), wishes };
                call.pass(received, Label::Pass(reason)).await.map(|_| ResponseBody::whole(body))
            }
        }
    }
}

/// The leader's own response keeps the headers and extensions that are not replayed to others.
fn respond(asked: &Asked, mut head: response::Parts, body: Bytes, label: Label) -> Response<Bytes> {
    head.headers.remove(http::header::TRANSFER_ENCODING);
    label.append(&mut head.headers);
    label.count(asked.engine(), Some(asked.place.tiers));
    asked.nesting.sign(asked.client().narrow(Response::from_parts(head, body)))
}

/// Returns the body as the handler sent it, and the entry.
async fn commit_body(
    asked: &Asked,
    load: Box<Load>,
    admitted: Admitted,
    chunks: Vec<Bytes>,
) -> (Bytes, Option<Arc<Entry<Stored>>>) {
    let len = chunks.iter().map(Bytes::len).sum();
    let (status, headers, pieces): (_, HeaderMap, _) =
        (admitted.status, admitted.admission.headers.clone(), chunks.clone());
    let made = offload(len, move || {
        // Always a copy: a chunk can be a slice of a far larger buffer.
        let plain = Bytes::from(pieces.concat());
        (Content::new(&plain, status, &headers), plain)
    });
    let Some((content, plain)) = made.await else { return (chunks.concat().into(), None) };
    if let Some((before, after)) = content.compression() {
        asked.engine().counters.add(Count::BeforeGzip, before);
        asked.engine().counters.add(Count::AfterGzip, after);
    }
    let needs_plain =
        asked.facts.accepts == super::policy::encoding::Accepts::Identity || !admitted.admission.terms.allows_gzip;
    let entry = commit(load, admitted, content, needs_plain.then(|| plain.clone()));
    (plain, entry)
}

fn commit(load: Box<Load>, admitted: Admitted, content: Content, plain: Option<Bytes>) -> Option<Arc<Entry<Stored>>> {
    let Admitted { status, admission: Admission { life, terms, headers }, tags } = admitted;
    let (value, payload) = Stored::new(status, &headers, terms, content, plain)?;
    Some(load.commit(Fill { value, payload, life, tags }))
}

impl Turn {
    fn claim(self, asked: &Asked, old: Option<&Old>) -> Box<Load> {
        match self {
            Self::Claimed(load) => load,
            Self::Unclaimed(start) => asked.engine().load_alone(&asked.query(&[]), old.map(|old| &*old.entry), start),
        }
    }

    fn fail(self) {
        if let Self::Claimed(load) = self {
            load.fail();
        }
    }

    fn withhold(self, asked: &Asked, old: Option<&Old>) {
        match self {
            Self::Unclaimed(start) if old.is_none() => {
                asked.engine().notes.add(&asked.place.key, audience(asked.facts), start.at())
            }
            turn => turn.claim(asked, old).withhold(),
        }
    }
}
