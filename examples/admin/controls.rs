//! The operator's side: metrics, state, bans and reloading.

use std::path::{Path, PathBuf};
use std::time::Duration;

use axum::extract::{self, State};
use axum::http::StatusCode;
use axum::routing::{get, post, put};
use axum::{Json, Router};
use metrics_exporter_prometheus::PrometheusHandle;
use tower_weir::{BanSnapshot, BoxError, LimiterHandle, RulesConfig, RulesHandle};

type Reply<T = ()> = Result<T, (StatusCode, String)>;

#[derive(Clone)]
pub(crate) struct Controls {
    pub(crate) rules: RulesHandle,
    pub(crate) file: PathBuf,
}

pub(crate) fn read(file: &Path) -> Result<RulesConfig, BoxError> {
    let read = || Ok(toml::from_str(&std::fs::read_to_string(file)?)?);
    read().map_err(|error: BoxError| format!("{}: {error}", file.display()).into())
}

impl Controls {
    /// A bad file leaves the old rules in force.
    pub(crate) fn reload(&self) -> Result<(), BoxError> {
        Ok(self.rules.apply(&read(&self.file)?)?)
    }

    pub(crate) fn routes(self, metrics: PrometheusHandle) -> Router {
        Router::new()
            .route("/metrics", get(async move || metrics.render()))
            .route("/admin/state", get(async |State::<Self>(it)| Json(it.rules.snapshot())))
            .route("/admin/config", get(async |State::<Self>(it)| Json(it.rules.config())))
            .route("/admin/reload", post(async |State::<Self>(it)| it.reload().map_err(unusable)))
            .route("/admin/bans/{rule}", get(bans))
            .route("/admin/bans/{rule}/{*key}", put(block).delete(unblock))
            .with_state(self)
    }

    fn limit(&self, rule: &str) -> Reply<LimiterHandle> {
        self.rules.limit(rule).ok_or((StatusCode::NOT_FOUND, "No such rule has a limit\n".into()))
    }
}

async fn bans(
    State(controls): State<Controls>,
    extract::Path(rule): extract::Path<String>,
) -> Reply<Json<Vec<BanSnapshot>>> {
    Ok(Json(controls.limit(&rule)?.bans()))
}

async fn block(
    State(controls): State<Controls>,
    extract::Path((rule, key)): extract::Path<(String, String)>,
) -> Reply {
    controls.limit(&rule)?.key(&key).block(Duration::from_secs(86_400)).map_err(unusable)
}

async fn unblock(
    State(controls): State<Controls>,
    extract::Path((rule, key)): extract::Path<(String, String)>,
) -> Reply {
    controls.limit(&rule)?.key(&key).unblock().map(drop).map_err(unusable)
}

fn unusable<E: std::fmt::Display>(error: E) -> (StatusCode, String) {
    (StatusCode::UNPROCESSABLE_ENTITY, format!("{error}\n"))
}
