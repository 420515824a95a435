//! How far the pace falls when the server objects.

use tower_weir_core::internal::{Nanos, SECOND, nanos};

use super::{Cause, FAR, NEAR, Objection, Search};
use crate::pace::Bounds;
use crate::pace::episode::{Episode, Refusal};
use crate::pace::gap::Gap;

/// How far beneath a measured limit the pace is set.
const MARGIN: u64 = 12;
/// All that a lone refusal takes off the pace.
const STRAY_CUT: u64 = 50;
/// The most that is given up at once to make room for other clients.
const GREATEST_YIELD: u64 = 250;
/// The slowest pace, so that a server which has recovered is found.
const LONGEST_GAP: Nanos = 60 * SECOND;

impl Search {
    /// Sets the pace to what the server has been accepting, as far as that can be believed.
    pub(super) fn fall(&mut self, bounds: &Bounds, objection: &mut Objection) {
        let Objection { ref episode, gap: refused, .. } = *objection;
        let Refusal { cost, served, wait, promised, .. } = episode.last;
        let slowest = Gap::new(LONGEST_GAP, cost).max(Gap::of(bounds.ceiling).slower(FAR));
        let deepest = (1..self.streak.min(32)).fold(STRAY_CUT, |cut, _| cut * 5 / 2);
        let deepest = refused.slower(deepest).min(slowest);

        // While every call is refused the gap doubles at first, and later grows by a quarter.
        let span = episode.span();
        let silence = span.min((nanos(bounds.ceiling.period()) / 8).max(span / 4));
        let backoff = Gap::new(silence, episode.accepted() + cost).min(deepest);

        let tail = backoff.max(refused).times(cost).max(self.needed_wait(&episode.last));
        let measured = self.measure(episode, tail);

        // A lone refusal is weak evidence. A server that counts down to nothing, or states a wait
        // twice over, means it.
        let means_it = served || self.cause == Cause::Climb || (wait > 0 && self.streak > 1);
        let mut believable = if means_it { slowest } else { deepest };
        // A long silence after few calls may be an outage, until it comes twice.
        if !objection.doubted && span + tail > SECOND / 4 {
            let silence = if episode.accepted_since(self.cycle) == 0 { 0 } else { span + tail };
            let outage = Gap::new((silence / 32).max(silence.min(SECOND / 4)), cost);
            believable = believable.min(outage.max(refused.slower(FAR)));
        }
        self.doubted = measured > believable;

        // A promise that has been broken is no guide.
        let promised = promised.filter(|promised| promised.slower(MARGIN) > refused);
        let gap =
            measured.min(believable).min(promised.map_or(slowest, |it| it.slower(2 * MARGIN)));
        let least = refused.slower(self.least_cut(bounds, refused, &episode.last));
        self.gap = gap.max(least).min(slowest);
        objection.backoff = backoff;
    }

    /// How much of a stated wait the server is taken to need, the rest being rounding.
    fn needed_wait(&self, refusal: &Refusal) -> Nanos {
        let lasted = refusal.left.at.saturating_sub(self.cycle.at);
        match self.cause {
            Cause::Climb | Cause::Retreat => refusal.certain_wait,
            _ if refusal.served => refusal.wait,
            // The server's window is at least as long as the wait.
            _ => refusal.certain_wait.max(refusal.wait.saturating_sub(lasted)),
        }
    }

    /// Between two episodes the server's allowance goes from empty to empty, so what it accepted
    /// is its limit, unless some went unused. Then the last two rounds tell more.
    fn measure(&self, episode: &Episode, tail: Nanos) -> Gap {
        let cycle = episode.pace_since(self.cycle, tail);
        let recent = episode.pace_since(self.climb.recent(), tail);
        let prompt = self.cause == Cause::Climb && !self.banks;
        let flattery = if prompt { 0 } else { 2 * NEAR };
        let usable = episode.clean_since(self.climb.recent()).is_some();
        let gap = if usable && recent.slower(flattery) < cycle { recent } else { cycle };
        let gap = gap.slower(MARGIN);
        // Such a server objects to the first step too many, so the one before it was right.
        let one_step = prompt && episode.calls == 1 && gap <= self.proven.slower(NEAR);
        if one_step { gap.min(self.proven) } else { gap }
    }

    fn least_cut(&self, bounds: &Bounds, refused: Gap, last: &Refusal) -> u64 {
        let cut = match self.cause {
            Cause::Climb => STRAY_CUT / 3,
            Cause::Retreat => STRAY_CUT / 2,
            // Of several clients, the one that has most gives most.
            Cause::Other if self.surprises > 1 => {
                (refused.share_of(bounds.ceiling) * 4 / 5).clamp(STRAY_CUT, GREATEST_YIELD)
            }
            Cause::First | Cause::Other => STRAY_CUT,
        };
        // Each cut that falls short costs another pause.
        let again = matches!(self.cause, Cause::Retreat | Cause::Other);
        if again && last.wait > 0 && !last.served { cut.max(NEAR) } else { cut }
    }
}
