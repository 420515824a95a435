//! A public API behind a proxy, with a limit per address, one on failed logins and one per plan.
//!
//! ```sh
//! cargo run --example api_server
//! curl -i 'http://127.0.0.1:3000/login?[1-6]' -d wrong-password
//! curl -i 'http://127.0.0.1:3000/report?[1-11]' -H 'x-api-key: free-key'
//! ```

use std::net::SocketAddr;

use axum::extract::Request;
use axum::http::StatusCode;
use axum::routing::{get, post};
use axum::{Router, middleware};
use tokio::net::TcpListener;
use tower_weir::{BoxError, BurstBucketLayer, ClientIp, ConfigError, Key, Rate, RateLimitLayer};

pub(crate) fn app() -> Result<Router, ConfigError> {
    let client = ClientIp::behind(["10.0.0.0/8"])?;
    let per_ip = BurstBucketLayer::inbound(Rate::per_second(10), 20).key(client.clone()).build()?;
    let logins = RateLimitLayer::inbound(Rate::per_minute(5))
        .key(client)
        .count_only(|status| status == StatusCode::UNAUTHORIZED)
        .build()?;
    let plans = RateLimitLayer::inbound(Rate::per_minute(10))
        .key(Key::from_fn(|request| request.extensions.get::<Account>().map(|account| account.id)))
        .tier("pro", Rate::per_minute(1_000), None)
        .tier_by(|request| request.extensions.get::<Account>().map(|account| account.plan))
        .problem_json()
        .build()?;
    let report = get("All is well\n").layer(plans).layer(middleware::map_request(authenticate));
    Ok(Router::new()
        .route("/report", report)
        .route("/login", post(sign_in).layer(logins))
        .layer(per_ip))
}

#[tokio::main]
async fn main() -> Result<(), BoxError> {
    let listener = TcpListener::bind("127.0.0.1:3000").await?;
    println!("Listening on http://{}", listener.local_addr()?);
    Ok(axum::serve(listener, app()?.into_make_service_with_connect_info::<SocketAddr>()).await?)
}

// The rest stands in for your own accounts and passwords.

#[derive(Clone, Hash)]
struct Account {
    id: u64,
    plan: &'static str,
}

async fn authenticate(mut request: Request) -> Result<Request, StatusCode> {
    let account = match request.headers().get("x-api-key").map(|key| key.as_bytes()) {
        Some(b"free-key") => Account { id: 1, plan: "free" },
        Some(b"pro-key") => Account { id: 2, plan: "pro" },
        _ => return Err(StatusCode::UNAUTHORIZED),
    };
    request.extensions_mut().insert(account);
    Ok(request)
}

async fn sign_in(password: String) -> StatusCode {
    if password == "open-sesame" { StatusCode::OK } else { StatusCode::UNAUTHORIZED }
}
