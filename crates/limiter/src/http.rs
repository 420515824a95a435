//! The builder's options for `inbound` and `outbound`.

use std::sync::Arc;
use std::time::Duration;

use http::StatusCode;
use tower_weir_core::internal::AnyHook;
use tower_weir_core::{Priority, QuotaHeaders, Rate};
use tower_weir_http::internal::{HttpMode, RateBy};
use tower_weir_http::{
    AllowList, ClientIp, Inbound, Key, Outbound, ProblemJson, RequestHead, ResponseHead, TextBody,
};

use crate::layer::Queues;
use crate::{Limit, LimiterBuilder, TierConfig};

/// `Inbound` or `Outbound`. The trait is local so that `builder` can have methods of the same names.
pub trait Http: HttpMode {}

impl Http for Inbound {}
impl Http for Outbound {}
impl Queues for Inbound {}
impl Queues for Outbound {}

/// A response extension by which a handler reports what the call really cost, to a limiter with
/// [`charge_reported`](LimiterBuilder::charge_reported).
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Used(pub u32);

impl<L, M: Http, C, R> LimiterBuilder<L, M, C, R> {
    /// Gives each key its own quota. The default is one quota on `inbound`, and one per host on
    /// `outbound`.
    pub fn key(mut self, key: impl Into<Key>) -> Self {
        self.0.policy.key = Some(Arc::new(key.into()));
        self
    }

    /// Gives a tier its own rate, and a bucket's tier its own burst (otherwise pass `None`).
    ///
    /// Each tier counts apart, so a key that moves to another starts afresh there. For plans that
    /// change, use [`rate_by`](Self::rate_by).
    pub fn tier(mut self, name: &str, rate: Rate, burst: impl Into<Option<u32>>) -> Self {
        self.0
            .policy
            .config
            .tiers
            .insert(name.to_owned(), TierConfig { rate, burst: burst.into() });
        self
    }

    /// Names each request's tier. With `None` or an unknown name it gets the layer's own rate.
    pub fn tier_by(
        mut self,
        tier: impl for<'a> Fn(&RequestHead<'a>) -> Option<&'a str> + Send + Sync + 'static,
    ) -> Self {
        self.0.mode.hooks_mut().tier_by = Some(Arc::new(tier));
        self
    }

    /// Gives each key the rate that `rate` finds for it: a [`Rate`], or a rate and a burst.
    ///
    /// With `None` a request gets its tier's rate or the layer's own, and without a burst it gets
    /// theirs. A change applies at the key's next call and keeps its usage. A count or burst of zero
    /// admits nothing.
    ///
    /// ```
    /// # use tower_weir_burst_bucket::{BurstBucketLayer, Key, Rate};
    /// #[derive(Clone)]
    /// struct Account { id: u64, rate: Rate, burst: u32 }
    ///
    /// let plans = BurstBucketLayer::inbound(Rate::per_second(1), 5)
    ///     .key(Key::from_fn(|request| request.extensions.get::<Account>().map(|a| a.id)))
    ///     .rate_by(|request| request.extensions.get::<Account>().map(|a| (a.rate, a.burst)))
    ///     .build()?;
    /// # Ok::<(), tower_weir_burst_bucket::ConfigError>(())
    /// ```
    pub fn rate_by<T: Into<TierConfig>>(
        mut self,
        rate: impl Fn(&RequestHead<'_>) -> Option<T> + Send + Sync + 'static,
    ) -> Self {
        self.0.policy.extra.rate_by = Some(rate_hook(rate));
        self
    }

    /// Gives each request its place in the queue, in place of its [`Priority`] extension.
    pub fn priority(
        mut self,
        priority: impl Fn(&RequestHead<'_>) -> Priority + Send + Sync + 'static,
    ) -> Self {
        self.0.mode.hooks_mut().priority = Some(Arc::new(priority));
        self
    }

    /// Lets requests for which `exempt` holds pass uncounted. Any one of several is enough.
    pub fn exempt(
        mut self,
        exempt: impl Fn(&RequestHead<'_>) -> bool + Send + Sync + 'static,
    ) -> Self {
        self.0.mode.hooks_mut().exempt.push(Arc::new(exempt));
        self
    }

    /// Corrects the cost once the response is known: `settle` gets it and what was charged, and
    /// returns what the call really cost.
    ///
    /// The full cost is held while the call runs, so parallel calls cannot overdraw, and it stays
    /// charged if no response comes. A cost above the charge is taken even if it does not fit.
    pub fn settle(
        mut self,
        settle: impl Fn(&ResponseHead<'_>, u32) -> u32 + Send + Sync + 'static,
    ) -> Self {
        self.0.mode.hooks_mut().settle = Some(Arc::new(settle));
        self
    }

    /// [Settles](Self::settle) at nothing unless `counts` holds for the status, as for failed logins.
    pub fn count_only(self, counts: impl Fn(StatusCode) -> bool + Send + Sync + 'static) -> Self {
        self.settle(move |response, charged| if counts(response.status) { charged } else { 0 })
    }

    /// [Settles](Self::settle) at what the response's [`Used`] extension says, if it has one.
    pub fn charge_reported(self) -> Self {
        self.settle(|response, charged| response.extensions.get().map_or(charged, |&Used(n)| n))
    }
}

impl<L, C, R> LimiterBuilder<L, Inbound, C, R> {
    /// Gives each peer address its own quota, and believes no header. Behind a proxy, use
    /// [`key`](Self::key) with [`ClientIp::behind`].
    pub fn per_ip(self) -> Self {
        self.key(ClientIp::peer())
    }

    /// [Exempts](Self::exempt) the clients on `list`.
    pub fn allow(self, list: AllowList) -> Self {
        self.exempt(move |request| list.contains(request))
    }

    /// Names a request's key in snapshots and in the list of bans, which otherwise show only addresses.
    ///
    /// Give what an operator may see, such as an account's name, and never a secret. It runs only as a
    /// key enters one of those lists, and at most 128 characters are kept.
    pub fn label<T: ToString>(
        mut self,
        label: impl Fn(&RequestHead<'_>) -> Option<T> + Send + Sync + 'static,
    ) -> Self {
        self.0.mode.hooks_mut().label =
            Some(Arc::new(move |request| Some(label(request)?.to_string())));
        self
    }

    /// Chooses the quota headers. The default is `X-RateLimit-*`.
    pub fn headers(mut self, headers: QuotaHeaders) -> Self {
        self.0.policy.config.headers = headers;
        self
    }

    /// Puts the tightest [`Quota`](tower_weir_core::Quota) into each admitted request's extensions.
    pub fn expose_quota(mut self) -> Self {
        self.0.mode.hooks_mut().expose_quota = true;
        self
    }

    /// Gives rejections the body "Too Many Requests".
    pub fn plain_text(self) -> LimiterBuilder<L, Inbound, C, TextBody> {
        LimiterBuilder(self.0.with_on_reject(TextBody), self.1)
    }

    /// Gives rejections an RFC 9457 JSON body.
    pub fn problem_json(self) -> LimiterBuilder<L, Inbound, C, ProblemJson> {
        LimiterBuilder(self.0.with_on_reject(ProblemJson), self.1)
    }
}

impl<L, C, R> LimiterBuilder<L, Outbound, C, R> {
    /// Keeps to the configured rate whatever the server says, instead of slowing and pausing.
    pub fn fixed_rate(mut self) -> Self {
        self.0.policy.config.fixed_rate = true;
        self
    }

    /// Puts a [`Settlement`](tower_weir_core::Settlement) into each response's extensions, for a
    /// cost that is known only once the body has been read.
    pub fn settle_later(mut self) -> Self {
        self.0.mode.hooks_mut().settle_later = true;
        self
    }

    /// Caps the pause that one answer can impose on its host. The default is 60 s.
    pub fn max_pause(mut self, max_pause: Duration) -> Self {
        self.0.policy.config.max_pause = max_pause;
        self
    }
}

impl Limit {
    /// Counts by this key instead of the layer's, on `inbound` and `outbound`.
    pub fn key(mut self, key: impl Into<Key>) -> Self {
        self.hooks.key = Some(Arc::new(key.into()));
        self
    }

    /// [`LimiterBuilder::rate_by`], for this limit.
    pub fn rate_by<T: Into<TierConfig>>(
        mut self,
        rate: impl Fn(&RequestHead<'_>) -> Option<T> + Send + Sync + 'static,
    ) -> Self {
        self.hooks.rate_by = Some(rate_hook(rate));
        self
    }
}

fn rate_hook<T: Into<TierConfig>>(
    rate: impl Fn(&RequestHead<'_>) -> Option<T> + Send + Sync + 'static,
) -> AnyHook {
    let hook: RateBy =
        Box::new(move |request| rate(request).map(T::into).map(|it| (it.rate, it.burst)));
    Arc::new(hook)
}
