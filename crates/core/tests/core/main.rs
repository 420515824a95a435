//! The tests of `tower-weir-core`.

mod rate;
