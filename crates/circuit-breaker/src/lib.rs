//! A circuit breaker as a tower layer.
