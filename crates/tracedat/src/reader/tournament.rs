//! A tree of losers: which lane has the earliest event.
//!
//! A step makes one comparison on each level and none of them is a branch, where a binary heap makes two that the
//! processor cannot predict. That is what keeps hundreds of CPUs cheap.

/// A time in the high bits and a lane in the low ones, so that one comparison also settles ties. It fills 96 bits, so
/// the difference of two cannot overflow.
#[derive(Clone, Copy)]
struct Key(i128);

const ENDED: Key = Key((i64::MAX as i128) << 32 | u32::MAX as i128);

impl Key {
    #[inline(always)]
    fn new(lane: usize, ts: Option<i64>) -> Key {
        ts.map_or(ENDED, |ts| Key(i128::from(ts) << 32 | lane as i128))
    }

    #[inline(always)]
    fn ts(self) -> i64 {
        (self.0 >> 32) as i64
    }

    #[inline(always)]
    fn lane(self) -> u32 {
        self.0 as u32
    }

    /// The winner and the loser. `min` and `max` would be compiled to a branch.
    #[inline(always)]
    fn play(self, rival: Key) -> (Key, Key) {
        let difference = self.0 - rival.0;
        let lead = difference & difference >> 127;
        (Key(rival.0 + lead), Key(self.0 - lead))
    }
}

pub(super) struct Tournament {
    winner: Key,
    /// Node `n` holds the loser of the match between nodes `2n` and `2n + 1`. Lane `l` enters at node `len + l`.
    losers: Vec<Key>,
    /// The winner stays the winner while its times are before this. Events come in bursts, so that is usual.
    unrivalled_until: i64,
}

impl Tournament {
    /// Starts from each lane's first time.
    pub fn new(firsts: &[Option<i64>]) -> Tournament {
        let mut losers = vec![ENDED; firsts.len()];
        let mut winners = losers.clone();
        winners.extend(firsts.iter().enumerate().map(|(lane, &ts)| Key::new(lane, ts)));
        for node in (1..firsts.len()).rev() {
            (winners[node], losers[node]) = winners[2 * node].play(winners[2 * node + 1]);
        }
        Tournament { winner: winners.get(1).copied().unwrap_or(ENDED), losers, unrivalled_until: i64::MIN }
    }

    #[inline(always)]
    pub fn winner(&self) -> Option<usize> {
        (self.winner.lane() != ENDED.lane()).then_some(self.winner.lane() as usize)
    }

    /// Gives the winning lane its next time, or ends it.
    #[inline(always)]
    pub fn replay(&mut self, lane: usize, ts: Option<i64>) {
        if ts.is_some_and(|ts| ts < self.unrivalled_until) {
            return;
        }
        let (mut winner, mut earliest_rival) = (Key::new(lane, ts), i64::MAX);
        let mut node = (self.losers.len() + lane) / 2;
        while node > 0 {
            let rival = self.losers[node];
            earliest_rival = earliest_rival.min(rival.ts());
            (winner, self.losers[node]) = winner.play(rival);
            node /= 2;
        }
        // A new winner's rivals lie on another path, and are seen when it is next replayed.
        self.unrivalled_until = if winner.lane() as usize == lane { earliest_rival } else { i64::MIN };
        self.winner = winner;
    }
}
