//! Single-flight: of the readers in this process that want the same thing, one leads and the
//! others wait for its outcome.

use std::sync::Arc;

use foldhash::HashMap;
use parking_lot::Mutex;
use tokio::sync::SetOnce;

use super::entry::AnyEntry;
use super::ledger::Ticket;
use crate::key::Digest;
use crate::store::lease::Release;

/// Beyond this many keys in flight, a reader leads a flight that nobody can join.
const MAX_FLIGHTS: usize = 65_536;

/// Flights with different aims are apart, so that a reader who needs no load never waits for one.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) enum Aim {
    /// Whatever is stored.
    Look,
    /// Whatever is stored, or else a load.
    Read,
    /// Something newer than what is stored.
    Renew,
}

#[derive(Clone)]
pub(super) enum Outcome {
    /// From this node's load.
    Loaded(AnyEntry),
    /// From a tier.
    Fetched(AnyEntry),
    Absent,
    /// L2 could not say.
    Unanswered,
    /// Each waiter must read it for itself.
    Unshared,
    Released(Release),
    Panicked,
}

pub(super) struct Flight {
    pub(super) began: Ticket,
    pub(super) outcome: SetOnce<Outcome>,
}

#[derive(Default)]
pub(super) struct Flights(Mutex<HashMap<(Digest, Aim), Arc<Flight>>>);

pub(super) enum Joined {
    Leader(Lead),
    Waiter(Arc<Flight>),
}

impl Flights {
    #[cfg(test)]
    pub(super) fn len(&self) -> usize {
        self.0.lock().len()
    }

    /// Joins the current flight, or starts one if there is none or it is not `worth_joining`.
    pub(super) fn join(
        self: &Arc<Self>,
        id: (Digest, Aim),
        ticket: Ticket,
        worth_joining: impl FnOnce(&Ticket) -> bool,
    ) -> Joined {
        let mut flights = self.0.lock();
        if let Some(flight) = flights.get(&id).filter(|flight| worth_joining(&flight.began)) {
            return Joined::Waiter(flight.clone());
        }
        let flight = Arc::new(Flight { began: ticket, outcome: SetOnce::new() });
        if flights.len() < MAX_FLIGHTS {
            flights.insert(id, flight.clone());
        }
        Joined::Leader(Lead { flights: self.clone(), id, flight, outcome: None })
    }
}

/// The leader's duty to end its flight. If it is dropped instead, a waiter takes over.
pub(super) struct Lead {
    flights: Arc<Flights>,
    id: (Digest, Aim),
    flight: Arc<Flight>,
    outcome: Option<Outcome>,
}

impl Lead {
    pub(super) fn finish(mut self, outcome: Outcome) {
        self.outcome = Some(outcome);
    }
}

impl Drop for Lead {
    fn drop(&mut self) {
        {
            let mut flights = self.flights.0.lock();
            if flights.get(&self.id).is_some_and(|current| Arc::ptr_eq(current, &self.flight)) {
                flights.remove(&self.id);
            }
        }
        let dropped =
            || if std::thread::panicking() { Outcome::Panicked } else { Outcome::Released(Release::Abandoned) };
        let _ = self.flight.outcome.set(self.outcome.take().unwrap_or_else(dropped));
    }
}
