use std::fmt;
use std::sync::Arc;

use tower_layer::Layer;
use tower_weir_core::striped::Striped;
use tower_weir_core::{Backpressure, LayerKind};

use crate::limiter::Limiter;
use crate::mode::Queues;
use crate::{BackpressureService, LimiterHandle, LimiterService, UnitCost};

/// One of the two public layers. Each wraps a [`LimiterLayer`] to give it a name and constructors.
pub trait Family {
    /// Its name in rejections and events.
    const KIND: LayerKind;

    /// The layer in a given mode, with given hooks.
    type Layer<M, C, R>;

    /// Wraps what a builder has built.
    fn wrap<M, C, R>(layer: LimiterLayer<M, C, R>) -> Self::Layer<M, C, R>;
}

/// What both limiter layers are made of.
pub struct LimiterLayer<M, C, R>(pub(crate) Striped<Shared<M, C, R>>);

/// The state and hooks of one built layer.
pub(crate) struct Shared<M, C, R> {
    pub(crate) limiter: Arc<Limiter>,
    pub(crate) mode: M,
    pub(crate) cost: C,
    pub(crate) answer: R,
}

impl<M, C, R> LimiterLayer<M, C, R> {
    /// A handle to the layer's state.
    pub fn handle(&self) -> LimiterHandle {
        LimiterHandle(self.0.limiter.clone())
    }
}

impl<S, M: Queues, C, R> Layer<S> for LimiterLayer<M, C, R> {
    type Service = LimiterService<S, M, C, R>;

    fn layer(&self, inner: S) -> Self::Service {
        LimiterService::new(inner, self.0.clone())
    }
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
        self.0.limiter.fmt(f)
    }
}

/// Gives a newtype over [`LimiterLayer`] everything that does not depend on its algorithm.
#[doc(hidden)]
#[macro_export]
macro_rules! limiter_layer {
    ($name:ident, $kind:ident) => {
        const _: () = {
            use $crate::family::{Family, Layer, LimiterLayer};

            impl Family for $name {
                const KIND: $crate::LayerKind = $crate::LayerKind::$kind;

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
