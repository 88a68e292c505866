//! How long an entry may be used, and for what.

use std::time::Duration;

use serde::{Deserialize, Serialize};

/// No span of an entry's life is longer, which keeps every sum within Redis's range.
const LONGEST: Duration = Duration::from_secs(10 * 365 * 86_400);

/// The ages at which an entry's uses end, fixed when it is made.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Life {
    /// Served with nothing else to do.
    pub(crate) settled: Duration,
    /// Served as fresh.
    pub(crate) fresh: Duration,
    /// Served at once while a refresh runs behind it.
    while_revalidating: Duration,
    /// Served in place of a failed load.
    if_error: Duration,
    /// Held at all.
    pub(crate) kept: Duration,
}

impl Life {
    /// Stands for a life with no end.
    const ENDLESS: Duration = LONGEST.saturating_mul(10);

    /// A life that is fresh to its end, if it has one.
    pub(crate) fn plain(lifetime: Option<Duration>) -> Self {
        let span = lifetime.map_or(Self::ENDLESS, |lifetime| lifetime.min(LONGEST));
        Self { settled: span, fresh: span, while_revalidating: span, if_error: span, kept: span }
    }

    /// How long the entry is held. `None` if there is no end.
    pub(crate) fn span(&self) -> Option<Duration> {
        (self.kept < Self::ENDLESS).then_some(self.kept)
    }

    /// Whether a stale entry of this age is served while it is refreshed. One that was softly
    /// invalidated is stale early, and has a window only if it would have had one at expiry.
    pub(crate) fn serves_while_revalidating(&self, age: Duration) -> bool {
        self.while_revalidating > self.fresh && age < self.while_revalidating
    }

    /// Whether a stale entry of this age is served in place of a failed load.
    pub(crate) fn serves_if_error(&self, age: Duration) -> bool {
        self.if_error > self.fresh && age < self.if_error
    }

    /// Holds the entry for at least `span` after it goes stale.
    pub(crate) fn keep_stale_for(mut self, span: Duration) -> Self {
        self.kept = self.kept.max(self.fresh + span.min(LONGEST));
        self
    }
}

/// What may happen around the end of a lifetime. Everything is off by default.
///
/// ```
/// use std::time::Duration;
/// use tower_tiered_cache::{Cache, CacheLayer, Stale};
///
/// let stale = Stale::new()
///     .while_revalidate(Duration::from_secs(30))
///     .if_error(Duration::from_secs(600));
/// let layer = CacheLayer::new(Cache::builder("shop").build()?).stale(stale);
/// # Ok::<(), tower_tiered_cache::BuildError>(())
/// ```
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[must_use]
pub struct Stale {
    pub(crate) while_revalidate: Duration,
    pub(crate) if_error: Duration,
    pub(crate) soft_timeout: Option<Duration>,
    refresh_ahead: Duration,
    jitter: Duration,
}

impl Stale {
    /// Serves nothing past its lifetime.
    pub fn new() -> Self {
        Self::default()
    }

    /// For `window` after expiry, serves the old entry at once and refreshes it in the background.
    pub fn while_revalidate(mut self, window: Duration) -> Self {
        self.while_revalidate = window;
        self
    }

    /// For `window` after expiry, serves the old entry when the load fails.
    pub fn if_error(mut self, window: Duration) -> Self {
        self.if_error = window;
        self
    }

    /// Serves the old entry when its load takes longer than `timeout`, and lets the load finish in
    /// the background. A slow load counts as a failed one: this applies within the
    /// [`if_error`](Self::if_error) window, which is one minute unless you set it.
    pub fn soft_timeout(mut self, timeout: Duration) -> Self {
        self.soft_timeout = Some(timeout);
        if self.if_error.is_zero() {
            self.if_error = Duration::from_secs(60);
        }
        self
    }

    /// Refreshes an entry in the background when it is read within `lead` of its expiry, so that
    /// hot entries never expire. At most the second half of a lifetime counts.
    pub fn refresh_ahead(mut self, lead: Duration) -> Self {
        self.refresh_ahead = lead;
        self
    }

    /// Shortens each lifetime by a random span of up to `most`, and by no more than half, so that
    /// entries made together do not expire together.
    pub fn jitter(mut self, most: Duration) -> Self {
        self.jitter = most;
        self
    }

    /// The life of an entry that has `lifetime` left. `chance` is random, from 0 to 1.
    pub(crate) fn life(&self, lifetime: Duration, chance: f64) -> Life {
        let lifetime = lifetime.min(LONGEST);
        let fresh = lifetime - self.jitter.min(lifetime / 2).mul_f64(chance);
        let while_revalidating = fresh + self.while_revalidate.min(LONGEST);
        let if_error = fresh + self.if_error.min(LONGEST);
        Life {
            settled: fresh - self.refresh_ahead.min(fresh / 2),
            fresh,
            while_revalidating,
            if_error,
            kept: while_revalidating.max(if_error),
        }
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #![proptest_config(crate::testing::seeded())]

        #[test]
        fn jitter_only_shortens(lifetime in any::<Duration>(), most in any::<Duration>(), chance in 0.0..=1.0) {
            let life = Stale::new().jitter(most).refresh_ahead(most).if_error(most).life(lifetime, chance);
            prop_assert!(life.fresh <= lifetime);
            prop_assert!(life.fresh >= lifetime.min(LONGEST) / 3);
            prop_assert!(life.settled <= life.fresh && life.fresh <= life.kept);
        }
    }
}
