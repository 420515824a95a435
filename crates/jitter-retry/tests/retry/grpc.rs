use std::time::Duration;

use http::Request;
use tower::{Layer, ServiceExt};
use tower_weir_jitter_retry::{Jitter, Outbound, Repeat, RetryBuilder};

use crate::support::{Heard, Log, ms, secs};
use crate::upstream::{Reply, outbound, reply, request, times, upstream};

fn call() -> http::request::Builder {
    request("POST").header("content-type", "application/grpc")
}

fn status(code: &str, pushback: Option<&str>) -> Reply {
    let pushback = pushback.map(|millis| ("grpc-retry-pushback-ms", millis));
    reply(200, &Vec::from_iter([("grpc-status", code)].into_iter().chain(pushback)))
}

fn opted_in() -> RetryBuilder<Outbound> {
    outbound().repeat(Repeat::Everything)
}

async fn sent(
    builder: RetryBuilder<Outbound>,
    answer: impl Fn(usize) -> Reply + Clone + Send + 'static,
) -> Log<(u128, Request<()>)> {
    let (server, seen) = upstream(answer);
    builder.build().unwrap().layer(server).oneshot(call().body(()).unwrap()).await.unwrap();
    seen
}

#[tokio::test(start_paused = true)]
async fn only_unavailable_and_a_spent_quota_are_retried_and_only_after_opting_in() {
    let mut retried = Vec::new();
    for code in 0..=16 {
        let answer = move |_| status(&code.to_string(), None);
        assert_eq!(times(&sent(outbound(), answer).await), [0]);
        retried.extend((sent(opted_in(), answer).await.take().len() > 1).then_some(code));
    }
    assert_eq!(retried, [8, 14]);
}

#[tokio::test(start_paused = true)]
async fn response_headers_commit_the_call_whatever_the_predicate_says() {
    let begun = |_| reply(200, &[("content-type", "application/grpc")]);
    assert_eq!(times(&sent(opted_in().retry_if(|_| true), begun).await), [0]);
    assert_eq!(times(&sent(opted_in(), |_| reply(503, &[])).await).len(), 3);
}

#[tokio::test(start_paused = true)]
async fn pushback_is_exact_restarts_the_backoff_and_can_forbid_a_retry() {
    let third_pushes_back = |nth| status("14", (nth == 3).then_some("30"));
    let seen = sent(opted_in().attempts(5), third_pushes_back).await;
    assert_eq!(times(&seen), [0, 100, 300, 330, 430]);

    let heard = Log::new();
    let jittered = opted_in().attempts(2).jitter(Jitter::Full).listener(heard.clone());
    sent(jittered, |_| status("8", Some("250"))).await;
    assert_eq!(heard.take()[0], Heard::Retried(1, "gRPC status 8".into(), ms(250)));

    for no in ["-1", "never"] {
        assert_eq!(times(&sent(opted_in(), move |_| status("14", Some(no))).await), [0]);
    }
}

#[tokio::test(start_paused = true)]
async fn each_attempt_advertises_the_time_that_is_left_and_the_attempts_before_it() {
    let cases: [(Option<Duration>, Option<&str>); 4] = [
        (Some(secs(1)), None),
        (None, Some("1S")),
        (Some(secs(1)), Some("1M")),
        (Some(secs(9)), Some("1000m")),
    ];
    for (deadline, timeout) in cases {
        let (server, seen) = upstream(|_| status("14", None));
        let slow = server.and_then(async |response| {
            tokio::time::sleep(ms(400)).await;
            Ok::<_, tower::BoxError>(response)
        });
        let builder = deadline.into_iter().fold(opted_in(), RetryBuilder::deadline);
        let request = timeout.into_iter().fold(call(), |call, it| call.header("grpc-timeout", it));
        builder.build().unwrap().layer(slow).oneshot(request.body(()).unwrap()).await.unwrap();

        let [(_, first), (_, second)] = &seen.take()[..] else { panic!("not two attempts") };
        assert_eq!(first.headers()["grpc-timeout"], "1000000u");
        assert_eq!(second.headers()["grpc-timeout"], "500000u");
        assert_eq!(first.headers().get("grpc-previous-rpc-attempts"), None);
        assert_eq!(second.headers()["grpc-previous-rpc-attempts"], "1");
    }
}

#[tokio::test(start_paused = true)]
async fn plain_requests_get_no_grpc_headers() {
    let (server, seen) = upstream(|_| reply(503, &[]));
    let client = outbound().deadline(secs(9)).build().unwrap().layer(server);
    client.oneshot(crate::upstream::get()).await.unwrap();
    let fields = seen.take().into_iter().map(|(_, sent)| sent.headers().len());
    assert_eq!(Vec::from_iter(fields), [0, 0, 0]);
}

#[tokio::test(start_paused = true)]
async fn a_retry_counts_the_attempts_before_it_without_a_deadline_too() {
    let (server, seen) = upstream(|_| status("14", None));
    opted_in().build().unwrap().layer(server).oneshot(call().body(()).unwrap()).await.unwrap();
    assert_eq!(seen.take()[2].1.headers()["grpc-previous-rpc-attempts"], "2");
}
