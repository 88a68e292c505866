//! Invalidations that this node has applied and the log does not have yet.

use foldhash::HashMap;

use super::ledger::Tick;
use crate::tag::Tag;

/// Beyond this many tags, the backlog becomes one [`Tag::ALL`].
pub(super) const MAX_BACKLOG: usize = 65_536;

#[derive(Default)]
pub(super) struct Backlog(HashMap<Tag, Tick>);

impl Backlog {
    pub(super) fn add(&mut self, mut tag: Tag, tick: Tick) {
        if self.0.len() >= MAX_BACKLOG && !self.0.contains_key(&tag) {
            self.0 = HashMap::default();
            tag = Tag::ALL;
        }
        self.0.insert(tag, tick);
    }

    /// When `tag` was last added.
    #[inline]
    pub(super) fn since(&self, tag: Tag) -> Option<Tick> {
        self.0.get(&tag).copied()
    }

    pub(super) fn len(&self) -> usize {
        self.0.len()
    }

    pub(super) fn tags(&self) -> Vec<Tag> {
        let mut tags: Vec<_> = self.0.keys().copied().collect();
        tags.sort_unstable();
        tags
    }

    /// Forgets `tags`, except those added again after `tick`.
    pub(super) fn settle(&mut self, tags: &[Tag], tick: Tick) {
        for tag in tags {
            if self.since(*tag).is_some_and(|added| added <= tick) {
                self.0.remove(tag);
            }
        }
        if self.0.is_empty() {
            self.0.shrink_to(64);
        }
    }
}
