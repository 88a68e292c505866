//! What can befall the keys of a real server. Only in tests.

use super::{Content, Holder, Name, Values};
use crate::clock::Moment;
use crate::envelope::{self, Revision};

#[derive(Default)]
pub(crate) struct Snapshot(Vec<(Name, Content, Moment)>);

impl Values {
    /// Drops the key that `choice` falls on.
    pub(crate) fn evict(&mut self, choice: usize) {
        let chosen = self.keys.iter().nth(choice % self.keys.len().max(1)).map(|(name, _)| *name);
        chosen.into_iter().for_each(|name| self.remove(name));
    }

    /// Gives the value that `choice` falls on a wrong byte, or the bytes of another key.
    pub(crate) fn damage(&mut self, choice: usize) {
        let values = self.snapshot().0.into_iter().filter_map(|(name, content, expires)| {
            let Content::Value(value) = content else { return None };
            Some((name, value, expires))
        });
        let values: Vec<_> = values.collect();
        let Some((name, value, expires)) = values.get(choice % values.len().max(1)) else { return };
        // A copy of a copy could be this key's own older value, which is a rollback and not damage.
        let other = values.iter().find(|(other, value, _)| {
            other != name && matches!(other, Name::Value(at) if envelope::open(value, &at.key).is_some())
        });
        let bytes = match other.filter(|_| choice.count_ones().is_multiple_of(2)) {
            Some((_, other, _)) => other.to_vec(),
            None => {
                // A counter's number has no checksum, so only what comes before it is damaged.
                let checked = if value.len() == Revision::LEN + size_of::<i64>() { Revision::LEN } else { value.len() };
                let mut bytes = value.to_vec();
                bytes[choice % checked] = bytes[choice % checked].wrapping_add(1);
                bytes
            }
        };
        self.write(*name, Content::Value(bytes.into()), *expires);
    }

    pub(crate) fn snapshot(&self) -> Snapshot {
        let keys = self.keys.iter().map(|(name, (content, expires))| (*name, content.clone(), *expires));
        Snapshot(keys.collect())
    }

    pub(crate) fn restore(&mut self, snapshot: &Snapshot) {
        self.keys.clear();
        self.bytes = 0;
        for (name, content, expires) in &snapshot.0 {
            self.write(*name, content.clone(), *expires);
        }
    }

    /// Leaves out those of a namespace that was cleared, which no call can reach.
    pub(crate) fn leases(&self, now: Moment) -> usize {
        let is_current = |token| {
            token == 0
                || self.keys.iter().any(|(_, (content, _))| matches!(content, Content::Token(it) if *it == token))
        };
        let held = self.keys.iter().filter(|key| match key {
            (Name::Lease(at), (Content::Holder(Holder::Loading(_)), expires)) => now < *expires && is_current(at.token),
            _ => false,
        });
        held.count()
    }
}
