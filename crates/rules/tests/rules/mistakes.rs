//! Each mistake is an error that says what is wrong and where.

use tower_weir_rules::{RulesConfig, RulesLayer};

use crate::support::{config, roomy, strs};

fn error(rules: &[&str]) -> String {
    RulesLayer::builder(config(rules)).build().unwrap_err().to_string()
}

#[test]
fn a_bad_condition_is_named_with_its_fix() {
    for (condition, start, fix) in [
        ("path = 'login'", "path` is \"login\"", "starts with `/`"),
        ("path = '/api/*'", "path` is \"/api/*\"", "`{*rest}`"),
        ("path = '/users/:id'", "path", "`{name}`"),
        ("path = '/v{n}/users'", "path", "whole segments"),
        ("path = '/{*rest}/x'", "path", "ended by"),
        ("path = '/search?q=1'", "path", "no query"),
        ("path = '/a, /b'", "path", "as a list"),
        ("path = '/a//b'", "path", "without `//`"),
        ("method = 'PSOT'", "method` is \"PSOT\"", "\"POST\""),
        ("method = 'GET,POST'", "method", "a list"),
        ("host = 'https://a.example'", "host", "no scheme or port"),
        ("host = 'a.example:8080'", "host", "no scheme or port"),
        ("host = 'a.*.example'", "host", "`*.example`"),
        ("header.'x plan' = 'pro'", "header` is \"x plan\"", "a header name"),
        ("header.Host = 'a.example'", "header", "given as `host`"),
        ("header = { X-A = '1', x-a = '2' }", "header", "only once"),
        ("header.x-key = \"secret\\nmore\"", "header` is \"x-key\"", "control characters"),
    ] {
        let error = error(&strs(&roomy(&[condition])));
        assert!(error.starts_with(&format!("`rules.a.{start}")) && error.contains(fix), "{error}");
        assert!(!error.contains("secret"));
    }
}

#[test]
fn a_setting_that_cannot_take_effect_is_an_error() {
    for (settings, start) in [
        ("path = '/'", "limit` is missing"),
        ("exempt = true, limit.rate = '1/s'", "limit` is set"),
        ("exempt = true, key = 'ip'", "key` is set"),
        ("exempt = true, observe_only = true", "observe_only` is set"),
        ("concurrency.max_in_flight = 1, cost = 2", "cost` is set"),
        ("concurrency.max_in_flight = 0", "concurrency.max_in_flight` is 0"),
        ("limit = { rate = '9/s', burst = 5 }, cost = 6", "cost` is 6, but it must be from 1 to 5"),
        ("limit = { rate = '9/s', and.day.rate = '3/day' }, cost = 4", "cost` is 4"),
        ("limit = 'b', cost = 0", "cost` is 0"),
        ("limit = '5/min'", "limit` is \"5/min\", but it must be a limit such as { rate ="),
        ("limit = 'a'", "limit` is \"a\""),
        ("limit = 'b', key = 'ip'", "key` is set"),
        ("limit = 'b', observe_only = true", "observe_only` is true"),
        ("limit = { rate = '1/s', observe_only = true }", "limit.observe_only` is set"),
        ("limit = { rate = '1/s', tiers.pro.rate = '2/s' }", "limit.tiers` is set"),
    ] {
        let first = format!("name = 'a', method = 'PUT', {settings}");
        let error = error(&[&first, "name = 'b', limit.rate = '9/s'"]);
        assert!(error.starts_with(&format!("`rules.a.{start}")), "{error}");
    }
    for name in ["", "a ", "a\tb", "a"] {
        let error = error(&[
            "name = 'a', path = '/', exempt = true",
            &format!("name = '{name}', exempt = true"),
        ]);
        assert!(error.starts_with(&format!("`rules[1].name` is {name:?}")), "{error}");
    }
}

#[test]
fn a_rule_that_can_never_match_names_those_in_its_way() {
    assert_eq!(
        error(&strs(&roomy(&["path = '/api/{*rest}'", "path = '/api/login'"]))),
        r#"`rules` is in an order in which "b" can never match, but it must be in one that puts it ahead of "a", as the first match applies"#
    );
    for (conditions, takers) in [
        (&["", "host = 'a.example'"][..], Some(r#""a""#)),
        (&["method = 'GET'", "method = 'HEAD'"], Some(r#""a""#)),
        (&["method = 'GET'", "method = 'PUT'", "method = ['PUT', 'GET']"], Some(r#""a" and "b""#)),
        (&["host = '*.example'", "host = '*.a.example'"], Some(r#""a""#)),
        (&["header.x-a = '*'", "header = { x-a = '1', x-b = '2' }"], Some(r#""a""#)),
        (&["observe_only = true", "observe_only = true"], Some(r#""a""#)),
        (&["", "observe_only = true"], Some(r#""a""#)),
        (&["observe_only = true", ""], None),
        (&["method = 'HEAD'", "method = 'GET'"], None),
        (&["host = '*.example'", "host = 'example'"], None),
        (&["header.x-a = '1'", "header.x-a = '*'"], None),
        (&["path = '/{*rest}'", ""], None),
    ] {
        let error = RulesLayer::builder(config(&strs(&roomy(conditions)))).build().err();
        let error = error.map(|error| error.to_string());
        let named = error
            .as_ref()
            .map(|it| it.split("ahead of ").nth(1).unwrap().split(", as").next().unwrap());
        assert_eq!(named, takers, "{conditions:?}");
    }
}

#[test]
fn a_hook_needs_its_rule() {
    let rules = |name| config(&[&format!("name = '{name}', limit.rate = '1/s'")]);
    let hooked = |name| RulesLayer::builder(rules(name)).limit("login", |limit| limit).build();
    let renamed = hooked("login").unwrap().handle().apply(&rules("signin")).unwrap_err();
    for error in [hooked("signin").unwrap_err(), renamed] {
        assert!(error.to_string().starts_with(r#"`rules` is without "login""#), "{error}");
    }
}

#[test]
fn a_file_that_does_not_parse_gives_the_line_and_the_cause() {
    for (line, cause) in [
        ("paht = '/'", "unknown field `paht`"),
        ("path = []", "a list of at least one"),
        ("limit = 5", "a limit such as"),
        ("limit = { rate = '5/min', brust = 1 }", "unknown field `brust`"),
    ] {
        let error = toml::from_str::<RulesConfig>(&format!("[[rules]]\nname = 'a'\n{line}"));
        let error = error.unwrap_err().to_string();
        assert!(error.contains("line 3") && error.contains(cause), "{error}");
    }
    assert!(toml::from_str::<RulesConfig>("").unwrap_err().to_string().contains("`rules`"));
}
