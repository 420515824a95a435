//! A response body that holds a slot.

use std::pin::Pin;
use std::task::{Context, Poll, ready};

use http_body::{Body, Frame, SizeHint};
use pin_project_lite::pin_project;

use crate::permit::Permit;

pin_project! {
    /// A response body that holds its call's slot until it ends, fails or is dropped. Its frames
    /// pass unchanged.
    #[derive(Debug, Default)]
    pub struct SlotBody<B> {
        #[pin]
        inner: B,
        permit: Option<Permit>,
    }
}

impl<B> SlotBody<B> {
    #[inline]
    pub(crate) fn new(inner: B, permit: Option<Permit>) -> Self {
        Self { inner, permit }
    }

    /// The body within.
    pub fn get_ref(&self) -> &B {
        &self.inner
    }

    /// Gives the slot back, and returns the body within.
    pub fn into_inner(self) -> B {
        self.inner
    }
}

impl<B: Body> Body for SlotBody<B> {
    type Data = B::Data;
    type Error = B::Error;

    #[inline]
    fn poll_frame(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<B::Data>, B::Error>>> {
        let mut this = self.project();
        let item = ready!(this.inner.as_mut().poll_frame(cx));
        // A reader that has seen the trailers, or been told of the end, need not poll again.
        if !matches!(&item, Some(Ok(frame)) if frame.is_data()) || this.inner.is_end_stream() {
            *this.permit = None;
        }
        Poll::Ready(item)
    }

    fn is_end_stream(&self) -> bool {
        self.inner.is_end_stream()
    }

    fn size_hint(&self) -> SizeHint {
        self.inner.size_hint()
    }
}

/// For the ready-made rejections of an outer `inbound` layer.
impl<B: From<String>> From<String> for SlotBody<B> {
    fn from(text: String) -> Self {
        Self::new(text.into(), None)
    }
}
