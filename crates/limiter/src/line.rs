//! First-come-first-served lines, one for each key that has calls waiting.
//!
//! Only the head of a line competes for the limit. When it leaves, it sets the next one's timer
//! for the moment that its turn is due, so a waiter is woken once however long the line is.

use std::collections::HashMap;
use std::collections::hash_map::Entry;
use std::hash::{BuildHasher, RandomState};
use std::pin::Pin;
use std::task::{Context, Waker};

use slab::Slab;
use tokio::time::{Instant, Sleep, sleep_until};
use tower_weir_core::KeyId;
use tower_weir_core::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use tower_weir_core::sync::{Mutex, Padded};

use crate::tally::Ahead;

const SHARDS: usize = 8;

/// An empty shard keeps room for this many, and gives back what a rush took beyond it.
const KEEP_ROOM_FOR: usize = 1_024;

/// Limits that take their key from the same source share lines, under the first one's index.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct LineId {
    pub(crate) source: u8,
    pub(crate) tier: u8,
    pub(crate) key: KeyId,
}

/// A waiter's place. It must be given back through [`Lines::leave`].
#[derive(Debug)]
pub(crate) struct Place {
    pub(crate) line: LineId,
    shard: usize,
    node: usize,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Turn {
    Behind,
    Head,
    /// The head, and the limit has changed since it last looked.
    Nudged,
}

#[derive(Default)]
pub(crate) struct Lines {
    /// Read by every call, and written only when one waits.
    waiting: Padded<AtomicUsize>,
    hasher: RandomState,
    shards: [Mutex<Shard>; SHARDS],
}

#[derive(Default)]
struct Shard {
    lines: HashMap<LineId, Line>,
    nodes: Slab<Node>,
}

struct Line {
    head: usize,
    tail: usize,
    total: Ahead,
}

struct Node {
    before: Option<usize>,
    after: Option<usize>,
    cost: u32,
    nudged: bool,
    waker: Waker,
    /// Made by the waiter, so that it belongs to the waiter's runtime whoever resets it.
    timer: Pin<Box<Sleep>>,
}

impl Node {
    fn arm(&mut self, cx: &mut Context<'_>, alarm: Instant) {
        if self.timer.deadline() != alarm {
            self.timer.as_mut().reset(alarm);
        }
        if self.timer.as_mut().poll(cx).is_ready() {
            cx.waker().wake_by_ref();
        }
    }
}

impl Lines {
    #[inline]
    pub(crate) fn waiting(&self) -> usize {
        self.waiting.0.load(Relaxed)
    }

    fn shard_of(&self, line: LineId) -> usize {
        self.hasher.hash_one(line) as usize % SHARDS
    }

    /// Everyone in a line, if there is one.
    pub(crate) fn length(&self, line: LineId) -> Option<Ahead> {
        self.shards[self.shard_of(line)].lock().lines.get(&line).map(|line| line.total)
    }

    /// Takes the last place, unless `max_waiters` are waiting already.
    pub(crate) fn join(
        &self,
        id: LineId,
        cost: u32,
        max_waiters: usize,
        waker: &Waker,
        alarm: Instant,
    ) -> Option<(Place, Ahead)> {
        let timer = Box::pin(sleep_until(alarm));
        let waker = waker.clone();
        let one_more = |waiting| (waiting < max_waiters).then_some(waiting + 1);
        self.waiting.0.fetch_update(Relaxed, Relaxed, one_more).ok()?;

        let shard = self.shard_of(id);
        let Shard { lines, nodes } = &mut *self.shards[shard].lock();
        let node =
            nodes.insert(Node { before: None, after: None, cost, nudged: false, waker, timer });
        let line = match lines.entry(id) {
            Entry::Vacant(entry) => {
                entry.insert(Line { head: node, tail: node, total: Ahead::default() })
            }
            Entry::Occupied(entry) => {
                let line = entry.into_mut();
                nodes[node].before = Some(line.tail);
                nodes[line.tail].after = Some(node);
                line.tail = node;
                line
            }
        };
        let ahead = line.total;
        line.total = Ahead { calls: ahead.calls + 1, units: ahead.units + u64::from(cost) };
        Some((Place { line: id, shard, node }, ahead))
    }

    /// Says whether it is this waiter's turn. If not, it is woken by its turn or at `alarm`.
    pub(crate) fn poll_turn(&self, place: &Place, cx: &mut Context<'_>, alarm: Instant) -> Turn {
        let mut shard = self.shards[place.shard].lock();
        let node = &mut shard.nodes[place.node];
        node.waker.clone_from(cx.waker());
        if node.before.is_some() {
            // Under the same lock, or this could undo the timer that a leaving head has just set.
            node.arm(cx, alarm);
            return Turn::Behind;
        }
        if std::mem::take(&mut node.nudged) { Turn::Nudged } else { Turn::Head }
    }

    /// Has the head woken at `alarm`.
    pub(crate) fn sleep(&self, place: &Place, cx: &mut Context<'_>, alarm: Instant) {
        self.shards[place.shard].lock().nodes[place.node].arm(cx, alarm);
    }

    /// Gives a place back. If it was the head's, `due` says from the next waiter's cost when to
    /// wake that one: no later than its turn, with `None` for now.
    pub(crate) fn leave(&self, place: Place, due: impl FnOnce(u32) -> Option<Instant>) {
        let mut shard = self.shards[place.shard].lock();
        let Shard { lines, nodes } = &mut *shard;
        let gone = nodes.remove(place.node);
        let line = lines.get_mut(&place.line).expect("a place keeps its line");
        line.total.calls -= 1;
        line.total.units -= u64::from(gone.cost);

        let mut wake = None;
        match (gone.before, gone.after) {
            (None, None) => drop(lines.remove(&place.line)),
            (Some(before), None) => (line.tail, nodes[before].after) = (before, None),
            (Some(before), Some(after)) => {
                nodes[before].after = Some(after);
                nodes[after].before = Some(before);
            }
            (None, Some(after)) => {
                line.head = after;
                let next = &mut nodes[after];
                next.before = None;
                // A turn that comes after the waiter's own alarm is one that it must hear of now.
                match due(next.cost).filter(|due| *due < next.timer.deadline()) {
                    Some(due) => next.timer.as_mut().reset(due),
                    None => wake = Some(next.waker.clone()),
                }
            }
        }
        if nodes.is_empty() && nodes.capacity() > KEEP_ROOM_FOR {
            *shard = Shard::default();
        }
        drop(shard);
        self.waiting.0.fetch_sub(1, Relaxed);
        wake.into_iter().for_each(Waker::wake);
    }

    /// Has the head of a line look again, because its turn may come sooner than it thinks.
    pub(crate) fn nudge(&self, id: LineId) {
        if self.waiting() > 0 {
            let mut shard = self.shards[self.shard_of(id)].lock();
            let head = shard.lines.get(&id).map(|line| line.head);
            let waker = head.map(|head| nudged(&mut shard.nodes[head]));
            drop(shard);
            waker.into_iter().for_each(Waker::wake);
        }
    }

    pub(crate) fn nudge_all(&self) {
        for shard in &self.shards {
            let mut shard = shard.lock();
            let Shard { lines, nodes } = &mut *shard;
            let wakers = Vec::from_iter(lines.values().map(|line| nudged(&mut nodes[line.head])));
            drop(shard);
            wakers.into_iter().for_each(Waker::wake);
        }
    }
}

fn nudged(head: &mut Node) -> Waker {
    head.nudged = true;
    head.waker.clone()
}
