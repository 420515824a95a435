use std::fmt;

use tower_layer::Layer;
use tower_weir_core::internal::{Mode, ShardedArc};
use tower_weir_core::{Backpressure, Keyed, Plain};

use crate::future::Shared;
use crate::{BackpressureService, LimiterHandle, LimiterService, UnitCost};

/// A public limiter layer. Each wraps a [`LimiterLayer`] to give it a name and constructors.
pub trait Family {
    /// The layer in a given mode, with given hooks.
    type Layer<M, C, R>;

    /// Wraps what a builder has built.
    fn wrap<M, C, R>(layer: LimiterLayer<M, C, R>) -> Self::Layer<M, C, R>;
}

/// Either of them.
impl Family for () {
    type Layer<M, C, R> = LimiterLayer<M, C, R>;

    fn wrap<M, C, R>(layer: LimiterLayer<M, C, R>) -> LimiterLayer<M, C, R> {
        layer
    }
}

/// A mode in which a call waits in its future: all but backpressure.
pub trait Queues: Mode {}

impl Queues for Plain {}
impl<K, P> Queues for Keyed<K, P> {}

/// What both limiter layers are made of.
pub struct LimiterLayer<M, C, R>(pub(crate) ShardedArc<Shared<M, C, R>>);

impl<M, C, R> LimiterLayer<M, C, R> {
    /// A handle to the layer's state.
    pub fn handle(&self) -> LimiterHandle {
        LimiterHandle(self.0.policy.clone())
    }

    /// A clone for one call, which writes only to this thread's reference count.
    #[inline]
    pub fn local_clone(&self) -> Self {
        Self(self.0.local_clone())
    }
}

impl<S, M: Queues, C, R> Layer<S> for LimiterLayer<M, C, R> {
    type Service = LimiterService<S, M, C, R>;

    fn layer(&self, inner: S) -> Self::Service {
        LimiterService::new(inner, self.0.clone())
    }
}

/// A service for one call of a layer that chooses among limits. `inner` must be ready, and `id` the
/// same for all the calls of one service.
#[inline]
pub fn service_for_call<S, M, C, R>(
    layer: LimiterLayer<M, C, R>,
    inner: S,
    id: usize,
) -> LimiterService<S, M, C, R> {
    LimiterService::with_id(inner, layer.0, id)
}

impl<S, R> Layer<S> for LimiterLayer<Backpressure, UnitCost, R> {
    type Service = BackpressureService<S, R>;

    fn layer(&self, inner: S) -> Self::Service {
        BackpressureService::new(inner, self.0.clone())
    }
}

impl<M, C, R> Clone for LimiterLayer<M, C, R> {
    fn clone(&self) -> Self {
        Self(self.0.clone())
    }
}

impl<M, C, R> fmt::Debug for LimiterLayer<M, C, R> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.policy.fmt(f)
    }
}

/// Gives a newtype over [`LimiterLayer`] everything that does not depend on its algorithm.
#[doc(hidden)]
#[macro_export]
macro_rules! limiter_layer {
    ($name:ident) => {
        const _: () = {
            use $crate::internal::{Family, Layer, LimiterLayer};

            impl Family for $name {
                type Layer<M, C, R> = $name<M, C, R>;

                fn wrap<M, C, R>(layer: LimiterLayer<M, C, R>) -> $name<M, C, R> {
                    $name(layer)
                }
            }

            impl<M, C, R> $name<M, C, R> {
                /// Inspects and changes the running limiter, and takes permits without a service.
                pub fn handle(&self) -> $crate::LimiterHandle {
                    self.0.handle()
                }
            }

            impl $name {
                /// Runs an async function when its turn comes, at a cost of one.
                pub fn run<F, T, E>(
                    &self,
                    function: F,
                ) -> impl Future<Output = Result<T, $crate::RunError<E>>> + use<F, T, E>
                where
                    F: AsyncFnOnce() -> Result<T, E>,
                {
                    $crate::internal::run(self.handle(), function)
                }
            }

            impl<S, M, C, R> Layer<S> for $name<M, C, R>
            where
                LimiterLayer<M, C, R>: Layer<S>,
            {
                type Service = <LimiterLayer<M, C, R> as Layer<S>>::Service;

                fn layer(&self, inner: S) -> Self::Service {
                    self.0.layer(inner)
                }
            }

            impl<M, C, R> Clone for $name<M, C, R> {
                fn clone(&self) -> Self {
                    Self(self.0.clone())
                }
            }

            impl<M, C, R> std::fmt::Debug for $name<M, C, R> {
                fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
                    f.debug_tuple(stringify!($name)).field(&self.0).finish()
                }
            }
        };
    };
}
