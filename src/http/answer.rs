//! Makes one client's response from a stored one: its form, its age, a 304 or a range.

use std::sync::LazyLock;

use bytes::Bytes;
use http::header::{
    AGE, CONTENT_ENCODING, CONTENT_LANGUAGE, CONTENT_LENGTH, CONTENT_RANGE, CONTENT_TYPE, HeaderMap, HeaderValue,
    TRANSFER_ENCODING,
};
use http::response::Parts;
use http::{Method, Response, StatusCode};

use super::policy::conditional::{self, Portion};
use super::policy::fields::Role;
use super::policy::request::Facts;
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

    /// The answer, labelled as an L1 hit. `None` if the body has yet to be inflated.
    #[inline]
    pub(super) fn answer(&self, entry: &Entry<Stored>, now: Moment) -> Option<Response<Bytes>> {
        let stored = &entry.value;
        let form = self.form(stored);
        let body = if self.method == Method::HEAD { Bytes::new() } else { stored.body(form)?.clone() };
        let mut response = Response::new(body);
        *response.status_mut() = stored.status;
        *response.headers_mut() = stored.prepared(form).clone();
        let age = entry.age(now).saturating_add(stored.terms.initial_age).as_secs();
        if age > 0
            && let Some(value) = response.headers_mut().get_mut(AGE)
        {
            *value = seconds(age);
        }
        Some(self.narrow(response))
    }

    /// Applies the client's conditions and range to a whole response.
    #[inline]
    pub(super) fn narrow(&self, response: Response<Bytes>) -> Response<Bytes> {
        if !self.facts.has(Role::Conditional) && !self.facts.has(Role::Range) {
            return response;
        }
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
        head.headers.insert(CONTENT_LENGTH, part.len().into());
        head.headers.extend(HeaderValue::try_from(range).map(|range| (CONTENT_RANGE, range)));
        part
    }
}

fn without_content(head: &mut Parts, status: StatusCode) {
    head.status = status;
    for name in [CONTENT_LENGTH, CONTENT_TYPE, CONTENT_ENCODING, CONTENT_LANGUAGE, TRANSFER_ENCODING] {
        head.headers.remove(name);
    }
}

/// A number as a header value. Those of up to four digits need no allocation.
#[inline]
fn seconds(number: u64) -> HeaderValue {
    const DIGITS: usize = 4;
    static TABLE: LazyLock<String> = LazyLock::new(|| (0..10_000).map(|number| format!("{number:DIGITS$}")).collect());
    let start = usize::try_from(number).unwrap_or(usize::MAX).saturating_mul(DIGITS);
    match TABLE.get(start..start.saturating_add(DIGITS)) {
        Some(text) => HeaderValue::from_static(text.trim_ascii_start()),
        None => number.into(),
    }
}
