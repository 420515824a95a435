//! Retries with jittered backoff and a budget, as a tower layer.
