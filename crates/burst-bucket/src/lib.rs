//! A token bucket as a tower layer.

mod bucket;

#[doc(hidden)]
pub use bucket::Bucket;
