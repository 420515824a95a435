//! Retry for HTTP and gRPC clients.

mod builder;
mod extensions;
mod grpc_headers;
mod judge;
mod replay;

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use http::{Request, Response};
use tokio::time::Instant;
use tower_weir_core::{ConfigError, KeyId, Reason, Rejection};
use tower_weir_http::{Key, Outbound, grpc, host_label, refusal};

pub use self::extensions::{AttemptCount, RetryOverride};
pub use self::grpc_headers::refresh_grpc_timeout;
pub use self::judge::{Attempt, RetryAttemptIf};
pub use self::replay::Replay;
use crate::RetryConfig;
use crate::budget::Budget;
use crate::policy::{Protocol, SeenError};
use crate::series::Failure;
use crate::state::State;

/// The settings of `outbound` that are not plain data.
#[derive(Clone)]
pub(crate) struct Hooks {
    key: Key,
    keyed_in_code: bool,
    retry_if: Option<Arc<dyn RetryAttemptIf>>,
    /// For adapters, which replay bodies whether or not they were asked to.
    replay_cap: usize,
}

impl Hooks {
    /// Takes the key from `config`, if that has one.
    pub(crate) fn resolve(self, config: &RetryConfig) -> Result<Self, ConfigError> {
        let chosen = Key::chosen(self.keyed_in_code.then_some(&self.key), config.key.as_ref())?;
        Ok(Self { key: chosen.unwrap_or(self.key), ..self })
    }
}

impl Default for Hooks {
    fn default() -> Self {
        Self { key: Key::host(), keyed_in_code: false, retry_if: None, replay_cap: 1 << 20 }
    }
}

impl fmt::Debug for Hooks {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Hooks").field("key", &self.key).finish_non_exhaustive()
    }
}

impl<P, B, C, E> Protocol<P, Request<B>, Response<C>, E> for Outbound {
    #[inline]
    fn time_allowed(state: &State, request: &Request<B>) -> Option<Duration> {
        let own = request.extensions().get::<RetryOverride>().and_then(|own| own.deadline);
        let ours = own.or_else(|| state.deadline());
        if !grpc::is_grpc(request.headers()) {
            return ours;
        }
        ours.into_iter().chain(grpc_headers::timeout(request.headers())).min()
    }

    #[inline]
    fn stamp(request: &mut Request<B>, earlier: u32, deadline: Option<Instant>) {
        if grpc::is_grpc(request.headers()) {
            grpc_headers::stamp(request, earlier, deadline);
        }
    }

    #[inline]
    fn with_budget<T>(state: &State, request: &Request<B>, visit: impl FnOnce(&Budget) -> T) -> T {
        let key = state.hooks.key.id(&request.into()).unwrap_or(KeyId::GLOBAL);
        let create = || Budget::new(host_label(request.uri()).map(Arc::from));
        state.budgets.with(key, &state.clock, create, visit)
    }

    fn host(request: &Request<B>) -> Option<&str> {
        host_label(request.uri())
    }

    /// An `inbound` limiter beneath stands for a server, and its 429 is obeyed like any other.
    #[inline]
    fn refusal(response: &Response<C>) -> Option<&Rejection> {
        refusal::marked(response.extensions()).filter(|why| why.reason() != Reason::OverLimit)
    }

    #[inline]
    fn may_retry(_: &P, state: &State, result: &Result<Response<C>, E>) -> bool {
        let fine = |response: &Response<C>| {
            response.status().as_u16() < 400 && !response.headers().contains_key(grpc::STATUS)
        };
        state.hooks.retry_if.is_some() || !result.as_ref().is_ok_and(fine)
    }

    fn judge(
        state: &State,
        request: &Request<B>,
        result: Result<&Response<C>, SeenError<'_>>,
        attempt: u32,
    ) -> Option<Failure> {
        let retry_if = state.hooks.retry_if.as_deref();
        judge::judge(request.into(), result.map(Into::into), attempt, retry_if)
    }

    fn count(response: &mut Response<C>, attempts: u32) {
        response.extensions_mut().insert(AttemptCount(attempts));
    }
}
