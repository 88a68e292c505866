//! What can befall the keys of a real server. Only in tests.

use super::{Content, Holder, Name, Values};
use crate::clock::Moment;

#[derive(Default)]
pub(crate) struct Snapshot(Vec<(Name, Content, Moment)>);

impl Values {
    /// Drops the key that `choice` falls on.
    pub(crate) fn evict(&mut self, choice: usize) {
        let chosen = self.keys.iter().nth(choice % self.keys.len().max(1)).map(|(name, _)| *name);
        chosen.into_iter().for_each(|name| self.remove(name));
    }

    /// Gives the value that `choice` falls on a flipped bit, or the bytes of another.
    pub(crate) fn damage(&mut self, choice: usize) {
        let values = self.snapshot().0.into_iter().filter_map(|(name, content, expires)| {
            let Content::Value(value) = content else { return None };
            Some((name, value, expires))
        });
        let values: Vec<_> = values.collect();
        let Some((name, value, expires)) = values.get(choice % values.len().max(1)) else { return };
        let mut bytes = values[0].1.to_vec();
        if bytes == *value && !bytes.is_empty() {
            bytes[choice % value.len()] ^= 1;
        }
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
