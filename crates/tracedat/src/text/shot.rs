//! The unit of `cobalt_tick_shot.delta`, when it is printed as stored: nanoseconds up to Xenomai 3.2, microseconds
//! from 3.3.
//!
//! The event also holds the time of the shot on the guest's clock. Less the delta, that is the present, which must
//! advance like the timestamps do. Each pair of shots votes for the unit under which it does.

#[derive(Default)]
pub(super) struct ShotUnit {
    /// The last shot's timestamp, time and delta.
    last: Option<[i128; 3]>,
    votes_for_nanoseconds: i64,
}

impl ShotUnit {
    /// Notes a shot whose delta is known to be in nanoseconds.
    pub fn in_nanoseconds(&mut self) {
        self.votes_for_nanoseconds += 1;
    }

    /// Notes a shot. `ts` is absent if the trace clock is not in nanoseconds.
    pub fn weigh(&mut self, ts: Option<u64>, secs: u64, nsecs: u64, delta: i64) {
        let (shot, delta) = (i128::from(secs) * 1_000_000_000 + i128::from(nsecs), i128::from(delta));
        let Some(ts) = ts.map(i128::from) else {
            // Shots are rarely under 10 us away, and mostly under 10 ms.
            self.votes_for_nanoseconds += if delta > 10_000 { 1 } else { -1 };
            return;
        };
        if let Some([last_ts, last_shot, last_delta]) = self.last.replace([ts, shot, delta]) {
            let error = |unit: i128| (shot - last_shot - (delta - last_delta) * unit - (ts - last_ts)).abs();
            self.votes_for_nanoseconds += error(1000).cmp(&error(1)) as i64;
        }
    }

    pub fn is_nanoseconds(&self) -> bool {
        self.votes_for_nanoseconds >= 0
    }
}
