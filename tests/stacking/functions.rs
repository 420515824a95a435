//! The policies around plain async functions.

use futures_util::FutureExt;
use futures_util::future::join_all;
use tokio::time::{Instant, sleep};
use tower_weir::*;

use crate::stack::{ms, secs};

#[derive(Debug, PartialEq)]
enum DbError {
    Deadlock,
    NotFound,
    Throttled,
}

/// A connection that takes one query at a time, and fails with each of `errors` in turn.
#[derive(Default)]
struct Connection {
    errors: Vec<DbError>,
    queries: usize,
}

impl Connection {
    fn failing<const N: usize>(errors: [DbError; N]) -> Self {
        Self { errors: errors.into_iter().rev().collect(), queries: 0 }
    }

    async fn query(&mut self, text: &str) -> Result<usize, DbError> {
        self.queries += 1;
        sleep(ms(10)).await;
        self.errors.pop().map_or(Ok(text.len()), Err)
    }

    async fn name(&self) -> Result<String, DbError> {
        Ok("primary".to_owned())
    }
}

fn steady() -> RetryBuilder {
    JitterRetryLayer::builder().jitter(Jitter::None)
}

fn policies() -> PoliciesBuilder<DbError> {
    Policies::builder().retry(steady()).retry_if(|error| *error == DbError::Deadlock)
}

fn reason<T: std::fmt::Debug>(result: Result<T, RunError<DbError>>) -> Reason {
    let Err(RunError::Rejected(rejection)) = result else { panic!("{result:?}") };
    rejection.reason()
}

#[tokio::test(start_paused = true)]
async fn each_policy_alone_runs_a_closure_that_borrows_mutably() {
    let mut connection =
        Connection::failing([DbError::Deadlock, DbError::NotFound, DbError::Deadlock]);
    let (text, start) = ("select".to_owned(), Instant::now());
    let retry = steady().retry_if(|result: &Result<usize, _>| *result == Err(DbError::Deadlock));
    let result = retry.build().unwrap().run(async || connection.query(&text).await).await;
    assert_eq!((result, start.elapsed()), (Err(RunError::Failed(DbError::NotFound)), ms(120)));

    let breaker = CircuitBreakerLayer::builder().consecutive_failures(1).build().unwrap();
    let result = breaker.run(async || connection.query(&text).await).await;
    assert_eq!(result, Err(RunError::Failed(DbError::Deadlock)));
    assert_eq!(reason(breaker.run(async || connection.name().await).await), Reason::CircuitOpen);

    let (limit, start) =
        (RateLimitLayer::builder(Rate::per_second(1)).build().unwrap(), Instant::now());
    for _ in 0..3 {
        assert_eq!(limit.run(async || connection.query(&text).await).await, Ok(6));
    }
    assert_eq!((start.elapsed(), connection.queries), (ms(2_010), 6));
}

#[tokio::test(start_paused = true)]
async fn every_way_can_be_spawned() {
    let (all, retry) = (policies().build().unwrap(), steady().build().unwrap());
    let breaker = CircuitBreakerLayer::builder().build().unwrap();
    let limit = BurstBucketLayer::builder(Rate::per_second(1), 1).build().unwrap();
    let owning = || {
        let mut connection = Connection::failing([DbError::Deadlock]);
        async move || connection.query("select").await
    };
    assert_eq!(tokio::spawn(all.run(owning())).await.unwrap(), Ok(6));
    assert_eq!(tokio::spawn(retry.run(owning())).await.unwrap(), Ok(6));

    let borrowing = async move {
        let mut connection = Connection::default();
        all.run_send(|| connection.name()).await?;
        retry.run_send(async || connection.name().await).await?;
        breaker.run(async || connection.query("select").await).await?;
        limit.run(async || connection.query("select").await).await
    };
    assert_eq!(tokio::spawn(borrowing).await.unwrap(), Ok(6));
}

#[tokio::test(start_paused = true)]
async fn one_breaker_serves_every_return_type_and_counts_only_the_backend_s_errors() {
    let breaker = CircuitBreakerLayer::builder().consecutive_failures(2);
    let all = policies().retry(steady().attempts(5)).breaker(breaker.clone()).build().unwrap();
    let mut connection = Connection::failing([
        DbError::NotFound,
        DbError::NotFound,
        DbError::Deadlock,
        DbError::Deadlock,
    ]);
    for error in [DbError::NotFound, DbError::NotFound, DbError::Deadlock] {
        assert_eq!(
            all.run(async || connection.query("").await).await,
            Err(RunError::Failed(error))
        );
    }
    assert_eq!(reason(all.run(async || connection.name().await).await), Reason::CircuitOpen);
    assert_eq!((connection.queries, all.retry().snapshot().gave_up), (4, 1));

    let alone = breaker.classify_error(|_: &DbError| Verdict::Ignore).build().unwrap();
    assert_eq!(alone.run(async || connection.query("a").await).await, Ok(1));
    assert_eq!(alone.run(async || connection.name().await).await.unwrap(), "primary");
}

#[tokio::test(start_paused = true)]
async fn attempts_are_paced_and_timed_from_when_they_leave() {
    let limit = RateLimitLayer::builder(Rate::per_second(1));
    let all = policies().limit(limit).attempt_timeout(ms(50)).build().unwrap();
    let (start, mut began) = (Instant::now(), Vec::new());
    let hang = async || (began.push(start.elapsed().as_millis()), sleep(secs(60)).map(Ok).await).1;
    assert_eq!(all.run(hang).await, Err(RunError::TimedOut));
    assert_eq!((began, all.breaker().snapshot().circuits[0].failures), (vec![0, 1_000, 2_000], 3));
}

#[tokio::test(start_paused = true)]
async fn a_deadline_ends_an_attempt_and_keeps_a_hopeless_call_out_of_the_queue() {
    let limit = RateLimitLayer::builder(Rate::per_minute(1));
    let all = policies().retry(steady().deadline(secs(1))).limit(limit).build().unwrap();
    let start = Instant::now();
    for _ in 0..2 {
        assert_eq!(
            reason(all.run(async || sleep(secs(9)).map(Ok).await).await),
            Reason::DeadlineExceeded
        );
        assert_eq!(start.elapsed(), secs(1));
    }
}

#[tokio::test(start_paused = true)]
async fn a_classifier_s_wait_is_obeyed() {
    let all = policies().classify(|_| Outcome::THROTTLED.with_wait(secs(7))).build().unwrap();
    let (mut connection, start) = (Connection::failing([DbError::Throttled]), Instant::now());
    all.run(async || connection.query("").await).await.unwrap();
    assert_eq!((start.elapsed(), all.breaker().snapshot().circuits[0].failures), (ms(7_020), 0));
}

#[tokio::test(start_paused = true)]
async fn calls_have_keys_costs_and_priorities() {
    let all = policies().limit(BurstBucketLayer::builder(Rate::per_second(1), 2)).build().unwrap();
    let (start, ann) = (Instant::now(), all.key("ann"));
    let calls = [ann.cost(2), ann.clone(), ann.priority(Priority::High), all.key("bob")];
    let left = join_all(calls.map(|call| call.run(async || Ok(start.elapsed().as_secs())))).await;
    assert_eq!(left, [Ok(0), Ok(2), Ok(1), Ok(0)]);
    assert_eq!(all.limit().unwrap().key("ann").quota().await.unwrap().remaining, 0);
}

#[tokio::test(start_paused = true)]
async fn a_queued_call_does_not_run_once_the_circuit_has_opened() {
    let all = policies().limit(RateLimitLayer::builder(Rate::per_second(1))).build().unwrap();
    let mut connection = Connection::default();
    all.run(async || connection.query("").await).await.unwrap();
    let open_soon = async { (sleep(ms(500)).await, all.breaker().force_open()) };
    let (result, _) = tokio::join!(all.run(async || connection.query("").await), open_soon);
    assert_eq!((reason(result), connection.queries), (Reason::CircuitOpen, 1));
}

#[test]
fn a_bad_setting_names_its_part() {
    let error = policies().retry(steady().attempts(0)).build().unwrap_err();
    assert!(error.to_string().starts_with("`retry.attempts` is 0"), "{error}");
    assert_eq!(policies().attempt_timeout(ms(0)).build().unwrap_err().setting(), "attempt_timeout");
}
