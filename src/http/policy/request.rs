//! One pass over a request's headers.

use http::header::{HeaderMap, HeaderValue};
use serde::{Deserialize, Serialize};

use super::fields::Role;
use super::{ClientDirectives, Policy, encoding};

/// The credentials of a request, and for a response the most that its readers may have.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(in crate::http) enum Credentials {
    #[default]
    None,
    /// `Authorization` alone, for which RFC 9111 has a rule of its own.
    Authorization,
    Any,
}

/// Which kinds of header a request has, among those that call for some work.
#[derive(Clone, Copy, Debug, Default)]
pub(in crate::http) struct Facts {
    roles: u32,
    pub(in crate::http) credentials: Credentials,
    pub(in crate::http) accepts: encoding::Accepts,
}

impl Facts {
    #[inline]
    pub(in crate::http) fn of(headers: &HeaderMap, policy: &Policy) -> Self {
        let mut facts = Self::default();
        for (name, value) in headers {
            let role = policy.roles.of(name);
            let matters = match role {
                Role::Cookie => policy.cookies(value).next().is_some(),
                Role::CacheControl => policy.client_directives == ClientDirectives::Honoured,
                // Some clients offer HTTP/2 on every request.
                Role::Upgrade => value != "h2c",
                Role::BodyFraming => value != "0",
                _ => true,
            };
            facts.roles |= u32::from(matters) << role as u32;
        }
        if facts.has(Role::Cookie) || facts.has(Role::Credential) {
            facts.credentials = Credentials::Any;
        } else if facts.has(Role::Authorization) {
            facts.credentials = Credentials::Authorization;
        }
        if facts.has(Role::AcceptEncoding) {
            facts.accepts = encoding::Accepts::of(headers);
        }
        facts
    }

    #[inline]
    pub(in crate::http) fn has(self, role: Role) -> bool {
        self.roles & (1 << role as u32) != 0
    }

    pub(in crate::http) fn forget(&mut self, role: Role) {
        self.roles &= !(1 << role as u32);
    }
}

impl Policy {
    /// The `name=value` pairs of a `Cookie` line that matter.
    pub(super) fn cookies<'a>(&'a self, line: &'a HeaderValue) -> impl Iterator<Item = &'a [u8]> {
        let pairs = line.as_bytes().split(|byte| *byte == b';').map(<[u8]>::trim_ascii);
        pairs.filter(|pair| !pair.is_empty() && !self.ignored_cookies.cover(pair))
    }
}
