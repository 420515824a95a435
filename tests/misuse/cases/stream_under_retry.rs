//~ a second time
//~ JitterRetryLayer::outbound().replay(cap)

use http::{Request, Response};
use tower::{Layer, Service, service_fn};
use tower_weir::{BoxError, JitterRetryLayer};

pub struct Stream;

pub fn uploader() -> impl Service<Request<Stream>> {
    let client = service_fn(async |_: Request<Stream>| Ok::<_, BoxError>(Response::new(())));
    JitterRetryLayer::outbound().build().unwrap().layer(client)
}
