//! Admission, the waiting line and the store interface of tower-weir's limiters.

pub mod algorithm;
pub mod store;
