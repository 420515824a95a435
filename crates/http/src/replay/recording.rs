//! What all attempts at one request share: the source, and the frames read from it so far.

use std::pin::Pin;
use std::task::{Context, Poll, Waker, ready};

use bytes::{Buf, Bytes};
use http::HeaderMap;
use http_body::{Body, Frame};
use tower_weir_core::BoxError;

/// How far one attempt has read.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Cursor {
    /// Only the reader whose turn it is may read.
    pub(super) turn: u32,
    pub(super) bytes: u64,
    chunks: usize,
    past_trailers: bool,
}

impl Cursor {
    pub(super) fn start_of(turn: u32) -> Self {
        Self { turn, ..Self::default() }
    }
}

pub(super) struct Recording<B> {
    /// `None` once it has ended.
    source: Option<Pin<Box<B>>>,
    chunks: Vec<Bytes>,
    trailers: Option<HeaderMap>,
    /// How many more bytes may be kept. `None` once something was lost, which is for good.
    room: Option<usize>,
    turn: u32,
    /// The reader that waits for the source. The source will forget it when another one polls.
    parked: Option<Waker>,
}

impl<B> Recording<B> {
    pub(super) fn is_whole(&self) -> bool {
        self.room.is_some()
    }

    /// Frees the buffer once the last reader has caught up, as a stream may go on for hours.
    pub(super) fn forget_behind(&mut self, cursor: &Cursor) {
        if cursor.chunks >= self.chunks.len() {
            (self.room, self.chunks) = (None, Vec::new());
        }
    }

    /// Ends the current reader's turn, unless no other could start from the first byte.
    pub(super) fn next_turn(&mut self) -> Option<(u32, Option<Waker>)> {
        self.room?;
        self.turn = self.turn.wrapping_add(1);
        Some((self.turn, self.parked.take()))
    }
}

impl<B: Body> Recording<B> {
    pub(super) fn new(source: B, cap: usize) -> Self {
        // A body that is known to be too long is not worth keeping a part of.
        let fits = source.size_hint().lower() <= cap as u64;
        Self {
            source: Some(Box::pin(source)),
            chunks: Vec::new(),
            trailers: None,
            room: Some(if fits { cap } else { 0 }),
            turn: 0,
            parked: None,
        }
    }

    /// Whether `cursor` has had every frame. A reader out of turn never has: a clean end would
    /// pass off a part of the body as all of it.
    pub(super) fn is_over(&self, cursor: &Cursor) -> bool {
        cursor.turn == self.turn
            && cursor.chunks >= self.chunks.len()
            && (cursor.past_trailers || self.trailers.is_none())
            && self.source.as_ref().is_none_or(|source| source.is_end_stream())
    }
}

impl<B: Body<Error: Into<BoxError>>> Recording<B> {
    pub(super) fn poll_frame(
        &mut self,
        cursor: &mut Cursor,
        cx: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Bytes>, BoxError>>> {
        if cursor.turn != self.turn {
            return Poll::Ready(Some(Err("a later attempt has taken over the body".into())));
        }
        let frame = match (self.chunks.get(cursor.chunks), &self.trailers) {
            (Some(chunk), _) => Frame::data(chunk.clone()),
            (None, Some(trailers)) if !cursor.past_trailers => Frame::trailers(trailers.clone()),
            _ => match ready!(self.poll_source(cx)?) {
                Some(frame) => frame,
                None => return Poll::Ready(None),
            },
        };
        match frame.data_ref() {
            Some(chunk) if chunk.is_empty() => {}
            Some(chunk) => {
                cursor.chunks += 1;
                cursor.bytes += chunk.len() as u64;
            }
            None => cursor.past_trailers = true,
        }
        Poll::Ready(Some(Ok(frame)))
    }

    fn poll_source(
        &mut self,
        cx: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Bytes>, BoxError>>> {
        let Some(source) = &mut self.source else { return Poll::Ready(None) };
        // Left out until the source has answered, so that its error or panic rules out a replay.
        let room = self.room.take();
        let polled = source.as_mut().poll_frame(cx).map_err(Into::into)?;
        self.room = room;
        match polled {
            Poll::Pending => {
                self.parked = Some(cx.waker().clone());
                Poll::Pending
            }
            Poll::Ready(None) => {
                self.source = None;
                Poll::Ready(None)
            }
            Poll::Ready(Some(frame)) => {
                let frame = frame.map_data(|mut data| data.copy_to_bytes(data.remaining()));
                self.keep(&frame);
                Poll::Ready(Some(Ok(frame)))
            }
        }
    }

    fn keep(&mut self, frame: &Frame<Bytes>) {
        let length = frame.data_ref().map_or(0, Bytes::len);
        self.room = self.room.and_then(|room| room.checked_sub(length));
        match (self.room, frame.data_ref()) {
            (None, _) => self.chunks = Vec::new(),
            (_, None) => self.trailers = frame.trailers_ref().cloned(),
            (_, Some(chunk)) if chunk.is_empty() => {}
            (_, Some(chunk)) => self.chunks.push(chunk.clone()),
        }
    }
}
