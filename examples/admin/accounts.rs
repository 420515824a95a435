//! Who is calling, and what their plan allows.

use axum::extract::Request;
use tower_weir::{Rate, RequestHead};

#[derive(Clone, Copy)]
pub(crate) struct Account {
    pub(crate) id: u64,
    pub(crate) name: &'static str,
    pub(crate) rate: Rate,
    pub(crate) burst: u32,
    pub(crate) calls_a_month: u32,
}

impl Account {
    pub(crate) fn of(request: &RequestHead<'_>) -> Option<Self> {
        request.extensions.get().copied()
    }
}

/// Adds the account that the API key belongs to. A real service would ask its database.
pub(crate) async fn sign_in(mut request: Request) -> Request {
    let (id, name, rate, burst, calls_a_month) = match request.headers().get("x-api-key") {
        Some(key) if key == "trial-secret" => (1, "trial", Rate::per_second(5), 20, 8),
        Some(key) if key == "batch-secret" => (2, "batch", Rate::per_hour(10), 12, 100_000),
        _ => return request,
    };
    request.extensions_mut().insert(Account { id, name, rate, burst, calls_a_month });
    request
}
