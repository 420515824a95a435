//! A token bucket as a tower layer.
