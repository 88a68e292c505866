//! Small numbers for route templates.

use foldhash::fast::RandomState;
use parking_lot::Mutex;

use super::OTHER;

/// The most templates with figures of their own.
const MAX_TEMPLATES: usize = 256;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Route(u16);

impl Route {
    /// No router had matched the request when the layer saw it.
    pub(crate) const UNMATCHED: Self = Self(0);
    const OTHER: Self = Self(1);
    const FIRST: usize = 2;
    pub(super) const COUNT: usize = Self::FIRST + MAX_TEMPLATES;

    #[inline]
    pub(super) fn index(self) -> usize {
        self.0.into()
    }
}

#[derive(Default)]
pub(crate) struct Routes {
    known: papaya::HashMap<Box<str>, Route, RandomState>,
    /// Held while one is added.
    count: Mutex<usize>,
}

impl Routes {
    /// `template` must come from the application, never from a request.
    pub(crate) fn of(&self, template: &str) -> Route {
        let known = self.known.pin();
        known.get(template).copied().unwrap_or_else(|| {
            let mut count = self.count.lock();
            if *count == MAX_TEMPLATES {
                return known.get(template).copied().unwrap_or(Route::OTHER);
            }
            *known.get_or_insert_with(template.into(), || {
                let route = Route((Route::FIRST + *count) as u16);
                *count += 1;
                route
            })
        })
    }

    pub(super) fn all(&self) -> Vec<(Route, String)> {
        let mut all = vec![(Route::UNMATCHED, "(unmatched)".to_owned()), (Route::OTHER, OTHER.to_owned())];
        all.extend(self.known.pin().iter().map(|(template, route)| (*route, template.to_string())));
        all
    }
}
