//! Streaming request bodies that can be sent again.

mod recording;

use std::fmt;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll};

use bytes::Bytes;
use http_body::{Body, Frame, SizeHint};
use tower_weir_core::BoxError;
use tower_weir_core::internal::Mutex;

use self::recording::{Cursor, Recording};

/// The request body that a client sees beneath `.replay(cap)`.
///
/// It passes frames on as they come and keeps them, without copying, until they exceed the cap.
/// Nothing is read ahead, so a body that is never asked for is never buffered.
pub struct ReplayBody<B> {
    /// `None` for a body that was empty from the start, which then costs no allocation.
    recording: Option<Arc<Mutex<Recording<B>>>>,
    cursor: Cursor,
    /// The source's hint before anything was read. A replay must not claim to know more: HTTP/1.1
    /// would send it with a length instead of in chunks, and so without its trailers.
    size: SizeHint,
}

impl<B: Body> ReplayBody<B> {
    /// Wraps `source`, and keeps up to `cap` bytes of it.
    pub fn new(source: B, cap: usize) -> Self {
        let size = source.size_hint();
        let record = |source| Arc::new(Mutex::new(Recording::new(source, cap)));
        let recording = (!source.is_end_stream()).then(|| record(source));
        Self { recording, cursor: Cursor::default(), size }
    }
}

/// For the retry layer, which keeps one body unread and gives each attempt a fork of it.
pub trait Rewind {
    /// A reader from the first byte, valid until the next [`reclaim`](Self::reclaim).
    fn fork(&self) -> Self;

    /// Whether everything read so far has been kept.
    fn is_replayable(&self) -> bool;

    /// Takes the body away from earlier forks, which fail from now on. If it cannot be replayed,
    /// leaves them be and returns `false`.
    fn reclaim(&mut self) -> bool;
}

impl<B> Rewind for ReplayBody<B> {
    fn fork(&self) -> Self {
        Self {
            recording: self.recording.clone(),
            cursor: Cursor::start_of(self.cursor.turn),
            size: self.size,
        }
    }

    fn is_replayable(&self) -> bool {
        self.recording.as_ref().is_none_or(|recording| recording.lock().is_whole())
    }

    fn reclaim(&mut self) -> bool {
        let Some(recording) = &self.recording else { return true };
        let Some((turn, parked)) = recording.lock().next_turn() else { return false };
        self.cursor = Cursor::start_of(turn);
        if let Some(earlier_attempt) = parked {
            earlier_attempt.wake();
        }
        true
    }
}

impl<B> Body for ReplayBody<B>
where
    B: Body<Error: Into<BoxError>>,
{
    type Data = Bytes;
    type Error = BoxError;

    fn poll_frame(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Bytes>, BoxError>>> {
        let this = self.get_mut();
        let Some(recording) = &this.recording else { return Poll::Ready(None) };
        // The source is polled under the lock, which is what gives one attempt at a time access
        // to it. The lock belongs to this one request, and the source cannot reach it.
        let mut locked = recording.lock();
        if Arc::strong_count(recording) == 1 {
            locked.forget_behind(&this.cursor);
        }
        locked.poll_frame(&mut this.cursor, cx)
    }

    fn is_end_stream(&self) -> bool {
        self.recording.as_ref().is_none_or(|recording| recording.lock().is_over(&self.cursor))
    }

    fn size_hint(&self) -> SizeHint {
        let mut left = SizeHint::new();
        left.set_lower(self.size.lower().saturating_sub(self.cursor.bytes));
        if let Some(upper) = self.size.upper() {
            left.set_upper(upper.saturating_sub(self.cursor.bytes));
        }
        left
    }
}

impl<B> fmt::Debug for ReplayBody<B> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("ReplayBody").field("read", &self.cursor.bytes).finish_non_exhaustive()
    }
}
