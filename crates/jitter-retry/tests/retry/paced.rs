//! Refusals that a limiter beneath has slowed down for.

use http::Request;
use tokio::time::sleep;
use tower::{Layer, ServiceExt};
use tower_weir_http::internal::Paced;
use tower_weir_jitter_retry::Rate;

use crate::support::{ms, secs};
use crate::upstream::{Reply, get, outbound, reply, times, upstream};

fn paced() -> Reply {
    let mut response = reply(429, &[])?;
    response.extensions_mut().insert(Paced);
    Ok(response)
}

#[tokio::test(start_paused = true)]
async fn they_cost_no_budget_and_by_default_sixteen_cost_no_attempt() {
    for (builder, attempts) in [(outbound(), 19), (outbound().attempts(3), 3)] {
        let (server, seen) = upstream(|_| paced());
        let layer = builder.backoff(ms(1), ms(1)).build().unwrap();
        assert_eq!(layer.layer(server).oneshot(get()).await.unwrap().status(), 429);
        assert_eq!(times(&seen).len(), attempts);
        assert_eq!(layer.handle().snapshot().budgets[0].available, 10);
    }
}

#[tokio::test(start_paused = true)]
async fn other_failures_between_them_still_count() {
    let (server, seen) = upstream(|nth| if nth % 2 == 1 { paced() } else { reply(503, &[]) });
    outbound().build().unwrap().layer(server).oneshot(get()).await.unwrap();
    assert_eq!(times(&seen).len(), 6);
}

#[tokio::test(start_paused = true)]
async fn after_two_minutes_of_nothing_else_they_count_until_the_host_answers_again() {
    let layer = outbound().backoff(ms(0), ms(0)).build().unwrap();
    let (server, seen) = upstream(|_| paced());
    let attempts = async || {
        layer.layer(server.clone()).oneshot(get()).await.unwrap();
        times(&seen).len()
    };
    assert_eq!(attempts().await, 19);
    sleep(secs(120)).await;
    assert_eq!(attempts().await, 19);
    sleep(ms(1)).await;
    assert_eq!(attempts().await, 3);
    assert_eq!(layer.handle().snapshot().budgets[0].available, 8);
    layer.layer(upstream(|_| reply(200, &[])).0).oneshot(get()).await.unwrap();
    assert_eq!(attempts().await, 19);
}

#[tokio::test(start_paused = true)]
async fn a_budget_is_forgotten_only_if_a_new_one_would_do_as_well() {
    let builder = outbound().attempts(2).budget(0.2, Rate::per_hour(1)).max_keys(100);
    let layer = builder.build().unwrap();
    let call = async |host: &str, answer: fn() -> Reply| {
        let request = Request::get(format!("http://{host}")).body(()).unwrap();
        layer.layer(upstream(move |_| answer()).0).oneshot(request).await.unwrap();
    };
    for host in ["first", "once", "saving", "saving"] {
        call(host, || reply(200, &[])).await;
    }
    call("refusing", paced).await;
    call("spent", || reply(503, &[])).await;

    sleep(secs(60)).await;
    call("new", || reply(200, &[])).await;
    let hosts = layer.handle().snapshot().budgets.into_iter().flat_map(|budget| budget.host);
    let hosts = Vec::from_iter(hosts.map(|host| host.to_string()));
    assert_eq!(hosts, ["first", "new", "refusing", "saving", "spent"]);
}
