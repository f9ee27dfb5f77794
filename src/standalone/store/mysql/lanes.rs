//! Positions that tell a reader what it has not seen, without one counter for which all writers would queue.
//!
//! Each writer keeps to a lane, and numbers its commits there without gaps. A reader remembers how far it has read
//! each lane. The lane's own row is written with every commit, so of two writers that pick one lane, one fails.

use std::collections::BTreeMap;

/// The lane is in a position's bits above these.
const SERIAL_BITS: u32 = 48;
/// A worker writes every few seconds even when it is idle, so a lane that has been quiet for longer is free.
const FREE_AFTER_SECONDS: i64 = 30;

#[derive(Clone, Copy)]
struct Head {
    position: i64,
    /// In seconds since the epoch.
    written: i64,
}

#[derive(Default)]
pub struct Lanes {
    heads: BTreeMap<u8, Head>,
    /// Our lane, and the position that it has unless another writer has used it.
    own: Option<(u8, i64)>,
}

/// Where the next commit goes.
#[derive(Clone, Copy)]
pub struct Turn {
    pub lane: u8,
    /// 0 in a lane that is new.
    pub last: i64,
    pub next: i64,
}

fn start(lane: u8) -> i64 {
    i64::from(lane) << SERIAL_BITS
}

impl Lanes {
    /// The first and the last position of each stretch that has not been read, new lanes included.
    pub fn unread(&self) -> Vec<[i64; 2]> {
        let firsts = std::iter::once(1).chain(self.heads.values().map(|head| head.position + 1));
        let lasts = self.heads.keys().map(|lane| start(*lane)).chain([i64::MAX]);
        firsts.zip(lasts).map(<[i64; 2]>::from).filter(|[first, last]| first <= last).collect()
    }

    pub fn note_read(&mut self, position: i64, written: i64) {
        let lane = (position >> SERIAL_BITS) as u8;
        self.heads.insert(lane, Head { position, written });
        self.own.take_if(|own| own.0 == lane && own.1 != position);
    }

    pub fn note_written(&mut self, Turn { lane, next, .. }: Turn) {
        self.own = Some((lane, next));
    }

    pub fn turn(&mut self, now: i64) -> Turn {
        let (lane, last) = *self.own.get_or_insert_with(|| {
            // The lowest are preferred, since every lane that has ever been used makes each read cost a little more.
            let is_free = |lane: &u8| self.heads.get(lane).is_none_or(|head| now - head.written > FREE_AFTER_SECONDS);
            let free: Vec<u8> = (0..=u8::MAX).filter(is_free).take(2).collect();
            let lane = fastrand::choice(free).unwrap_or_else(|| fastrand::u8(..));
            (lane, self.heads.get(&lane).map_or(0, |head| head.position))
        });
        Turn { lane, last, next: last.max(start(lane)) + 1 }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_what_has_been_read_is_left_out() {
        let mut lanes = Lanes::default();
        assert_eq!(lanes.unread(), [[1, i64::MAX]]);
        [7, start(2) + 3].into_iter().for_each(|position| lanes.note_read(position, 0));
        assert_eq!(lanes.unread(), [[8, start(2)], [start(2) + 4, i64::MAX]]);
    }

    #[test]
    fn a_writer_keeps_its_lane_until_another_has_used_it() {
        let mut lanes = Lanes::default();
        let first = lanes.turn(100);
        lanes.note_written(first);
        lanes.note_read(first.next, 100);
        let second = lanes.turn(101);
        assert_eq!((second.lane, second.last, second.next), (first.lane, first.next, first.next + 1));
        lanes.note_read(second.next, 101);
        assert_ne!(lanes.turn(102).lane, first.lane);
    }
}
