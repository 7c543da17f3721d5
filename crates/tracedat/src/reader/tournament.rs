//! A tree of losers: which lane has the earliest event.
//!
//! A step makes one comparison on each level and none of them is a branch, where a binary heap makes two that the
//! processor cannot predict. That is what keeps hundreds of CPUs cheap.

/// A time in the high bits and a lane in the low ones, so that one comparison also settles ties.
type Key = u128;

const ENDED: Key = Key::MAX;

#[inline(always)]
fn key(lane: usize, ts: Option<i64>) -> Key {
    ts.map_or(ENDED, |ts| Key::from(ts as u64 ^ 1 << 63) << 64 | lane as Key)
}

pub(super) struct Tournament {
    winner: Key,
    /// Node `n` holds the loser of the match between nodes `2n` and `2n + 1`. Lane `l` enters at node `len + l`.
    losers: Vec<Key>,
}

impl Tournament {
    /// Starts from each lane's first time.
    pub fn new(firsts: &[Option<i64>]) -> Tournament {
        let mut losers = vec![ENDED; firsts.len()];
        let mut winners = losers.clone();
        winners.extend(firsts.iter().enumerate().map(|(lane, &ts)| key(lane, ts)));
        for node in (1..firsts.len()).rev() {
            let (left, right) = (winners[2 * node], winners[2 * node + 1]);
            (winners[node], losers[node]) = (left.min(right), left.max(right));
        }
        Tournament { winner: winners.get(1).copied().unwrap_or(ENDED), losers }
    }

    #[inline(always)]
    pub fn winner(&self) -> Option<usize> {
        (self.winner as u64 != u64::MAX).then_some(self.winner as usize)
    }

    /// Gives the winning lane its next time, or ends it.
    #[inline(always)]
    pub fn replay(&mut self, lane: usize, ts: Option<i64>) {
        let mut winner = key(lane, ts);
        let mut node = (self.losers.len() + lane) / 2;
        while node > 0 {
            let rival = self.losers[node];
            let beaten = rival < winner;
            self.losers[node] = std::hint::select_unpredictable(beaten, winner, rival);
            winner = std::hint::select_unpredictable(beaten, rival, winner);
            node /= 2;
        }
        self.winner = winner;
    }
}
