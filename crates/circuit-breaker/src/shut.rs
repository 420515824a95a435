use std::num::NonZero;

use tower_weir_core::time::Nanos;

use crate::machine::Outlook;

/// A circuit that admits no call at some moment. Even in an `Option` it fits two registers.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Shut {
    end: NonZero<Nanos>,
    wait: Nanos,
}

impl Shut {
    const FORCED: Self = Self { end: NonZero::<Nanos>::MAX, wait: 0 };

    #[inline]
    pub(crate) fn of(outlook: Outlook, now: impl FnOnce() -> Nanos) -> Option<Self> {
        match outlook {
            Outlook::Closed(_) | Outlook::ProbeWanted => None,
            Outlook::OpenUntil(end) => {
                let wait = end.saturating_sub(now());
                Some(Self { end: NonZero::new(end).filter(|_| wait > 0)?, wait })
            }
            Outlook::ProbesOut(end) => Some(Self { end: NonZero::new(end)?, wait: 0 }),
            Outlook::ForcedOpen => Some(Self::FORCED),
        }
    }

    /// When time alone will end it.
    pub(crate) fn end(self) -> Option<Nanos> {
        (self.end != Self::FORCED.end).then_some(self.end.get())
    }

    /// The rest of the open period. When probes will answer, or an operator act, nobody knows.
    #[inline]
    pub(crate) fn wait(self) -> Option<Nanos> {
        (self.wait > 0).then_some(self.wait)
    }
}
