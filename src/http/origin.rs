//! Asks the handler on behalf of a cacheable request.

use http::header::{IF_MODIFIED_SINCE, IF_NONE_MATCH};
use http::{Method, Request, request};
use tracing::Instrument;

use super::asked::Asked;
use super::call::Call;
use super::fill::{Conditions, Pending};
use super::front::{Handler, Reply};
use super::policy::conditional;
use super::turn::{Old, Turn};
use super::watch;

/// The handler, made ready, and the request for it. The headers are in [`Asked`].
pub(super) struct Origin<S, B> {
    pub(super) inner: S,
    pub(super) head: request::Parts,
    pub(super) body: B,
}

impl<S: Handler<B>, B: Send> Origin<S, B> {
    pub(super) async fn call_alone(self, asked: Asked, old: Option<Old>) -> Result<Reply<S::Body>, S::Error> {
        let start = asked.engine().start_load(asked.engine().clock.now());
        self.call(asked, Turn::Unclaimed(start), old).await
    }

    pub(super) async fn call(mut self, asked: Asked, turn: Turn, old: Option<Old>) -> Result<Reply<S::Body>, S::Error> {
        // The request may have waited. A 304 must not revive what was invalidated meanwhile.
        let old = old.filter(|old| asked.engine().still_stands(&old.entry));
        self.head.headers = asked.headers.clone();
        let mut conditions = Conditions::Passed;
        // What is stored must not depend on what one client happens to have.
        if asked.is_whole() && (old.is_some() || matches!(turn, Turn::Claimed(_))) {
            self.head.headers.remove(IF_NONE_MATCH);
            self.head.headers.remove(IF_MODIFIED_SINCE);
            conditions = Conditions::HeldBack;
        }
        let call = Call::begin(asked.front.clone(), &mut self.head, asked.facts, asked.nesting, asked.trip.route);
        // The body first: if it is damaged, a 304 would leave nothing to send.
        if let Some(old) = old.as_ref().filter(|_| asked.is_whole() && asked.method == Method::GET)
            && let stored = old.entry.value.headers()
            && conditional::has_validator(&stored)
            && let Some(body) = asked.body(&old.entry).await
        {
            conditional::ask_if_changed(&mut self.head.headers, &stored);
            conditions = Conditions::Replaced(body);
        }
        let sent = asked.engine().clock.now();
        let span = watch::load_span(asked.engine(), &self.head);
        let response = span.in_scope(|| self.inner.call(Request::from_parts(self.head, self.body))).instrument(span);
        Box::new(Pending { asked, turn, old, call, conditions, sent }).settle(response).await
    }
}
