//! Layers from text, and requests from one line.

use std::convert::Infallible;
use std::net::SocketAddr;

use http::{Request, Response};
use tower::{Layer, ServiceExt, service_fn};
use tower_weir_concurrency_limit::SlotBody;
use tower_weir_core::Rejection;
use tower_weir_rules::{RulesConfig, RulesLayer};

/// Each rule is the inside of a TOML table.
pub(crate) fn config(rules: &[&str]) -> RulesConfig {
    let tables = Vec::from_iter(rules.iter().map(|rule| format!("{{ {rule} }}")));
    toml::from_str(&format!("rules = [{}]", tables.join(",\n"))).unwrap()
}

pub(crate) fn layer(rules: &[&str]) -> RulesLayer {
    RulesLayer::builder(config(rules)).build().unwrap()
}

/// `"POST /login | x-plan: pro"`, from one peer.
pub(crate) fn request(line: &str) -> Request<()> {
    let mut parts = line.split(" | ");
    let (method, uri) = parts.next().unwrap().split_once(' ').unwrap();
    let peer = SocketAddr::from(([192, 0, 2, 1], 4711));
    let head = Request::builder().method(method).uri(uri).extension(peer);
    let fields = parts.map(|field| field.split_once(": ").unwrap());
    fields.fold(head, |head, (name, value)| head.header(name, value)).body(()).unwrap()
}

pub(crate) async fn ok(_: Request<()>) -> Result<Response<String>, Infallible> {
    Ok(Response::default())
}

pub(crate) async fn send(layer: &RulesLayer, line: &str) -> Response<SlotBody<String>> {
    layer.layer(service_fn(ok)).oneshot(request(line)).await.unwrap()
}

/// How many of 20 such requests are admitted.
pub(crate) async fn admitted(layer: &RulesLayer, line: &str) -> usize {
    let mut admitted = 0;
    for _ in 0..20 {
        admitted += usize::from(send(layer, line).await.status() == 200);
    }
    admitted
}

/// The rule that rejects the request.
pub(crate) async fn rejected_by(layer: &RulesLayer, line: &str) -> Option<String> {
    Some(send(layer, line).await.extensions().get::<Rejection>()?.rule().unwrap().to_owned())
}

/// The rules that one such request is charged to, each of which has a limit of its own.
pub(crate) async fn charged(layer: &RulesLayer, line: &str) -> Vec<String> {
    let left = || {
        Vec::from_iter(
            layer
                .handle()
                .snapshot()
                .into_iter()
                .filter_map(|rule| Some((rule.name, rule.limit?.limits[0].tokens.unwrap()))),
        )
    };
    let before = left();
    send(layer, line).await;
    left().into_iter().filter(|rule| !before.contains(rule)).map(|(name, _)| name).collect()
}

/// Rules named `a`, `b` and so on, with these conditions and room for any test.
pub(crate) fn roomy(conditions: &[&str]) -> Vec<String> {
    let rule = |(condition, name): (&&str, char)| {
        let comma = if condition.is_empty() { "" } else { "," };
        format!("name = '{name}', limit = {{ rate = '1/day', burst = 9999 }}{comma} {condition}")
    };
    conditions.iter().zip('a'..).map(rule).collect()
}

pub(crate) fn strs(texts: &[String]) -> Vec<&str> {
    texts.iter().map(String::as_str).collect()
}
