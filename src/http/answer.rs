//! Makes one client's response from a stored one: its form, its age, a 304 or a range.

use bytes::Bytes;
use http::header::{
    AGE, CONTENT_ENCODING, CONTENT_LANGUAGE, CONTENT_LENGTH, CONTENT_RANGE, CONTENT_TYPE, HeaderMap, HeaderValue,
    TRANSFER_ENCODING,
};
use http::response::Parts;
use http::{Method, Response, StatusCode};
use http_body::Body;

use super::body::ResponseBody;
use super::front::Reply;
use super::label::Label;
use super::policy::conditional::{self, Portion};
use super::policy::fields::Role;
use super::policy::request::Facts;
use super::ready::number;
use super::stored::{Form, Stored};
use crate::clock::Moment;
use crate::engine::Entry;

/// What of a request shapes its answer.
#[derive(Clone, Copy)]
pub(super) struct Client<'a> {
    pub(super) method: &'a Method,
    pub(super) headers: &'a HeaderMap,
    pub(super) facts: Facts,
}

impl Client<'_> {
    #[inline]
    pub(super) fn wants_range(&self) -> bool {
        self.facts.has(Role::Range) && self.method == Method::GET
    }

    #[inline]
    pub(super) fn form(&self, stored: &Stored) -> Form {
        if self.wants_range() { Form::Identity } else { stored.form(self.facts.accepts) }
    }

    /// `None` if it has yet to be inflated.
    #[inline]
    pub(super) fn body<'s>(&self, stored: &'s Stored) -> Option<&'s Bytes> {
        static NONE: Bytes = Bytes::new();
        if self.method == Method::HEAD { Some(&NONE) } else { stored.body(self.form(stored)) }
    }

    /// Leaves in `response` the answer from an entry that L1 will serve again and again, and returns
    /// the size of its body. `None` if the body has yet to be inflated.
    #[inline(always)]
    pub(super) fn answer_from_l1<R: Body>(
        &self,
        entry: &Entry<Stored>,
        now: Moment,
        response: &mut Option<Reply<R>>,
    ) -> Option<usize> {
        let stored = &entry.value;
        let (ready, body) = (stored.ready(self.form(stored)), self.body(stored)?);
        let response = response.insert(Response::default());
        *response.status_mut() = stored.status;
        let mut body = ready.send(body, response.headers_mut());
        let age = age(entry, now);
        if age > 0
            && let Some(value) = response.headers_mut().get_mut(AGE)
        {
            *value = number(age);
        }
        if self.facts.has(Role::Conditional) || self.facts.has(Role::Range) {
            let head;
            (head, body) = self.narrow(std::mem::take(response).map(|_| body)).into_parts();
            *response = Response::from_parts(head, ResponseBody::default());
        }
        let len = body.len();
        *response.body_mut() = ResponseBody::whole(body);
        Some(len)
    }

    /// The answer from any entry.
    pub(super) fn answer(&self, entry: &Entry<Stored>, body: Bytes, label: Label, now: Moment) -> Response<Bytes> {
        let mut response = Response::new(body);
        *response.status_mut() = entry.value.status;
        *response.headers_mut() = entry.value.described(self.form(&entry.value));
        response.headers_mut().insert(AGE, number(age(entry, now)));
        label.replace(response.headers_mut());
        self.narrow(response)
    }

    /// Applies the client's conditions and range to a whole response.
    pub(super) fn narrow(&self, response: Response<Bytes>) -> Response<Bytes> {
        let (mut head, mut body) = response.into_parts();
        if self.already_has(&mut head) {
            body = Bytes::new();
        } else if self.wants_range() && head.status == StatusCode::OK {
            body = self.cut(&mut head, body);
        }
        Response::from_parts(head, body)
    }

    /// If the client has this response, turns its head into that of a 304.
    pub(super) fn already_has(&self, head: &mut Parts) -> bool {
        let applies = self.facts.has(Role::Conditional)
            && head.status.is_success()
            && [Method::GET, Method::HEAD].contains(self.method);
        let has = applies && conditional::is_not_modified(self.headers, &head.headers);
        if has {
            without_content(head, StatusCode::NOT_MODIFIED);
        }
        has
    }

    fn cut(&self, head: &mut Parts, body: Bytes) -> Bytes {
        let len = body.len();
        let (range, part) = match conditional::portion(self.headers, &head.headers, len) {
            Portion::Whole => return body,
            Portion::Part(range) => {
                head.status = StatusCode::PARTIAL_CONTENT;
                (format!("bytes {}-{}/{len}", range.start, range.end - 1), body.slice(range))
            }
            Portion::Unsatisfiable => {
                without_content(head, StatusCode::RANGE_NOT_SATISFIABLE);
                (format!("bytes */{len}"), Bytes::new())
            }
        };
        head.headers.insert(CONTENT_LENGTH, number(part.len() as u64));
        head.headers.extend(HeaderValue::try_from(range).map(|range| (CONTENT_RANGE, range)));
        part
    }
}

/// In seconds.
#[inline]
fn age(entry: &Entry<Stored>, now: Moment) -> u64 {
    entry.age(now).saturating_add(entry.value.terms.initial_age).as_secs()
}

fn without_content(head: &mut Parts, status: StatusCode) {
    head.status = status;
    for name in [CONTENT_LENGTH, CONTENT_TYPE, CONTENT_ENCODING, CONTENT_LANGUAGE, TRANSFER_ENCODING] {
        head.headers.remove(name);
    }
}
