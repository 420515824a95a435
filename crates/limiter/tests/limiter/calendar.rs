//! Quotas that start afresh each day or month.

use std::time::{Duration, SystemTime};

use tokio::time::sleep;
use tower::{Layer, service_fn};
use tower_weir_limiter::{Calendar, LimitConfig, LimiterConfig, Rate};

use crate::memory_store::MemoryStore;
use crate::support::*;

const HOUR: u64 = 3_600;
const DAY: u64 = 24 * HOUR;

fn at(time: &str) -> SystemTime {
    humantime::parse_rfc3339(time).unwrap()
}

/// The lengths of the first periods from `start` on, as a client that spends each one is told them.
async fn periods<const N: usize>(rate: Rate, calendar: Calendar, start: &str) -> [u64; N] {
    let builder = RateLimitLayer::inbound(rate).per_ip().calendar(calendar).wall_clock(at(start));
    let server = builder.build().unwrap().layer(service_fn(handler));
    let mut lengths = [0; N];
    for length in &mut lengths {
        assert_eq!(server.admits(9, || from(1)).await, 3);
        *length = retry_after(&server.send(from(1)).await).unwrap();
        sleep(secs(*length) - ms(1)).await;
        assert_eq!(server.admits(1, || from(1)).await, 0);
        sleep(ms(1)).await;
    }
    lengths
}

#[tokio::test(start_paused = true)]
async fn a_month_ends_when_the_calendar_says_and_retry_after_points_there() {
    let (monthly, utc) = (Rate::per_month(3), Calendar::utc);
    let ends = periods(monthly, utc(), "2027-12-31T23:59:00Z").await;
    assert_eq!(ends, [60, 31 * DAY, 29 * DAY, 31 * DAY, 30 * DAY]);
    assert_eq!(
        periods(monthly, utc().billing_day(15), "2027-02-14T00:00:00Z").await,
        [DAY, 28 * DAY]
    );
    // 31 January, 28 February, 31 March, 30 April.
    let ends = periods(monthly, utc().billing_day(31), "2027-01-31T00:00:00Z").await;
    assert_eq!(ends, [28 * DAY, 31 * DAY, 30 * DAY]);
}

#[tokio::test(start_paused = true)]
async fn a_day_follows_its_zone_through_changes_of_the_clocks() {
    let days = async |zone, start| periods(Rate::per_day(3), Calendar::in_zone(zone), start).await;
    assert_eq!(days("Europe/Berlin", "2027-03-27T22:00:00Z").await, [HOUR, 23 * HOUR, DAY]);
    assert_eq!(days("Europe/Berlin", "2027-10-30T21:00:00Z").await, [HOUR, 25 * HOUR, DAY]);
    // On 7 November 2010 the clocks there went from 00:01 back to 23:01.
    assert_eq!(days("America/St_Johns", "2010-11-07T02:45:00Z").await, [DAY, 45 * 60, DAY]);
    // On 4 November 2018 there was no midnight there.
    assert_eq!(days("America/Sao_Paulo", "2018-11-04T02:00:00Z").await, [HOUR, 23 * HOUR, DAY]);
}

#[tokio::test(start_paused = true)]
async fn a_monthly_rate_from_a_file_is_a_calendar_quota_even_beside_a_bucket() {
    let mut config = LimiterConfig::new(Rate::per_second(100), Some(100));
    config.and.insert("plan".into(), LimitConfig::new("4/month".parse().unwrap(), None));
    let builder = BurstBucketLayer::inbound_from(config.clone()).per_ip();
    let layer = builder.wall_clock(at("2027-06-30T00:00:00Z")).build().unwrap();
    let server = layer.layer(service_fn(handler));
    assert_eq!(server.admits(9, || from(1)).await, 4);
    assert_eq!(quota_headers(&server.send(from(1)).await), ["4", "0", "86400"]);

    config.and.get_mut("plan").unwrap().rate = Rate::per_month(6);
    layer.handle().apply(&config).unwrap();
    assert_eq!(server.admits(9, || from(1)).await, 2);
}

#[tokio::test(start_paused = true)]
async fn a_customers_own_quota_follows_the_limits_calendar() {
    let builder =
        RateLimitLayer::inbound(Rate::per_month(1)).calendar(Calendar::utc().billing_day(10));
    let builder = builder.per_ip().wall_clock(at("2027-06-09T00:00:00Z"));
    let layer =
        builder.rate_by(|request| request.extensions.get::<Rate>().copied()).build().unwrap();
    let server = layer.layer(service_fn(handler));
    assert_eq!(server.admits(9, || from(1).extension(Rate::per_month(3))).await, 3);
    assert_eq!(server.admits(9, || from(1).extension(Rate::per_month(5))).await, 2);
    assert_eq!(retry_after(&server.send(from(1)).await), Some(DAY));
}

#[tokio::test(start_paused = true)]
async fn a_refund_that_comes_after_the_reset_takes_nothing_from_the_new_month() {
    let builder = RateLimitLayer::inbound(Rate::per_month(2)).count_only(|status| status == 200);
    let layer = builder.wall_clock(at("2027-06-30T23:59:59Z")).build().unwrap();
    let server = layer.layer(service_fn(handler));
    assert_eq!(server.admits(5, || from(1).header("want", 500)).await, 5);
    let in_july = async {
        sleep(secs(2)).await;
        server.admits(5, || from(1)).await
    };
    let (_, admitted) =
        tokio::join!(server.send(from(1).header("want", 500).header("slow", 5_000)), in_july);
    assert_eq!((admitted, server.admits(1, || from(1)).await), (2, 0));
}

#[tokio::test(start_paused = true)]
async fn a_calendar_that_cannot_work_is_an_error() {
    let on = |rate, calendar| RateLimitLayer::inbound(rate).calendar(calendar);
    let (daily, utc) = (Rate::per_day(1), Calendar::utc);
    let far = SystemTime::UNIX_EPOCH + Duration::from_secs(1 << 38);
    let sliding = RateLimitLayer::inbound(daily).build().unwrap().handle();
    for (error, cause) in [
        (on(daily, Calendar::in_zone("Mars/Olympus")).build().err(), "`calendar.zone`"),
        (on(daily, utc().billing_day(32)).build().err(), "`calendar.billing_day` is 32"),
        (on(Rate::per_hour(1), utc()).build().err(), "per day or per month"),
        (on(daily, utc()).wall_clock(far).build().err(), "`wall_clock`"),
        (on(daily, utc()).shared(MemoryStore::new(), "api").build().err(), "beside `shared`"),
        (BurstBucketLayer::inbound(daily, 5).calendar(utc()).build().err(), "`burst` is 5"),
        (sliding.set_rate(Rate::per_month(1)).err(), "built with a `calendar`"),
    ] {
        assert!(error.as_ref().unwrap().to_string().contains(cause), "{error:?}");
    }
}
