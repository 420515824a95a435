//! The ways in which servers limit their callers, and how much they say about it.

use std::collections::VecDeque;
use std::time::Duration;

use http::Response;
use http::response::Builder;
use tower_weir::Rate;

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Kind {
    /// A bucket of one: every request must keep its distance from the last that was accepted.
    Spaced,
    /// A bucket that holds a tenth of a period's quota, and at least 5.
    Bucket,
    Fixed,
    Sliding,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Says {
    Nothing,
    /// `Retry-After` on a refusal, rounded up to seconds.
    Wait,
    /// That, and `X-RateLimit-*` on every answer.
    Quota,
}

pub(crate) struct Server {
    kind: Kind,
    says: Says,
    pub(crate) count: u32,
    period: Duration,
    /// When a bucket will be full again, or a fixed window ends.
    renews_at: Duration,
    /// When the requests in the present window stop counting.
    counted: VecDeque<Duration>,
}

impl Server {
    /// A fixed window ends first after `phase`.
    pub(crate) fn new(kind: Kind, says: Says, limit: Rate, phase: Duration) -> Self {
        let (count, period) = (limit.count(), limit.period());
        let renews_at = if kind == Kind::Fixed { phase } else { Duration::ZERO };
        Self { kind, says, count, period, renews_at, counted: VecDeque::new() }
    }

    pub(crate) fn answer(&mut self, now: Duration) -> Builder {
        let Verdict { accepted, remaining, reset, wait } = match self.kind {
            Kind::Spaced => self.bucket(now, 1),
            Kind::Bucket => self.bucket(now, (self.count / 10).max(5)),
            Kind::Fixed | Kind::Sliding => self.window(now),
        };
        let seconds = |span: Duration| span.as_secs_f64().ceil() as u64;
        let mut response = Response::builder().status(if accepted { 200 } else { 429 });
        if self.says != Says::Nothing && !accepted {
            response = response.header("retry-after", seconds(wait));
        }
        if self.says == Says::Quota {
            response = response
                .header("x-ratelimit-limit", self.count)
                .header("x-ratelimit-remaining", remaining)
                .header("x-ratelimit-reset", seconds(reset));
        }
        response
    }

    fn bucket(&mut self, now: Duration, size: u32) -> Verdict {
        let gap = self.period / self.count;
        let wait = self.renews_at.saturating_sub(now + gap * (size - 1));
        if wait.is_zero() {
            self.renews_at = self.renews_at.max(now) + gap;
        }
        let reset = self.renews_at - now;
        let remaining = size.saturating_sub(reset.div_duration_f64(gap).ceil() as u32);
        Verdict { accepted: wait.is_zero(), remaining, reset, wait }
    }

    fn window(&mut self, now: Duration) -> Verdict {
        while self.renews_at <= now {
            self.renews_at += self.period;
        }
        while self.counted.front().is_some_and(|until| *until <= now) {
            self.counted.pop_front();
        }
        let accepted = self.counted.len() < self.count as usize;
        if accepted {
            let until = if self.kind == Kind::Fixed { self.renews_at } else { now + self.period };
            self.counted.push_back(until);
        }
        let remaining = self.count.saturating_sub(self.counted.len() as u32);
        let reset = self.counted[0] - now;
        Verdict { accepted, remaining, reset, wait: reset }
    }
}

struct Verdict {
    accepted: bool,
    remaining: u32,
    reset: Duration,
    wait: Duration,
}

/// A server as the script of a `Stage`. A fixed window starts with the first request.
pub(crate) fn script(kind: Kind, says: Says, limit: Rate) -> impl FnMut(u64) -> Builder {
    let mut server = Server::new(kind, says, limit, Duration::ZERO);
    move |now| server.answer(Duration::from_millis(now))
}
