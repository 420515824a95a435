//! What every layer and its builder have in common.

use crate::ConfigError;
use crate::key_name::AnyKey;
use crate::report::Reporter;

/// A layer's policy, with the pieces that are part of its type.
///
/// A builder holds this around its settings. `build()` swaps those for the policy's state, and the
/// layer, its services and their futures then share the result.
#[derive(Clone, Debug)]
pub struct Parts<P, M, H, R> {
    pub policy: P,
    /// Reads requests and responses.
    pub mode: M,
    /// The layer's own hook: a cost, a classifier or a retry predicate.
    pub hook: H,
    /// Turns a rejection into the call's result.
    pub on_reject: R,
}

impl<P, M, H, R> Parts<P, M, H, R> {
    pub fn map_policy<Q>(self, map: impl FnOnce(P) -> Q) -> Parts<Q, M, H, R> {
        let Self { policy, mode, hook, on_reject } = self;
        Parts { policy: map(policy), mode, hook, on_reject }
    }

    pub fn map_mode<N>(self, map: impl FnOnce(M) -> N) -> Parts<P, N, H, R> {
        let Self { policy, mode, hook, on_reject } = self;
        Parts { policy, mode: map(mode), hook, on_reject }
    }

    pub fn with_hook<I>(self, hook: I) -> Parts<P, M, I, R> {
        Parts { policy: self.policy, mode: self.mode, hook, on_reject: self.on_reject }
    }

    pub fn with_on_reject<S>(self, on_reject: S) -> Parts<P, M, H, S> {
        Parts { policy: self.policy, mode: self.mode, hook: self.hook, on_reject }
    }

    /// Makes the policy from its settings. The mode takes up the settings that concern it.
    pub fn build<Q>(
        self,
        make: impl FnOnce(P, &mut M) -> Result<Q, ConfigError>,
    ) -> Result<Parts<Q, M, H, R>, ConfigError> {
        let Self { policy, mut mode, hook, on_reject } = self;
        Ok(Parts { policy: make(policy, &mut mode)?, mode, hook, on_reject })
    }
}

/// The settings of any builder. `C` is the layer's configuration struct, and `X` whatever else only
/// code can set.
#[derive(Clone, Debug)]
pub struct Settings<C, X = ()> {
    pub config: C,
    pub reporter: Reporter,
    /// A key that was given in code.
    pub key: Option<AnyKey>,
    pub extra: X,
}

impl<C, X> Settings<C, X> {
    pub fn new(layer: crate::LayerKind, config: C, extra: X) -> Self {
        Self { config, reporter: Reporter::new(layer), key: None, extra }
    }
}

/// The methods that every builder has. The builder is a tuple struct around [`Parts`] and
/// [`Settings`]; name it here without its last type parameter, which is the `on_reject` hook.
#[doc(hidden)]
#[macro_export]
macro_rules! shared_settings {
    ($builder:ident<$($parameter:ident),*>, $config:ty $(, $marker:expr)?) => {
        /// Replaces every setting that a configuration file can hold, and keeps the hooks.
        pub fn config(mut self, config: $config) -> Self {
            self.0.policy.config = config;
            self
        }

        /// Names the layer in rejections, events, logs and metrics.
        pub fn name(mut self, name: impl Into<std::sync::Arc<str>>) -> Self {
            self.0.policy.reporter.set_name(name);
            self
        }

        /// Calls `listener` for every event, after those added before it. It runs outside any lock,
        /// and may call the layer's handle.
        pub fn on_event(
            self,
            listener: impl Fn(&$crate::Event<'_>) + Send + Sync + 'static,
        ) -> Self {
            self.listener(listener)
        }

        /// [`on_event`](Self::on_event), for a type of your own.
        pub fn listener(mut self, listener: impl $crate::Listener) -> Self {
            self.0.policy.reporter.add_listener(listener);
            self
        }

        /// Turns a rejection into the service's own result. The layer then keeps the inner error
        /// type.
        ///
        /// Other layers cannot tell that result from a real one, so use this on the outermost.
        pub fn on_reject<F, Res, E>(self, hook: F) -> $builder<$($parameter,)* $crate::Custom<F>>
        where
            F: Fn($crate::Rejection) -> Result<Res, E>,
        {
            self.on_reject_with(hook)
        }

        /// [`on_reject`](Self::on_reject), for a type of your own that implements `OnReject`.
        pub fn on_reject_with<F>(self, hook: F) -> $builder<$($parameter,)* $crate::Custom<F>> {
            $builder(self.0.with_on_reject($crate::Custom(hook)) $(, $marker)?)
        }
    };
}

/// `Debug` that shows the type's name alone, and so asks nothing of its parameters.
#[doc(hidden)]
#[macro_export]
macro_rules! opaque_debug {
    ($name:ident $(<$($parameter:tt),*>)? $(where $($bound:tt)*)?) => {
        impl$(<$($parameter),*>)? std::fmt::Debug for $name$(<$($parameter),*>)?
        $(where $($bound)*)?
        {
            fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
                f.debug_struct(stringify!($name)).finish_non_exhaustive()
            }
        }
    };
}
