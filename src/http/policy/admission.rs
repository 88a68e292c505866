//! Whether a response may be stored, and on what terms.

use std::time::{Duration, SystemTime};

use http::StatusCode;
use http::header::{
    AGE, CACHE_CONTROL, CACHE_STATUS, CONNECTION, DATE, EXPIRES, HeaderMap, HeaderName, HeaderValue, LAST_MODIFIED,
    PROXY_AUTHORIZATION, SET_COOKIE, TRAILER,
};
use serde::{Deserialize, Serialize};

use super::directives::{Directives, Flag};
use super::fields::Role;
use super::freshness::Statement;
use super::remarks::Remarks;
use super::request::Credentials;
use super::variant::{Rule, Selector};
use super::{Policy, Preset, encoding};
use crate::life::Life;
use crate::list;
use crate::reason::Reason;

/// The most header lines in a stored response.
pub(in crate::http) const MAX_FIELDS: usize = 1024;

/// Whom an entry is for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(in crate::http) enum Scope {
    Shared,
    /// One user's partition.
    Private,
}

/// A response from the handler, and its circumstances.
pub(in crate::http) struct Candidate<'a> {
    pub(in crate::http) request: &'a HeaderMap,
    pub(in crate::http) credentials: Credentials,
    pub(in crate::http) scope: Scope,
    pub(in crate::http) status: StatusCode,
    pub(in crate::http) headers: &'a HeaderMap,
    /// From [`CacheFor`](crate::CacheFor).
    pub(in crate::http) lifetime: Option<Duration>,
    pub(in crate::http) received: SystemTime,
    /// How long the handler took.
    pub(in crate::http) delay: Duration,
}

/// What a stored response carries besides its status, headers and body.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(in crate::http) struct Terms {
    pub(in crate::http) selector: Selector,
    pub(in crate::http) initial_age: Duration,
    /// From [`CacheFor`](crate::CacheFor), for a 304 that does not repeat it.
    pub(in crate::http) lifetime: Option<Duration>,
    pub(in crate::http) allows_stale: bool,
    /// Whether clients may receive a gzip form that the cache made.
    pub(in crate::http) allows_gzip: bool,
    pub(in crate::http) remarks: Remarks,
}

pub(in crate::http) struct Admission {
    pub(in crate::http) life: Life,
    pub(in crate::http) terms: Terms,
    /// The headers to replay.
    pub(in crate::http) headers: HeaderMap,
}

impl Policy {
    /// `chance` gives a random number from 0 to 1.
    pub(in crate::http) fn admit(&self, response: &Candidate<'_>, chance: fn() -> f64) -> Result<Admission, Reason> {
        let headers = response.headers;
        let refuse = |condition: bool, reason| if condition { Err(reason) } else { Ok(()) };
        refuse(!self.is_storable(response.status), Reason::Status)?;
        refuse(headers.contains_key(SET_COOKIE), Reason::SetCookie)?;
        // The usual way to say it, which needs no parsing.
        refuse(
            self.preset == Preset::Application && headers.get(CACHE_CONTROL).is_some_and(|line| line == "no-store"),
            Reason::NoStore,
        )?;

        let statement = Statement::of(response, self.preset);
        let directives = &statement.directives;
        refuse(self.forbids_storing(response.status, directives), Reason::NoStore)?;
        refuse(directives.has(Flag::Private) && response.scope == Scope::Shared, Reason::Private)?;
        let readers = self.readers(directives);
        refuse(response.credentials > readers, Reason::Credentials)?;
        refuse(headers.len() > MAX_FIELDS, Reason::TooLarge)?;
        refuse(headers.keys().any(|name| self.is_credential(name)), Reason::Credentials)?;
        refuse(has_nonce(headers), Reason::Nonce)?;
        refuse(
            ["text/event-stream", "multipart/x-mixed-replace"].iter().any(|kind| encoding::has_type(headers, kind)),
            Reason::Stream,
        )?;
        refuse(headers.contains_key(TRAILER), Reason::Trailers)?;
        refuse(self.hides_headers(response.request), Reason::Client)?;

        let freshness = self.freshness(response, &statement, chance())?;
        let rule = Rule::of(headers, freshness.dependence)?;
        // Compressing a secret beside text that an attacker chose gives it away by length.
        let allows_gzip = response.scope == Scope::Shared
            && !Directives::of(headers, CACHE_CONTROL).has(Flag::NoTransform)
            && !encoding::is_sealed(headers);
        let selector = Selector::new(rule, readers, response.request, self);
        let terms = Terms {
            remarks: Remarks::new(selector.selection()),
            selector,
            initial_age: freshness.initial_age,
            lifetime: response.lifetime,
            allows_stale: freshness.allows_stale,
            allows_gzip,
        };
        Ok(Admission { life: freshness.life, terms, headers: self.replayed(response, &directives.uncached_fields) })
    }

    fn is_storable(&self, status: StatusCode) -> bool {
        !status.is_informational()
            && !answers_condition(status)
            && self.statuses.as_ref().is_none_or(|list| list.contains(&status))
    }

    fn forbids_storing(&self, status: StatusCode, directives: &Directives) -> bool {
        if !directives.has(Flag::MustUnderstand) {
            return directives.has(Flag::NoStore);
        }
        // RFC 9111 section 5.2.2.3: beside it, `no-store` is for caches that do not know the status.
        status.canonical_reason().is_none() || (self.preset == Preset::Application && directives.has(Flag::NoStore))
    }

    fn readers(&self, directives: &Directives) -> Credentials {
        if directives.has(Flag::Public) || directives.s_maxage.is_some() {
            Credentials::Any
        } else if self.preset == Preset::Rfc9111 && directives.has(Flag::MustRevalidate) {
            Credentials::Authorization
        } else {
            Credentials::None
        }
    }

    /// A token in a response header is as personal as a cookie.
    fn is_credential(&self, name: &HeaderName) -> bool {
        name != PROXY_AUTHORIZATION && matches!(self.roles.of(name), Role::Authorization | Role::Credential)
    }

    /// Whether `Connection` tells a proxy inside the layer to drop a header that the response would
    /// be stored under. Any client could then fill another's variant with the wrong response.
    fn hides_headers(&self, request: &HeaderMap) -> bool {
        let listed = list::field(request, CONNECTION);
        let names = listed.split(',').filter_map(|name| name.trim().parse::<HeaderName>().ok());
        names
            .filter(|name| request.contains_key(name))
            .any(|name| !matches!(self.roles.of(&name), Role::Transient | Role::Upgrade))
    }

    fn replayed(&self, response: &Candidate<'_>, uncached: &[HeaderName]) -> HeaderMap {
        let connection = list::field(response.headers, CONNECTION);
        let is_replayed = |name: &HeaderName| {
            !matches!(self.roles.of(name), Role::Transient | Role::Upgrade | Role::BodyFraming | Role::Control)
                && ![AGE, CACHE_STATUS, PROXY_AUTHORIZATION].contains(name)
                && !uncached.contains(name)
                && !list::items(&connection).any(|hop| name == hop)
        };
        let fields = response.headers.iter().filter(|(name, _)| is_replayed(name));
        let mut headers: HeaderMap = fields.map(|(name, value)| (name.clone(), value.clone())).collect();
        // RFC 9110 section 6.6.1. Where nothing is reckoned from it, the server's own does as well.
        let needs_date =
            self.preset == Preset::Rfc9111 || headers.contains_key(EXPIRES) || headers.contains_key(LAST_MODIFIED);
        if needs_date && !headers.contains_key(DATE) {
            headers.extend(HeaderValue::try_from(httpdate::fmt_http_date(response.received)).map(|date| (DATE, date)));
        }
        headers
    }
}

/// Whether the status answers one client's conditional or range headers, and so says nothing about
/// what others would get.
fn answers_condition(status: StatusCode) -> bool {
    matches!(status.as_u16(), 206 | 304 | 412 | 416)
}

fn has_nonce(headers: &HeaderMap) -> bool {
    let policies = ["content-security-policy", "content-security-policy-report-only"];
    policies
        .into_iter()
        .flat_map(|name| list::lines(headers, name))
        .any(|line| line.to_ascii_lowercase().contains("'nonce-"))
}
