//! An open circuit, or a half-open one whose probes are all out.

use std::num::NonZero;

use tower_weir_core::internal::Nanos;

use crate::machine::State;

/// Why a circuit admits no call at the moment.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Blocked {
    end: NonZero<Nanos>,
    wait: Nanos,
}

impl Blocked {
    const FORCED: Self = Self { end: NonZero::<Nanos>::MAX, wait: 0 };

    #[inline]
    pub(crate) fn of(state: State, now: impl FnOnce() -> Nanos) -> Option<Self> {
        match state {
            State::Closed(_) | State::ProbeWanted => None,
            State::OpenUntil(end) => {
                let wait = end.saturating_sub(now());
                Some(Self { end: NonZero::new(end).filter(|_| wait > 0)?, wait })
            }
            State::ProbesOut(end) => Some(Self { end: NonZero::new(end)?, wait: 0 }),
            State::ForcedOpen => Some(Self::FORCED),
        }
    }

    /// When time alone will end it.
    pub(crate) fn end(self) -> Option<Nanos> {
        (self.end != Self::FORCED.end).then_some(self.end.get())
    }

    /// The rest of the open period. It is unknown while probes are out, or while it is forced open.
    #[inline]
    pub(crate) fn wait(self) -> Option<Nanos> {
        (self.wait > 0).then_some(self.wait)
    }
}
