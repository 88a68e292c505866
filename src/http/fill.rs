//! Decides what becomes of the handler's response to a cacheable request.

use std::time::SystemTime;

use bytes::Bytes;
use http::header::{CONTENT_RANGE, TRANSFER_ENCODING};
use http::response::Parts;
use http::{Method, Response, StatusCode};

use super::asked::Asked;
use super::body::ResponseBody;
use super::call::Call;
use super::collect::{Collector, Drained};
use super::commit::Admitted;
use super::front::{Reply, SendBody, reply};
use super::label::{Label, count_reason};
use super::policy::admission::{Candidate, MAX_FIELDS, Scope};
use super::policy::conditional;
use super::policy::fields::Role;
use super::stored::{Form, Stored};
use super::turn::{Old, Turn};
use crate::clock::Moment;
use crate::engine::Entry;
use crate::reason::Reason;
use crate::tag::{MAX_TAGS, Tag};

/// What became of the client's `If-None-Match` and `If-Modified-Since`.
#[derive(PartialEq)]
pub(super) enum Conditions {
    /// The handler has them.
    Passed,
    /// The handler never saw them, so the cache applies them.
    HeldBack,
    /// The same, and the handler has the old entry's validators. A 304 confirms this body.
    Replaced(Bytes),
}

/// A request that the handler has. It is large, and so goes about in a box.
pub(super) struct Pending {
    pub(super) asked: Asked,
    pub(super) turn: Turn,
    pub(super) old: Option<Old>,
    pub(super) call: Call,
    pub(super) conditions: Conditions,
    pub(super) sent: Moment,
}

impl Pending {
    pub(super) async fn settle<R: SendBody, E>(
        mut self: Box<Self>,
        response: impl Future<Output = Result<Response<R>, E>>,
    ) -> Result<Reply<R>, E> {
        let result = self.call.receive(response.await);
        let status = result.as_ref().ok().map(Response::status);
        if let Some(old) = self.old.as_ref().filter(|_| self.call.is_mine() && self.call.wishes.purge.is_empty())
            && let Some(stale) = Box::pin(old.in_place_of_error(&self.asked, status)).await
        {
            self.asked.front.failures.add(&self.asked.place.key, self.sent, self.asked.engine().clock.now());
            self.turn.fail();
            return Ok(reply(stale));
        }
        let (head, body) = match result {
            Ok(response) => response.into_parts(),
            Err(error) => {
                self.turn.fail();
                return Err(error);
            }
        };
        if let Some((old, stored_body)) = self.confirmed(&head) {
            return Ok(reply(Box::pin(self.freshen(head, old, stored_body)).await));
        }
        let admitted = match self.asked.method {
            Method::HEAD => Err(Reason::Head),
            _ if self.is_clients_own(&head) => Err(Reason::Status),
            _ => self.admit(&head, None),
        };
        Ok(match admitted {
            Ok(admitted) => Box::pin(self.store(head, body, admitted)).await,
            Err(reason) => self.decline(head, ResponseBody::inner(body), reason).await,
        })
    }

    /// The old entry and the body to send, if the response says that it still holds.
    fn confirmed(&self, head: &Parts) -> Option<(Old, Bytes)> {
        let old = self.old.as_ref()?;
        let (stored, preset) = (&old.entry.value, self.asked.front.policy.preset);
        let body = match &self.conditions {
            Conditions::Replaced(body) => (head.status == StatusCode::NOT_MODIFIED).then(|| body.clone()),
            _ => (self.asked.method == Method::HEAD
                && [head.status, stored.status] == [StatusCode::OK; 2]
                && conditional::head_confirms(&head.headers, &stored.headers(), stored.content.plain_len(), preset))
            .then(Bytes::new),
        };
        body.map(|body| (old.clone(), body))
    }

    /// Whether the response may be the answer to this client's range or conditions, be it a 206 or a
    /// 400, and so says nothing about what others would get.
    fn is_clients_own(&self, head: &Parts) -> bool {
        let facts = self.asked.facts;
        let was_narrowed =
            facts.has(Role::Range) || (facts.has(Role::Conditional) && self.conditions == Conditions::Passed);
        was_narrowed && (head.status != StatusCode::OK || head.headers.contains_key(CONTENT_RANGE))
    }

    fn admit(&self, head: &Parts, old: Option<&Entry<Stored>>) -> Result<Admitted, Reason> {
        let (asked, wishes) = (&self.asked, &self.call.wishes);
        if wishes.opt_out.is_some() || !self.call.is_mine() {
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
        let mut admission = asked.front.policy.admit(&candidate, fastrand::f64)?;
        let names = wishes.tags.iter().map(String::as_str);
        let earlier = old.into_iter().flat_map(|old| old.value.terms.remarks.tags());
        admission.terms.remarks.name_tags(names.clone().chain(earlier));
        let mut tags = [&asked.tags()[..], old.map_or(&[], Entry::tags)].concat();
        tags.extend(names.map(|name| Tag::named(name.as_bytes())));
        tags.sort_unstable();
        tags.dedup();
        if tags.len() > MAX_TAGS {
            Err(Reason::TooLarge)
        } else {
            Ok(Admitted { status: head.status, admission, tags })
        }
    }

    /// Sends on a response that is not stored.
    async fn decline<R: SendBody>(mut self: Box<Self>, head: Parts, body: ResponseBody<R>, reason: Reason) -> Reply<R> {
        let is_typical = !matches!(reason, Reason::Head | Reason::Client) && !self.is_clients_own(&head);
        let (asked, turn) = (&self.asked, self.turn);
        // These pass, and are no reason to drop what is stored.
        if head.status.is_server_error() || matches!(head.status.as_u16(), 408 | 429) {
            turn.fail();
        } else if is_typical {
            turn.withhold(asked, self.old.as_ref());
        }
        if self.call.is_mine() {
            asked.engine().count_l1_miss(asked.place.tiers);
        }
        self.call.pass(self.conditions.apply(asked, head, body), Label::Pass(reason)).await
    }

    async fn store<R: SendBody>(self: Box<Self>, mut head: Parts, body: R, admitted: Admitted) -> Reply<R> {
        let mut collector = Collector::new(body, &head.headers, self.asked.front.policy.max_body, self.asked.engine());
        let chunks = match collector.drain().await {
            Drained::Whole(chunks) => chunks,
            Drained::Refused(reason) => return self.decline(head, collector.give_up(), reason).await,
            Drained::Unfinished => return self.store_later(head, collector, admitted),
        };
        let Self { asked, turn, old, .. } = *self;
        let (mut body, entry) = admitted.commit_body(&asked, turn.claim(&asked, old.as_ref()), chunks).await;
        if let Some(entry) = entry {
            let form = asked.client().form(&entry.value);
            entry.value.describe(form, &mut head.headers);
            body = entry.value.body(form).filter(|_| form == Form::Gzip).cloned().unwrap_or(body);
        }
        reply(respond(&asked, head, body, Label::Stored))
    }

    /// Sends on a response whose body is still coming.
    fn store_later<R: SendBody>(self, mut head: Parts, collector: Collector<R>, admitted: Admitted) -> Reply<R> {
        let Self { asked, turn, old, conditions, .. } = self;
        let (load, owned) = (turn.claim(&asked, old.as_ref()), asked.clone());
        let body = collector.finish_in_background(asked.engine(), async move |chunks| match chunks {
            Ok(chunks) => drop(admitted.commit_body(&owned, load, chunks).await),
            Err(reason) => {
                count_reason(owned.engine(), owned.trip.route, reason);
                if reason == Reason::BodyError { load.fail() } else { load.withhold() }
            }
        });
        Label::Storing.append(&mut head.headers);
        asked.count(Label::Storing, 0);
        conditions.apply(&asked, head, body)
    }

    /// Renews `old` with the headers of a 304, or of the answer to a HEAD.
    async fn freshen(self, mut head: Parts, old: Old, body: Bytes) -> Response<Bytes> {
        let stored = &old.entry.value;
        conditional::merge(&mut head.headers, &stored.headers());
        head.status = stored.status;
        let admitted = self.admit(&head, Some(&old.entry));
        if head.headers.len() > MAX_FIELDS {
            // The map may have no room for the headers that describe the body.
            head.headers = stored.headers();
        }
        let Self { asked, turn, mut call, .. } = self;
        stored.describe(asked.client().form(stored), &mut head.headers);
        match admitted {
            Ok(admitted) => {
                let plain = stored.body(Form::Identity).cloned();
                admitted.commit(turn.claim(&asked, Some(&old)), stored.content.clone(), plain);
                respond(&asked, head, body, Label::Revalidated)
            }
            Err(reason) => {
                turn.withhold(&asked, Some(&old));
                call.pass(asked.client().narrow(Response::from_parts(head, body)), Label::Pass(reason)).await
            }
        }
    }
}

impl Conditions {
    /// A 304 if the client has this response and the handler could not know.
    fn apply<R: SendBody>(&self, asked: &Asked, mut head: Parts, body: ResponseBody<R>) -> Reply<R> {
        let is_known = *self != Self::Passed && asked.client().already_has(&mut head);
        Response::from_parts(head, if is_known { ResponseBody::default() } else { body })
    }
}

/// The leader's own response keeps the headers and extensions that are not replayed to others.
fn respond(asked: &Asked, mut head: Parts, body: Bytes, label: Label) -> Response<Bytes> {
    head.headers.remove(TRANSFER_ENCODING);
    label.append(&mut head.headers);
    asked.count(label, body.len());
    asked.client().narrow(Response::from_parts(head, body))
}
