//! The matcher against axum's router, over every short path.

use axum::Router;
use axum::routing::any;
use tower::ServiceExt;
use tower_weir_rules::RulesLayer;

use crate::support::{charged, config, layer, request, roomy, strs};

/// Every path of up to `depth` of these segments.
fn paths(segments: &[&str], depth: usize) -> Vec<String> {
    let longer = |paths: &Vec<String>| {
        let each =
            paths.iter().flat_map(|path| segments.iter().map(move |it| format!("{path}/{it}")));
        Some(each.collect())
    };
    std::iter::successors(Some(vec![String::new()]), longer).skip(1).take(depth).flatten().collect()
}

fn patterns() -> Vec<String> {
    let closed = paths(&["a", "{x}"], 2).into_iter().map(|it| it.replacen("{x}", "{y}", 1));
    let prefixes = Vec::from_iter(closed.chain([String::new()]));
    let ended =
        prefixes.iter().flat_map(|it| [it.clone(), format!("{it}/"), format!("{it}/{{*rest}}")]);
    ended.filter(|pattern| !pattern.is_empty()).collect()
}

/// Those of `paths` that axum gives to a route with this pattern.
async fn routed<'a>(pattern: &str, paths: &'a [String]) -> Vec<&'a String> {
    let (router, mut routed) = (Router::new().route(pattern, any(async || ())), Vec::new());
    for path in paths {
        let request = request(&format!("GET {path}")).map(|()| String::new());
        if router.clone().oneshot(request).await.unwrap().status() == 200 {
            routed.push(path);
        }
    }
    routed
}

#[tokio::test(start_paused = true)]
async fn a_rule_takes_what_the_router_would_and_otherwise_only_other_spellings() {
    let paths = paths(&["a", "b", "", "..", "%61"], 3);
    for pattern in patterns() {
        let layer = layer(&strs(&roomy(&[&format!("path = '{pattern}'")])));
        let routed = routed(&pattern, &paths).await;
        for path in &paths {
            let is_charged = !charged(&layer, &format!("GET {path}")).await.is_empty();
            let is_plain = |path: &str| {
                !(path.contains(['.', '%']) || path.contains("//") || path.ends_with('/'))
            };
            if routed.contains(&path) || (is_plain(path) && is_plain(&pattern)) {
                assert_eq!(is_charged, routed.contains(&path), "{pattern} on {path}");
            }
        }
    }
}

#[tokio::test(start_paused = true)]
async fn a_rule_is_an_error_exactly_when_earlier_ones_take_all_its_requests() {
    let (paths, patterns, mut sets) = (paths(&["a", "b", ""], 5), patterns(), Vec::new());
    for pattern in &patterns {
        let routed = routed(pattern, &paths).await;
        sets.push(Vec::from_iter(routed.into_iter().filter(|path| !path.contains("//"))));
    }
    let mut errors = 0;
    for (first, second) in (0..patterns.len()).flat_map(|a| (0..a).map(move |b| (a, b))).step_by(3)
    {
        for (last, wanted) in patterns.iter().zip(&sets) {
            let earlier = format!("path = ['{}', '{}']", patterns[first], patterns[second]);
            let rules = roomy(&[&earlier, &format!("path = '{last}'")]);
            let is_error = RulesLayer::builder(config(&strs(&rules))).build().is_err();
            let taken = |path| sets[first].contains(path) || sets[second].contains(path);
            assert_eq!(is_error, wanted.iter().all(taken), "{last} after {earlier}");
            errors += usize::from(is_error);
        }
    }
    assert!(errors > 100, "{errors}");
}
