//~ Streams need `.replay(cap)`

use http::{Request, Response};
use tower::{ServiceExt, service_fn};
use tower_weir::{BoxError, OutboundLayer};

pub struct Stream;

pub fn upload() {
    let client = service_fn(async |_: Request<Stream>| Ok::<_, BoxError>(Response::new(())));
    OutboundLayer::builder().build().unwrap().layer(client).oneshot(Request::new(Stream));
}
