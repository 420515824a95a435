//! A paid API whose limits come from a rules file and from each account's plan. It reloads the file
//! on SIGHUP, and has an admin port for metrics, the heaviest callers and bans.
//!
//! ```sh
//! cargo run --example admin --features operate [-- FILE]
//! curl -i -H 'x-api-key: trial-secret' 'http://127.0.0.1:3000/api/search?[1-9]'
//! curl -i -d guess 'http://127.0.0.1:3000/login?[1-9]'
//! curl http://127.0.0.1:3001/metrics
//! curl http://127.0.0.1:3001/admin/state
//! curl http://127.0.0.1:3001/admin/bans/login
//! curl -X DELETE http://127.0.0.1:3001/admin/bans/login/127.0.0.1
//! cargo run --example admin --features operate -- --check FILE
//! ```

mod accounts;
mod controls;

use std::net::SocketAddr;
use std::path::PathBuf;
use std::time::Duration;

use axum::Router;
use axum::http::StatusCode;
use axum::routing::{get, post};
use metrics_exporter_prometheus::{PrometheusBuilder, PrometheusHandle};
use tokio::net::TcpListener;
use tower_weir::*;

use self::accounts::{Account, sign_in};
use self::controls::Controls;

#[tokio::main]
async fn main() -> std::process::ExitCode {
    let Err(error) = run().await else { return 0.into() };
    eprintln!("{error}");
    1.into()
}

async fn run() -> Result<(), BoxError> {
    let mut arguments = std::env::args_os().skip(1).peekable();
    let only_check = arguments.next_if(|argument| argument == "--check").is_some();
    let file = PathBuf::from(arguments.next().unwrap_or("examples/admin/rules.toml".into()));
    if only_check {
        let rules = limits(controls::read(&file)?)?.handle().config();
        println!("{}", serde_json::to_string_pretty(&rules)?);
        return Ok(());
    }

    tracing_subscriber::fmt().init();
    let metrics = PrometheusBuilder::new().install_recorder()?;
    tokio::spawn(keep_up(metrics.clone()));
    let public = TcpListener::bind("127.0.0.1:3000").await?;
    // Whoever reaches this port can lift a ban, so keep it private.
    let admin = TcpListener::bind("127.0.0.1:3001").await?;
    serve(file, public, admin, metrics).await
}

/// The file's rules, with what only the code knows: who is calling, and which logins failed.
fn limits(config: RulesConfig) -> Result<RulesLayer<ProblemJson>, ConfigError> {
    let caller = Key::from_fn(|request| Some(Account::of(request)?.id)).or(ClientIp::peer());
    let monthly = RateLimitLayer::limit(Rate::per_month(100))
        .every_call()
        .rate_by(|request| Some(Rate::per_month(Account::of(request)?.calls_a_month)));
    RulesLayer::builder(config)
        .limit("login", |limit| limit.count_only(|status| status == 401))
        .key("api", caller.clone())
        .key("export", caller)
        .limit("api", move |limit| {
            limit
                .rate_by(|request| {
                    Account::of(request).map(|account| (account.rate, account.burst))
                })
                .and("monthly", monthly.clone())
                .label(|request| Some(Account::of(request)?.name))
        })
        // Its `violated-policies` tells "monthly", which needs a larger plan, from "api".
        .problem_json()
        .build()
}

pub(crate) async fn serve(
    file: PathBuf,
    public: TcpListener,
    admin: TcpListener,
    metrics: PrometheusHandle,
) -> Result<(), BoxError> {
    let limits = limits(controls::read(&file)?)?;
    let controls = Controls { rules: limits.handle(), file };
    #[cfg(unix)]
    reload_on_hangup(controls.clone())?;

    let login = async |password: String| match password.as_str() {
        "open sesame" => StatusCode::OK,
        _ => StatusCode::UNAUTHORIZED,
    };
    let app = Router::new()
        .route("/health", get("Well\n"))
        .route("/login", post(login))
        .route("/api/search", get("No results\n"))
        .route("/api/export", get("id,total\n"))
        .layer(limits)
        .layer(axum::middleware::map_request(sign_in))
        .into_make_service_with_connect_info::<SocketAddr>();

    let (at, admin_at) = (public.local_addr()?, admin.local_addr()?);
    println!("Process {} serves http://{at}, and admin on http://{admin_at}", std::process::id());
    tokio::try_join!(axum::serve(public, app), axum::serve(admin, controls.routes(metrics)))?;
    Ok(())
}

#[cfg(unix)]
fn reload_on_hangup(controls: Controls) -> std::io::Result<()> {
    use tokio::signal::unix::{SignalKind, signal};

    let mut hangups = signal(SignalKind::hangup())?;
    tokio::spawn(async move {
        while hangups.recv().await.is_some() {
            match controls.reload() {
                Ok(()) => tracing::info!("reloaded the rules"),
                Err(error) => tracing::error!("kept the old rules: {error}"),
            }
        }
    });
    Ok(())
}

/// The exporter holds histogram samples until it is scraped or told to fold them.
async fn keep_up(metrics: PrometheusHandle) {
    loop {
        tokio::time::sleep(Duration::from_secs(5)).await;
        metrics.run_upkeep();
    }
}
