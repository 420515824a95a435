use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering::SeqCst};
use std::time::Duration;

use tokio::time::{Instant, sleep};
use tower::util::BoxCloneService;
use tower_weir_concurrency_limit::{BoxError, Error, Priority, Reason};

pub(crate) const fn ms(millis: u64) -> Duration {
    Duration::from_millis(millis)
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct Job {
    pub(crate) key: u32,
    pub(crate) millis: u64,
    pub(crate) priority: Priority,
}

pub(crate) fn job(key: u32, millis: u64) -> Job {
    Job { key, millis, priority: Priority::Normal }
}

/// Sleeps for each job's time, and answers with the millisecond at which the job began.
pub(crate) fn backend() -> BoxCloneService<Job, u128, BoxError> {
    let start = Instant::now();
    BoxCloneService::new(tower::service_fn(move |job: Job| async move {
        let began = start.elapsed().as_millis();
        sleep(ms(job.millis)).await;
        Ok(began)
    }))
}

pub(crate) fn reason<T: std::fmt::Debug>(result: Result<T, Error>) -> Reason {
    result.unwrap_err().rejection().expect("it is a rejection").reason()
}

/// Counts things that overlap.
#[derive(Clone, Default)]
pub(crate) struct Overlap(Arc<[AtomicU32; 2]>);

pub(crate) struct Entered(Overlap);

impl Overlap {
    pub(crate) fn enter(&self) -> Entered {
        self.0[1].fetch_max(self.0[0].fetch_add(1, SeqCst) + 1, SeqCst);
        Entered(self.clone())
    }

    pub(crate) fn most(&self) -> u32 {
        self.0[1].load(SeqCst)
    }
}

impl Drop for Entered {
    fn drop(&mut self) {
        self.0.0[0].fetch_sub(1, SeqCst);
    }
}
