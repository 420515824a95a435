//! A server whose limit comes from a file and the environment, and can be watched and changed on
//! an admin port.
//!
//! ```sh
//! LIMIT_BURST=3 cargo run --example admin --features operate
//! curl -i 'http://127.0.0.1:3000/?[1-5]'
//! curl http://127.0.0.1:3001/metrics
//! curl http://127.0.0.1:3001/admin/state
//! curl http://127.0.0.1:3001/admin/config | sed 's,10/min,5/s,' | curl -T - http://127.0.0.1:3001/admin/config
//! ```

use std::net::SocketAddr;
use std::time::Duration;

use axum::Router;
use axum::extract::State;
use axum::http::StatusCode;
use axum::response::Json;
use axum::routing::get;
use config::{Config, Environment, File};
use metrics_exporter_prometheus::{PrometheusBuilder, PrometheusHandle};
use tokio::net::TcpListener;
use tower_weir::{BoxError, BurstBucketLayer, LimiterConfig, LimiterHandle};

#[tokio::main]
async fn main() -> Result<(), BoxError> {
    tracing_subscriber::fmt().init();
    let metrics = PrometheusBuilder::new().install_recorder()?;
    tokio::spawn(keep_up(metrics.clone()));

    let public = TcpListener::bind("127.0.0.1:3000").await?;
    // Whoever reaches this port can lift the limit, so keep it private.
    let admin = TcpListener::bind("127.0.0.1:3001").await?;
    serve(public, admin, metrics).await
}

pub(crate) async fn serve(
    public: TcpListener,
    admin: TcpListener,
    metrics: PrometheusHandle,
) -> Result<(), BoxError> {
    let config = Config::builder()
        .add_source(File::with_name("examples/admin/limits.toml"))
        .add_source(Environment::with_prefix("LIMIT").prefix_separator("_").separator("__"))
        .build()?
        .try_deserialize()?;
    let limit = BurstBucketLayer::inbound_from(config).name("api").build()?;

    let controls = Router::new()
        .route("/metrics", get(async move || metrics.render()))
        .route("/admin/state", get(async |State::<LimiterHandle>(limit)| Json(limit.snapshot())))
        .route("/admin/config", get(read_config).put(change_config))
        .with_state(limit.handle());
    let app = Router::new().route("/", get("Hello\n")).layer(limit);
    let app = app.into_make_service_with_connect_info::<SocketAddr>();
    println!("Serving on http://{}, admin on http://{}", public.local_addr()?, admin.local_addr()?);
    tokio::try_join!(axum::serve(public, app), axum::serve(admin, controls))?;
    Ok(())
}

async fn read_config(State(limit): State<LimiterHandle>) -> Json<LimiterConfig> {
    Json(limit.config())
}

async fn change_config(State(limit): State<LimiterHandle>, json: String) -> (StatusCode, String) {
    let apply = || Ok::<_, BoxError>(limit.apply(&serde_json::from_str(&json)?)?);
    match apply() {
        Ok(()) => (StatusCode::OK, "Applied\n".into()),
        Err(error) => (StatusCode::UNPROCESSABLE_ENTITY, format!("{error}\n")),
    }
}

/// The exporter holds histogram samples until it is scraped or told to fold them.
async fn keep_up(metrics: PrometheusHandle) {
    loop {
        tokio::time::sleep(Duration::from_secs(5)).await;
        metrics.run_upkeep();
    }
}
