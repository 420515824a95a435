//! Reading a response's body as part of the attempt.

use std::future::Pending;
use std::pin::Pin;
use std::task::{Context, Poll, ready};
use std::{fmt, mem};

use bytes::{Buf, BufMut, Bytes};
use http::header::CONTENT_TYPE;
use http::{HeaderMap, Response};
use http_body::{Body, Frame, SizeHint};
use tower_weir_core::{BoxError, Error};
use tower_weir_http::internal::classify::BrokenBody;

/// Responses are handed over as soon as their heads arrive, with the client's own body type.
#[derive(Clone, Copy, Debug)]
pub struct Streamed;

/// Responses are read up to a cap before they are handed over, in a [`BufferedBody`].
#[derive(Clone, Copy, Debug)]
pub struct Buffered;

/// A response, and its body if that was read whole.
pub(crate) type Read<B> = (Response<B>, Option<Bytes>);

/// How much of a body `B` an attempt reads.
pub trait ReadBody<B> {
    /// What the caller gets in its place.
    type Body;
    type Reading: Future<Output = Result<Read<Self::Body>, Error>>;

    /// The response, if nothing of it is to be read, or else the reading.
    fn read(response: Response<B>, cap: usize) -> Result<Response<Self::Body>, Self::Reading>;
}

impl<B> ReadBody<B> for Streamed {
    type Body = B;
    type Reading = Pending<Result<Read<B>, Error>>;

    #[inline]
    fn read(response: Response<B>, _: usize) -> Result<Response<B>, Self::Reading> {
        Ok(response)
    }
}

impl<B: Body<Error: Into<BoxError>>> ReadBody<B> for Buffered {
    type Body = BufferedBody<B>;
    type Reading = Reading<B>;

    fn read(response: Response<B>, cap: usize) -> Result<Response<Self::Body>, Reading<B>> {
        if is_worth_reading(&response, cap) {
            Err(Reading::new(response, cap))
        } else {
            Ok(response.map(BufferedBody::unread))
        }
    }
}

/// Not if it is known to be too long, or is a stream whose caller wants each message as it comes.
pub(crate) fn is_worth_reading<B: Body>(response: &Response<B>, cap: usize) -> bool {
    const STREAMS: [&[u8]; 3] =
        [b"text/event-stream", b"application/grpc", b"application/x-ndjson"];

    let kind = response.headers().get(CONTENT_TYPE).map_or(&[][..], |it| it.as_bytes());
    let is =
        |stream: &&[u8]| kind.get(..stream.len()).is_some_and(|it| it.eq_ignore_ascii_case(stream));
    cap > 0 && response.body().size_hint().lower() <= cap as u64 && !STREAMS.iter().any(is)
}

/// A response body of which the start, or all, has been read already. It yields the same bytes and
/// trailers as the client's own.
pub struct BufferedBody<B> {
    data: Bytes,
    trailers: Option<HeaderMap>,
    rest: Option<Pin<Box<B>>>,
}

impl<B> BufferedBody<B> {
    fn unread(body: B) -> Self {
        Self { data: Bytes::new(), trailers: None, rest: Some(Box::pin(body)) }
    }
}

impl<B: Body> Body for BufferedBody<B> {
    type Data = Bytes;
    type Error = B::Error;

    fn poll_frame(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Bytes>, B::Error>>> {
        if !self.data.is_empty() {
            return Poll::Ready(Some(Ok(Frame::data(mem::take(&mut self.data)))));
        }
        let into_bytes = |mut data: B::Data| data.copy_to_bytes(data.remaining());
        match &mut self.rest {
            Some(rest) => rest.as_mut().poll_frame(cx).map_ok(|frame| frame.map_data(into_bytes)),
            None => Poll::Ready(self.trailers.take().map(|trailers| Ok(Frame::trailers(trailers)))),
        }
    }

    fn is_end_stream(&self) -> bool {
        self.data.is_empty()
            && self.trailers.is_none()
            && self.rest.as_ref().is_none_or(|rest| rest.is_end_stream())
    }

    fn size_hint(&self) -> SizeHint {
        let rest = self.rest.as_ref().map_or(SizeHint::with_exact(0), |rest| rest.size_hint());
        let (mut hint, read) = (SizeHint::new(), self.data.len() as u64);
        hint.set_lower(rest.lower().saturating_add(read));
        rest.upper().into_iter().for_each(|upper| hint.set_upper(upper.saturating_add(read)));
        hint
    }
}

impl<B> fmt::Debug for BufferedBody<B> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("BufferedBody").field("buffered", &self.data.len()).finish_non_exhaustive()
    }
}

/// Reads a body to its end, or until it has passed the cap.
#[derive(Debug)]
pub struct Reading<B> {
    response: Option<Response<BufferedBody<B>>>,
    data: Vec<u8>,
    cap: usize,
}

impl<B> Reading<B> {
    pub(crate) fn new(response: Response<B>, cap: usize) -> Self {
        Self { response: Some(response.map(BufferedBody::unread)), data: Vec::new(), cap }
    }
}

impl<B: Body<Error: Into<BoxError>>> Future for Reading<B> {
    type Output = Result<Read<BufferedBody<B>>, Error>;

    fn poll(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Self::Output> {
        let Self { response, data, cap } = self.get_mut();
        let body = response.as_mut().expect("polled after completion").body_mut();
        while let Some(rest) = body.rest.as_mut().filter(|_| data.len() <= *cap) {
            let frame = ready!(rest.as_mut().poll_frame(cx)).transpose();
            match frame.map_err(|error| Error::new(BrokenBody(error.into())))?.map(Frame::into_data)
            {
                Some(Ok(more)) => data.put(more),
                Some(Err(last)) => (body.trailers, body.rest) = (last.into_trailers().ok(), None),
                None => body.rest = None,
            }
        }
        body.data = mem::take(data).into();
        let whole = body.rest.is_none().then(|| body.data.clone());
        Poll::Ready(Ok((response.take().expect("polled after completion"), whole)))
    }
}
