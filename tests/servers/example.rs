//! The `api_server` example does what it says.

use axum::Router;
use http::{Method, Request};

use crate::support::{call, request};

#[expect(dead_code, reason = "its `main` is not called")]
#[path = "../../examples/api_server.rs"]
mod api_server;

/// Sends `count` requests for `client` through a trusted proxy, and counts those not refused.
async fn admitted(app: &Router, client: &str, count: usize, request: &Request<String>) -> usize {
    let mut admitted = 0;
    for mut request in vec![request.clone(); count] {
        request.headers_mut().insert("x-forwarded-for", client.parse().unwrap());
        admitted += usize::from(call(app, "10.0.0.1", request).await.status() != 429);
    }
    admitted
}

fn login(password: &str) -> Request<String> {
    let mut request = request("/login", &[]).map(|_| password.to_owned());
    *request.method_mut() = Method::POST;
    request
}

#[tokio::test(start_paused = true)]
async fn only_failed_logins_count_towards_the_lockout() {
    let app = api_server::app().unwrap();
    assert_eq!(admitted(&app, "192.0.2.1", 10, &login("open-sesame")).await, 10);
    assert_eq!(admitted(&app, "192.0.2.1", 10, &login("guess")).await, 5);
    assert_eq!(admitted(&app, "192.0.2.1", 1, &login("open-sesame")).await, 0);
    assert_eq!(admitted(&app, "192.0.2.2", 1, &login("open-sesame")).await, 1);
}

#[tokio::test(start_paused = true)]
async fn a_plan_follows_its_account_and_the_address_limit_covers_all() {
    let app = api_server::app().unwrap();
    let report = |key| request("/report", &[&format!("x-api-key: {key}")]);
    assert_eq!(admitted(&app, "192.0.2.1", 30, &report("free-key")).await, 10);
    assert_eq!(admitted(&app, "192.0.2.2", 30, &report("free-key")).await, 0);
    assert_eq!(admitted(&app, "192.0.2.3", 30, &report("pro-key")).await, 20);
    assert_eq!(admitted(&app, "192.0.2.4", 30, &report("made-up")).await, 20);
}
