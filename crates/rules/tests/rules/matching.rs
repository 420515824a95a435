//! Which rules a request is charged to.

use crate::support::{admitted, charged, layer, roomy, strs};

/// `cases` pairs a request with the names of the rules that it is charged to.
async fn check(conditions: &[&str], cases: &[(&str, &str)]) {
    let layer = layer(&strs(&roomy(conditions)));
    for (request, expected) in cases {
        assert_eq!(charged(&layer, request).await.concat(), *expected, "{request}");
    }
}

#[tokio::test(start_paused = true)]
async fn the_first_rule_applies_however_specific_a_later_one_is() {
    let rules =
        ["path = '/users/{id}', method = 'POST'", "path = '/users/me'", "path = '/{*rest}'"];
    let cases = [
        ("POST /users/me", "a"),
        ("GET /users/me?x=1", "b"),
        ("GET /users/7", "c"),
        ("GET /", ""),
        ("OPTIONS *", ""),
    ];
    check(&rules, &cases).await;
}

#[tokio::test(start_paused = true)]
async fn a_list_is_any_of_its_entries_and_get_includes_head() {
    let rules = ["method = ['get', 'DELETE'], path = ['/a', '/b']", ""];
    let cases = [
        ("GET /a", "a"),
        ("HEAD /b", "a"),
        ("DELETE /b", "a"),
        ("PUT /a", "b"),
        ("OPTIONS *", "b"),
    ];
    check(&rules, &cases).await;
}

#[tokio::test(start_paused = true)]
async fn a_host_is_the_same_in_any_version_case_or_port() {
    let rules = ["host = 'API.example'", "host = '*.example'", "host = '[::1]'", ""];
    let cases = [
        ("GET / | host: api.example", "a"),
        ("GET https://Api.Example:8443/", "a"),
        ("GET / | host: api.example.:80", "a"),
        ("GET / | host: a.b.example", "b"),
        ("GET / | host: example", "d"),
        ("GET / | host: notexample", "d"),
        ("GET / | host: [::1]:3000", "c"),
        ("GET /", "d"),
        ("GET http://other.test/ | host: api.example", "ad"),
    ];
    check(&rules, &cases).await;
}

#[tokio::test(start_paused = true)]
async fn every_header_of_a_rule_must_match() {
    let rules = ["header = { X-Plan = 'pro', x-key = '*' }", "header.x-plan = 'pro'", ""];
    let cases = [
        ("GET / | x-plan: pro | x-key: k", "a"),
        ("GET / | x-plan: pro", "b"),
        ("GET / | x-plan: Pro | x-key: k", "c"),
        ("GET / | x-plan: free | x-plan: pro", "c"),
    ];
    check(&rules, &cases).await;
}

#[tokio::test(start_paused = true)]
async fn another_spelling_of_a_path_shares_its_quota() {
    let spellings = [
        "/login?again",
        "/login/",
        "//login",
        "/%6cogin",
        "/%6C%6F%67%69%6E",
        "/./login",
        "/a/../login",
        "/../../login",
        "/a/%2e%2e/login",
        "/a%2F..%2Flogin",
        "http://a.example/login",
    ];
    let layer = layer(&["name = 'login', path = '/login', limit.rate = '5/hour'"]);
    assert_eq!(admitted(&layer, "POST /login").await, 5);
    for path in spellings {
        assert_eq!(admitted(&layer, &format!("POST {path}")).await, 0, "{path}");
    }
    for other in ["/LOGIN", "/login/x", "/%256cogin", "/loginx"] {
        assert_eq!(admitted(&layer, &format!("POST {other}")).await, 20, "{other}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_spelling_cannot_borrow_an_exemption_or_a_looser_rule() {
    let layer = layer(&[
        "name = 'free', path = ['/health', '/static/{*file}'], exempt = true",
        "name = 'loose', path = '/search', limit.rate = '1000/s'",
        "name = 'api', path = ['/api/{*rest}', '/login'], limit.rate = '3/hour'",
    ]);
    assert_eq!(admitted(&layer, "GET /api/x").await, 3);
    for path in ["/api/../health", "/api/../search", "/static/../login", "//api/../health"] {
        assert_eq!(admitted(&layer, &format!("GET {path}")).await, 0, "{path}");
    }
    for path in ["/health", "/static/a%20b.css", "/search"] {
        assert_eq!(admitted(&layer, &format!("GET {path}")).await, 20, "{path}");
    }
}

#[tokio::test(start_paused = true)]
async fn patterns_with_a_final_slash_or_escapes_match_their_own_spelling_alone() {
    let rules = ["path = '/users/{id}/'", "path = '/caf%C3%A9'", ""];
    let cases = [
        ("GET /users/7/", "a"),
        ("GET /users/7", "ac"),
        ("GET /caf%C3%A9", "b"),
        ("GET /caf%c3%a9", "bc"),
        ("GET /other", "c"),
    ];
    check(&rules, &cases).await;
}

#[tokio::test(start_paused = true)]
async fn a_dry_run_leaves_later_rules_in_force() {
    let rules = [
        "path = '/health'",
        "path = '/search', observe_only = true",
        "observe_only = true",
        "method = 'GET'",
    ];
    let cases = [("GET /health", "a"), ("GET /search", "bd"), ("GET /x", "cd"), ("PUT /x", "c")];
    check(&rules, &cases).await;
}
