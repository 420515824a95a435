use std::io;
use std::sync::Arc;

use http::{Request, Response};
use tokio::time::{Instant, sleep};
use tower::{Layer, ServiceExt, service_fn};
use tower_weir_http::refusal_response;
use tower_weir_jitter_retry::{
    AttemptCount, BoxError, Event, GiveUp, Jitter, Key, KeyConfig, LayerKind, Outbound, Rate,
    Reason, Rejection, Repeat, RetryBuilder, RetryConfig, RetryOverride,
};

use crate::support::{Heard, Log, circuit_open, failing, ms, secs, steady};
use crate::upstream::{Reply, get, outbound, reply, request, times, upstream};

/// When `request` reaches a server that always gives the same answer.
async fn attempts_at(
    builder: RetryBuilder<Outbound>,
    request: http::request::Builder,
    answer: impl Fn() -> Reply + Clone + Send + 'static,
) -> Vec<u128> {
    let (server, seen) = upstream(move |_| answer());
    let _either = builder.build().unwrap().layer(server).oneshot(request.body(()).unwrap()).await;
    times(&seen)
}

fn io_error(kind: io::ErrorKind) -> impl Fn() -> Reply + Clone {
    move || Err(io::Error::from(kind).into())
}

#[tokio::test(start_paused = true)]
async fn two_outages_become_a_success_that_says_so_and_one_request_can_opt_out() {
    let heard = Log::new();
    let (server, _) = upstream(|nth| reply(if matches!(nth, 3 | 6 | 7) { 200 } else { 503 }, &[]));
    let client = outbound().listener(heard.clone()).build().unwrap().layer(server);

    let response = client.clone().oneshot(get()).await.unwrap();
    assert_eq!((response.status().as_u16(), *response.body()), (200, 3));
    assert_eq!(response.extensions().get(), Some(&AttemptCount(3)));
    let retried = |attempt, delay| Heard::Retried(attempt, "HTTP status 503".into(), ms(delay));
    assert_eq!(heard.take(), [retried(1, 100), retried(2, 200)]);

    let once = request("GET").extension(RetryOverride::no_retry()).body(()).unwrap();
    assert_eq!(client.clone().oneshot(once).await.unwrap().status(), 503);
    let next = client.clone().oneshot(get()).await.unwrap();
    assert_eq!(next.extensions().get(), Some(&AttemptCount(2)));
    let first_time = client.oneshot(get()).await.unwrap();
    assert_eq!(first_time.extensions().get::<AttemptCount>(), None);
}

#[tokio::test(start_paused = true)]
async fn a_request_may_bring_its_own_attempts_and_deadline() {
    let down = || reply(503, &[]);
    let with = |own| request("GET").extension(own);
    let five = RetryOverride::new().attempts(5);
    assert_eq!(attempts_at(outbound().attempts(2), with(five), down).await.len(), 5);
    let longer = with(five.deadline(ms(701)));
    assert_eq!(attempts_at(outbound().deadline(ms(1)), longer, down).await, [0, 100, 300, 700]);
    let endless = with(five.deadline(std::time::Duration::MAX));
    assert_eq!(attempts_at(outbound(), endless, down).await.len(), 5);
}

#[tokio::test(start_paused = true)]
async fn only_statuses_that_may_pass_are_retried() {
    let mut retried = Vec::new();
    for status in 100..600 {
        if attempts_at(outbound(), request("GET"), move || reply(status, &[])).await.len() > 1 {
            retried.push(status);
        }
    }
    assert_eq!(retried, [408, 425, 429, 500, 502, 503, 504, 520, 521, 522, 523, 524, 529]);
}

#[tokio::test(start_paused = true)]
async fn what_the_server_may_have_processed_is_repeated_only_if_idempotent() {
    let reset = || io_error(io::ErrorKind::ConnectionReset);
    for method in ["GET", "HEAD", "OPTIONS", "TRACE", "PUT", "DELETE"] {
        assert_eq!(attempts_at(outbound(), request(method), reset()).await.len(), 3, "{method}");
    }
    for method in ["POST", "PATCH", "PURGE"] {
        let heard = Log::new();
        let builder = outbound().listener(heard.clone());
        assert_eq!(attempts_at(builder, request(method), reset()).await, [0]);
        assert_eq!(heard.take(), [Heard::GaveUp(1, GiveUp::NotIdempotent)]);
        for status in [408, 429, 500, 503] {
            let answer = move || reply(status, &[("retry-after", "1")]);
            assert_eq!(attempts_at(outbound(), request(method), answer).await, [0]);
        }
    }
    let blank = request("POST").header("idempotency-key", "");
    assert_eq!(attempts_at(outbound(), blank, reset()).await, [0]);
    let refused = io_error(io::ErrorKind::ConnectionRefused);
    assert_eq!(attempts_at(outbound(), request("POST"), refused).await.len(), 3);
}

#[tokio::test(start_paused = true)]
async fn a_post_can_opt_in() {
    let own = request("POST").extension(RetryOverride::new().idempotent());
    assert_eq!(attempts_at(outbound(), own, || reply(503, &[])).await.len(), 3);
    for (repeat, status, attempts) in
        [(Repeat::AlsoRefused, 429, 3), (Repeat::AlsoRefused, 503, 1), (Repeat::Everything, 503, 3)]
    {
        let seen =
            attempts_at(outbound().repeat(repeat), request("POST"), move || reply(status, &[]));
        assert_eq!(seen.await.len(), attempts, "{repeat:?} after {status}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_post_with_a_key_keeps_it_and_waits_out_its_own_conflict() {
    let keyed = || request("POST").header("idempotency-key", "\"k1\"");
    let (server, seen) = upstream(|nth| reply([504, 409, 201][nth - 1], &[]));
    let client = outbound().build().unwrap().layer(server);
    assert_eq!(client.oneshot(keyed().body(()).unwrap()).await.unwrap().status(), 201);
    let keys = seen.take().into_iter().map(|(_, sent)| sent.headers()["idempotency-key"].clone());
    assert_eq!(Vec::from_iter(keys), ["\"k1\""; 3]);
    assert_eq!(attempts_at(outbound(), keyed(), || reply(409, &[])).await, [0]);
}

#[tokio::test(start_paused = true)]
async fn stated_waits_are_obeyed_within_a_bound_and_junk_is_ignored() {
    const DATE: (&str, &str) = ("date", "Tue, 03 Mar 2026 09:05:00 GMT");
    type Case = (u16, &'static [(&'static str, &'static str)], &'static [u128]);
    let cases: [Case; 12] = [
        (503, &[("retry-after", "3")], &[0, 3_000]),
        (429, &[DATE, ("retry-after", "Tue, 03 Mar 2026 09:05:03 GMT")], &[0, 3_000]),
        (429, &[("retry-after-ms", "1500")], &[0, 1_500]),
        (403, &[("x-ratelimit-remaining", "0"), ("x-ratelimit-reset", "7")], &[0, 7_000]),
        (429, &[("retry-after", "60")], &[0, 60_000]),
        (429, &[("retry-after", "0")], &[0, 100]),
        (429, &[("retry-after", "soon")], &[0, 100]),
        (429, &[DATE, ("retry-after", "Tue, 03 Mar 2026 09:00:00 GMT")], &[0, 100]),
        (429, &[("retry-after", "61")], &[0]),
        (429, &[("retry-after", "9999999999")], &[0]),
        (503, &[("stripe-should-retry", "false")], &[0]),
        (400, &[("stripe-should-retry", "true")], &[0, 100]),
    ];
    for (status, headers, expected) in cases {
        let (builder, start) = (outbound().attempts(2).backoff(ms(100), ms(100)), Instant::now());
        let seen = attempts_at(builder, request("GET"), move || reply(status, headers)).await;
        assert_eq!(seen, expected, "{headers:?}");
        assert_eq!(Some(&start.elapsed().as_millis()), expected.last());
    }
    let patient = outbound().attempts(2).max_retry_after(secs(90));
    let slow = || reply(429, &[("retry-after", "90")]);
    assert_eq!(attempts_at(patient, request("GET"), slow).await, [0, 90_000]);
}

#[tokio::test(start_paused = true)]
async fn callers_who_are_told_the_same_wait_come_back_after_it_and_apart() {
    let mut returns = Vec::new();
    for seed in 0..50 {
        let builder = outbound().attempts(2).jitter(Jitter::Full).seed(seed);
        let answer = || reply(429, &[("retry-after", "3")]);
        returns.push(attempts_at(builder, request("GET"), answer).await[1]);
    }
    returns.sort();
    assert!((3_000..3_020).contains(&returns[0]) && (3_080..=3_100).contains(&returns[49]));
}

#[tokio::test(start_paused = true)]
async fn the_last_response_is_returned_and_earlier_ones_are_dropped_before_the_sleep() {
    let connection = Arc::new(());
    let held = Arc::downgrade(&connection);
    let server = service_fn(move |_: Request<()>| {
        std::future::ready(Response::builder().status(503).body(held.upgrade()))
    });
    let start = Instant::now();
    let call = tokio::spawn(outbound().build().unwrap().layer(server).oneshot(get()));
    sleep(ms(1)).await;
    assert_eq!(Arc::strong_count(&connection), 1);
    let response = call.await.unwrap().unwrap();
    assert_eq!((Arc::strong_count(&connection), start.elapsed()), (2, ms(300)));
    assert_eq!(response.extensions().get(), Some(&AttemptCount(3)));
}

#[tokio::test(start_paused = true)]
async fn a_breaker_that_opens_after_a_discarded_response_reports_its_status() {
    let refusals: [fn() -> Reply; 2] =
        [|| Err(BoxError::from(circuit_open())), || Ok(refusal_response(circuit_open()))];
    for refuse in refusals {
        let (server, seen) = upstream(move |nth| if nth < 3 { reply(502, &[]) } else { refuse() });
        let client = outbound().attempts(5).build().unwrap().layer(server);
        let error = client.oneshot(get()).await.unwrap_err();
        let rejection = error.rejection().unwrap();
        assert_eq!((rejection.reason(), rejection.last_status()), (Reason::CircuitOpen, Some(502)));
        assert_eq!(times(&seen).len(), 3);
        assert_eq!(attempts_at(outbound(), request("GET"), refuse).await, [0]);
    }
}

#[tokio::test(start_paused = true)]
async fn the_429_of_a_server_in_the_same_process_is_obeyed_like_any_other() {
    let over = Rejection::new(LayerKind::RateLimit, Reason::OverLimit, Some(secs(2)));
    let answer = move || Ok(refusal_response(over.clone()));
    assert_eq!(attempts_at(outbound(), request("GET"), answer).await, [0, 2_000, 4_000]);
}

#[tokio::test(start_paused = true)]
async fn a_predicate_picks_what_is_worth_repeating_but_cannot_make_it_safe() {
    let builder = || outbound().retry_if(|attempt| !attempt.transient && attempt.number < 2);
    assert_eq!(attempts_at(builder(), request("GET"), || reply(202, &[])).await.len(), 2);
    assert_eq!(attempts_at(builder(), request("GET"), || reply(503, &[])).await.len(), 1);
    assert_eq!(attempts_at(builder(), request("POST"), || reply(202, &[])).await.len(), 1);
}

#[tokio::test(start_paused = true)]
async fn each_host_or_key_has_a_budget_of_its_own() {
    let tenant =
        RetryConfig { key: Some(KeyConfig::Header("tenant".into())), ..Default::default() };
    let cases = [
        (outbound(), [2, 1, 2, 2]),
        (outbound().config(tenant), [2, 2, 1, 1]),
        (outbound().key(Key::global()), [2, 1, 1, 1]),
    ];
    for (builder, expected) in cases {
        let (server, seen) = upstream(|_| reply(503, &[]));
        let client = builder.budget(0.0, Rate::per_hour(1)).build().unwrap().layer(server);
        let mut attempts = Vec::new();
        for (uri, tenant) in [
            ("http://a.test", 1),
            ("http://a.test", 2),
            ("http://a.test:81", 1),
            ("http://b.test", 1),
        ] {
            let request = Request::get(uri).header("tenant", tenant).body(()).unwrap();
            client.clone().oneshot(request).await.unwrap();
            attempts.push(times(&seen).len());
        }
        assert_eq!(attempts, expected);
    }
}

#[tokio::test(start_paused = true)]
async fn budgets_are_bounded_however_many_hosts_fail() {
    let layer = outbound().max_keys(50).build().unwrap();
    let client = layer.layer(upstream(|_| reply(503, &[])).0);
    let calls = (0..500).map(|host| Request::get(format!("http://{host}.test")).body(()).unwrap());
    futures_util::future::join_all(calls.map(|call| client.clone().oneshot(call))).await;
    let budgets = layer.handle().snapshot().budgets;
    // A full table has 16 more seats for newcomers.
    assert!((2..=50 + 16).contains(&budgets.len()), "{}", budgets.len());
    assert_eq!(budgets[0].host.as_deref(), Some("0.test"));
}

#[tokio::test(start_paused = true)]
async fn events_name_the_host_where_there_is_one() {
    let hosts = Log::new();
    let heard = hosts.clone();
    let note_host = move |event: &Event<'_>| _ = heard.push(event.host.map(str::to_owned));
    let client = outbound().attempts(2).on_event(note_host.clone()).build().unwrap();
    client.layer(upstream(|_| reply(503, &[])).0).oneshot(get()).await.unwrap();
    assert_eq!(hosts.take(), vec![Some("a.test".to_owned()); 2]);

    let plain = steady().attempts(2).on_event(note_host).build().unwrap();
    plain.layer(failing().0).oneshot(()).await.unwrap_err();
    assert_eq!(hosts.take(), [None, None]);
}
