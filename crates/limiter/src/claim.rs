//! What one call asks of a limiter.

use std::cell::RefCell;

use tower_weir_core::{KeyId, Quota};

use crate::algorithm::Stamp;
use crate::tally::Standing;

/// Whose quota a call draws on.
#[derive(Clone, Copy, Debug)]
pub struct Caller {
    /// The layer's own key, which is `GLOBAL` if it has none.
    pub(crate) key: KeyId,
    pub(crate) tier: u8,
}

impl Caller {
    pub(crate) const ANYONE: Self = Self { key: KeyId::GLOBAL, tier: 0 };
}

/// One call's keys and cost. Once it is admitted, also the receipt for a refund.
///
/// Every future carries one and every layer above copies it, so it is kept small.
#[derive(Clone, Debug)]
pub struct Claim {
    pub(crate) cost: u32,
    pub(crate) tier: u8,
    /// Whether the call was held back before it left.
    pub(crate) waited: bool,
    /// Whether the call goes uncharged.
    exempt: bool,
    own: Part,
    note: Note,
    further: Further,
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct Part {
    pub(crate) key: KeyId,
    pub(crate) stamp: Stamp,
}

/// What the call's mode needs when the response comes.
#[derive(Clone, Copy, Debug)]
#[repr(u64)] // A tag hidden inside a `Duration` splits every copy, which stalls the CPU.
enum Note {
    None,
    Standing(Standing),
    #[cfg(feature = "http")]
    Departure(crate::pace::Departure),
}

impl Claim {
    /// A claim on the layer's own limit. Each further limit needs [`add_key`](Self::add_key).
    #[inline]
    pub(crate) fn new(Caller { key, tier }: Caller, cost: u32) -> Self {
        let own = Part { key, stamp: 0 };
        Self {
            cost,
            tier,
            waited: false,
            exempt: false,
            own,
            note: Note::None,
            further: Further(None),
        }
    }

    /// The claim of a call that goes uncharged.
    pub(crate) fn none() -> Self {
        Self { exempt: true, ..Self::new(Caller::ANYONE, 0) }
    }

    /// The claim of a call that the only limit has answered.
    #[inline(always)]
    pub(crate) fn taken(caller: Caller, cost: u32, stamp: Stamp, quota: Option<&Quota>) -> Self {
        let note = quota.map_or(Note::None, |&quota| Note::Standing(Standing { quota, limit: 0 }));
        Self { own: Part { key: caller.key, stamp }, note, ..Self::new(caller, cost) }
    }

    pub(crate) fn caller(&self) -> Caller {
        Caller { key: self.own.key, tier: self.tier }
    }

    pub(crate) fn costing(&self, cost: u32) -> Self {
        Self { cost, ..self.clone() }
    }

    /// Gives the next limit's key.
    #[inline]
    pub(crate) fn add_key(&mut self, key: KeyId) {
        self.further.make().parts.push(Part { key, stamp: 0 });
    }

    #[inline]
    pub(crate) fn is_exempt(&self) -> bool {
        self.exempt
    }

    pub(crate) fn exempt(&mut self) {
        self.exempt = true;
    }

    #[inline]
    pub(crate) fn key(&self, limit: usize) -> KeyId {
        match (limit, &self.further.0) {
            (1.., Some(further)) => further.parts[limit - 1].key,
            _ => self.own.key,
        }
    }

    #[inline]
    pub(crate) fn part(&mut self, limit: usize) -> &mut Part {
        match (limit, &mut self.further.0) {
            (1.., Some(further)) => &mut further.parts[limit - 1],
            _ => &mut self.own,
        }
    }

    /// The store's stamps: one for each limit, or none if it has not charged the call.
    pub(crate) fn stored(&self) -> &[Stamp] {
        self.further.0.as_ref().map_or(&[], |further| &further.stored)
    }

    pub(crate) fn set_stored(&mut self, stamps: impl IntoIterator<Item = Stamp>) {
        self.further.make().stored.splice(.., stamps);
    }

    #[inline]
    pub(crate) fn standing(&mut self) -> Option<&mut Standing> {
        if let Note::Standing(standing) = &mut self.note { Some(standing) } else { None }
    }

    pub(crate) fn quota(&self) -> Option<&Quota> {
        if let Note::Standing(standing) = &self.note { Some(&standing.quota) } else { None }
    }

    #[inline]
    pub(crate) fn set_standing(&mut self, standing: Option<Standing>) {
        if let Some(standing) = standing {
            self.note = Note::Standing(standing);
        }
    }

    #[cfg(feature = "http")]
    #[inline]
    pub(crate) fn departure(&self) -> crate::pace::Departure {
        if let Note::Departure(departure) = self.note { departure } else { Default::default() }
    }

    #[cfg(feature = "http")]
    #[inline]
    pub(crate) fn set_departure(&mut self, departure: crate::pace::Departure) {
        self.note = Note::Departure(departure);
    }
}

/// What only calls with further limits or a store need. Each thread reuses these boxes, so such
/// calls allocate nothing either, beyond the most that were ever in flight.
#[derive(Clone, Debug)]
struct Further(Option<Box<Lists>>);

#[derive(Clone, Debug, Default)]
struct Lists {
    parts: Vec<Part>,
    stored: Vec<Stamp>,
}

const MOST_SPARES: usize = 1_024;

thread_local! {
    #[expect(clippy::vec_box, reason = "the boxes are what is reused")]
    static SPARES: RefCell<Vec<Box<Lists>>> = const { RefCell::new(Vec::new()) };
}

impl Further {
    fn make(&mut self) -> &mut Lists {
        let spare = || SPARES.try_with(|spares| spares.borrow_mut().pop()).ok().flatten();
        self.0.get_or_insert_with(|| spare().unwrap_or_default())
    }
}

impl Drop for Further {
    #[inline]
    fn drop(&mut self) {
        if let Some(lists) = self.0.take() {
            recycle(lists);
        }
    }
}

fn recycle(mut lists: Box<Lists>) {
    lists.parts.clear();
    lists.stored.clear();
    // It fails only as the thread ends, and the box is then freed.
    _ = SPARES.try_with(|spares| {
        let mut spares = spares.borrow_mut();
        if spares.len() < MOST_SPARES {
            spares.push(lists);
        }
    });
}
