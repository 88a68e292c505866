//! The embedded store's invalidation log.

use std::collections::{HashMap, VecDeque};

use crate::clock::{Moment, StoreTime};
use crate::stamp::{Epoch, Position, Stamp};
use crate::store::log::{Append, Cursor, MAX_MARKS, MAX_RECORDS, Marks, NodeId, PAGE_RECORDS, Page, Pulse, Record};
use crate::tag::Tag;
use crate::window::Window;

pub(super) struct Log {
    head: Stamp,
    marks: Window<Position>,
    records: VecDeque<(Cursor, Record)>,
    cursor: Cursor,
    /// What each member has applied, and when its lease ends.
    members: HashMap<NodeId, (Position, Moment)>,
    /// Until when a member of an earlier epoch may hold a lease.
    incomplete_until: Moment,
}

impl Log {
    pub(super) fn new() -> Self {
        Self {
            head: Stamp { epoch: Epoch::random(), position: Position(0) },
            marks: Window::new(MAX_MARKS),
            records: VecDeque::new(),
            cursor: Cursor::default(),
            members: HashMap::new(),
            incomplete_until: Moment::DISTANT_PAST,
        }
    }

    pub(super) fn append(&mut self, append: &Append, now: Moment) -> Pulse {
        if append.known.epoch == self.head.epoch && append.known.position > self.head.position {
            let incomplete_until = now + append.membership.map(|member| member.lease).unwrap_or_default();
            *self = Self { cursor: self.cursor, incomplete_until, ..Self::new() };
        }
        if !append.change.is_empty() {
            self.head.position = self.head.position.next();
            self.cursor.0 += 1;
            append.change.marks.iter().for_each(|tag| self.marks.touch(*tag, self.head.position));
            if self.records.len() == MAX_RECORDS {
                self.records.pop_front();
            }
            self.records.push_back((self.cursor, Record { at: self.head, change: append.change.clone() }));
        }
        if let Some(member) = append.membership {
            let applied = if append.known.epoch == self.head.epoch { member.applied } else { Position(0) };
            self.members.insert(append.change.author, (applied, now + member.lease));
            self.members.retain(|_, (_, until)| *until > now);
        }
        let slowest = self.members.values().map(|(applied, _)| *applied).min();
        Pulse {
            head: self.head,
            cursor: self.cursor,
            time: StoreTime(now.0),
            applied_by_all: slowest.filter(|_| now >= self.incomplete_until).unwrap_or_default(),
        }
    }

    pub(super) fn after(&self, cursor: Cursor) -> Page {
        let start = self.records.partition_point(|(at, _)| *at <= cursor);
        let page = self.records.range(start..).take(PAGE_RECORDS);
        Page {
            next: page.clone().next_back().map_or(cursor, |(at, _)| *at),
            records: page.map(|(_, record)| record.clone()).collect(),
        }
    }

    pub(super) fn marks(&self, tags: &[Tag]) -> Marks {
        Marks {
            head: self.head,
            floor: self.marks.floor(),
            latest: tags.iter().map(|tag| self.marks.latest(*tag)).collect(),
        }
    }
}

#[cfg(test)]
impl Log {
    /// Starts a new epoch, as Redis does when it has lost the marks. It keeps `max_marks` of them.
    pub(super) fn lose_marks(&mut self, max_marks: usize, members_known_at: Moment) {
        *self = Self { cursor: self.cursor, marks: Window::new(max_marks), ..Self::new() };
        self.lose_members(members_known_at);
    }

    pub(super) fn lose_members(&mut self, known_at: Moment) {
        self.members.clear();
        self.incomplete_until = known_at;
    }

    pub(super) fn lose_records(&mut self) {
        self.records.clear();
    }
}
