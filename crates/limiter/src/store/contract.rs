//! What limiters rely on a store to do, as a test that any store can run.

use std::time::Duration;

use tower_weir_core::{KeyId, Rate};

use super::{Action, Charge, Reading, Reply, Request, Rule, Shape, Store};

const TAKE: Action = Action::Take { queued: false };
const HOUR: Duration = Duration::from_secs(3_600);

/// Runs a store through every [`Action`], and panics where it breaks the contract.
///
/// It needs a tokio runtime with a timer. It writes entries under limiter names that begin with
/// `name`, which must be unused. Its rates are hourly, so it leaves the passing of time untested.
pub async fn check_contract(store: &impl Store, name: &str) {
    let subject = Subject { store, name };
    for shape in [Shape::Bucket, Shape::Window] {
        let charge =
            |key: &str, cost| Charge::new(KeyId::of(&(key, shape)), hourly(shape, 5), cost);
        subject.admits_its_capacity(charge("capacity", 1)).await;
        subject.amends(charge("amends", 2)).await;
        subject.keeps_usage_under_new_settings(charge("settings", 4)).await;
        subject.keeps_entries_apart(charge("apart", 5)).await;
        subject.refunds_an_unseen_take(charge("unseen", 5)).await;
        for (key, other) in [("one key", "one key"), ("two keys", "the other")] {
            let tight = Charge { limit: "tight", ..charge(other, 3) };
            subject.charges_all_or_nothing(charge(key, 1), tight).await;
        }
    }
    let beat = |key| Charge::new(KeyId::of(key), hourly(Shape::Metronome, 2), 1);
    subject.spaces_calls(beat("spacing")).await;
    subject.pauses(beat("pause")).await;
}

fn hourly(shape: Shape, count: u32) -> Rule {
    Rule { shape, rate: Rate::per_hour(count), capacity: count }
}

struct Subject<'a, S> {
    store: &'a S,
    name: &'a str,
}

impl<S: Store> Subject<'_, S> {
    async fn run(&self, request: Request<'_>) -> Reply {
        self.store.run(request).await.unwrap_or_else(|error| panic!("{request:?}: {error}"))
    }

    async fn one(&self, action: Action, charge: Charge<'_>) -> Reading {
        let reply = self.run(Request::new(self.name, action, &[charge])).await;
        assert_eq!(reply.readings.len(), 1, "there is one reading for each charge");
        reply.readings[0]
    }

    /// Waits a little for `expected`, since refunds and forced charges are not awaited.
    async fn expect_remaining(&self, charge: Charge<'_>, expected: u32, rule: &str) {
        let remaining = async || self.one(Action::Peek, charge).await.quota.remaining;
        for _ in 0..200 {
            if remaining().await == expected {
                return;
            }
            tokio::time::sleep(Duration::from_millis(10)).await;
        }
        assert_eq!(remaining().await, expected, "{rule}");
    }

    fn start(&self, action: Action, charge: Charge<'_>) -> super::Pending {
        self.store.run(Request::new(self.name, action, &[charge]))
    }

    async fn admits_its_capacity(&self, charge: Charge<'_>) {
        let mut left = Vec::new();
        for take in [(); 20].map(|()| self.start(TAKE, charge)) {
            let reading = take.await.expect("the store decides").readings[0];
            assert!(reading.wait <= HOUR + Duration::from_secs(60), "a wait is at most the period");
            left.extend(reading.wait.is_zero().then_some(reading.quota.remaining));
        }
        left.sort_unstable();
        assert_eq!(left, [0, 1, 2, 3, 4], "concurrent takes are decided one after another");
    }

    async fn amends(&self, charge: Charge<'_>) {
        self.expect_remaining(charge, 5, "an entry starts unused, and a peek is free").await;
        let stamp = self.one(TAKE, charge).await.stamp;
        drop(self.start(Action::Refund, Charge { cost: 1, stamp, ..charge }));
        self.expect_remaining(charge, 4, "a refund takes effect unpolled").await;
        let behind = self.one(Action::Peek, Charge { ahead: 3, ..charge }).await;
        assert!(!behind.wait.is_zero(), "a peek counts the units ahead");
        drop(self.start(Action::Force, Charge { cost: 9, ..charge }));
        self.expect_remaining(charge, 0, "a forced charge need not fit").await;
        assert!(!self.one(TAKE, charge).await.wait.is_zero(), "a spent entry refuses");
        self.run(Request::new(self.name, Action::Reset, &[charge])).await;
        assert_eq!(self.one(TAKE, charge).await.quota.remaining, 3, "a reset forgets usage");
    }

    async fn keeps_usage_under_new_settings(&self, charge: Charge<'_>) {
        self.one(TAKE, charge).await;
        let raised = Charge { rule: hourly(charge.rule.shape, 10), ..charge };
        self.expect_remaining(raised, 6, "usage outlives the settings").await;
    }

    async fn keeps_entries_apart(&self, charge: Charge<'_>) {
        let names = [("", "", ""), (":a", "b", ""), ("", "a:b", ""), ("", "a", "b"), ("", "", "a")];
        for (suffix, limit, tier) in names {
            let (name, charges) =
                ([self.name, suffix].concat(), [Charge { limit, tier, ..charge }]);
            let reply = self.run(Request::new(&name, TAKE, &charges)).await;
            assert!(reply.readings[0].wait.is_zero(), "name, limit and tier keep entries apart");
        }
    }

    async fn refunds_an_unseen_take(&self, charge: Charge<'_>) {
        let unseen = self.start(TAKE, charge);
        self.expect_remaining(charge, 0, "a take starts unpolled").await;
        drop(unseen);
        self.expect_remaining(charge, 5, "a take whose outcome nobody saw is refunded").await;
    }

    async fn charges_all_or_nothing(&self, loose: Charge<'_>, tight: Charge<'_>) {
        let take = async || {
            let reply = self.run(Request::new(self.name, TAKE, &[loose, tight])).await;
            let summary = |reading: &Reading| (reading.wait.is_zero(), reading.quota.remaining);
            reply.readings.iter().map(summary).collect::<Vec<_>>()
        };
        assert_eq!(take().await, [(true, 4), (true, 2)], "a take charges every limit");
        assert_eq!(take().await, [(true, 4), (false, 2)], "a refusal charges no limit");
        self.expect_remaining(loose, 4, "a refusal charges no limit").await;
    }

    async fn spaces_calls(&self, charge: Charge<'_>) {
        assert!(self.one(TAKE, charge).await.wait.is_zero(), "a metronome's first call passes");
        let minutes = self.one(TAKE, charge).await.wait.as_secs_f64() / 60.0;
        assert_eq!(minutes.round(), 30.0, "a metronome's second call waits for its gap");
    }

    async fn pauses(&self, charge: Charge<'_>) {
        let charges = [charge];
        let request = |action| Request {
            pause_key: Some(charge.key),
            ..Request::new(self.name, action, &charges)
        };
        self.run(request(Action::Pause(HOUR))).await;
        self.run(request(Action::Pause(HOUR / 60))).await;
        let minutes = self.run(request(TAKE)).await.paused.as_secs_f64() / 60.0;
        assert_eq!(minutes.round(), 60.0, "the longer pause holds");
        self.expect_remaining(charge, 2, "a paused take charges nothing").await;
        self.run(request(Action::Reset)).await;
        assert!(self.run(request(TAKE)).await.paused.is_zero(), "a reset ends the pause");
    }
}
