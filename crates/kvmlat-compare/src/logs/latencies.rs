//! The latencies of one thread or column. Beyond a short log, their memory does not grow with the run.

use std::hash::Hash;

use rustc_hash::FxHashMap;

/// Once a thread has this many windows, each two become one.
const MOST_WINDOWS: usize = 4_096;

pub(super) struct Latencies<T> {
    pub count: u64,
    /// How often each value came.
    pub counts: FxHashMap<T, u64>,
    /// The largest of each `window_length` samples.
    maxima: Vec<T>,
    window_length: u64,
    /// Every sample, in a log that is short enough to hold.
    pub all: Option<Vec<T>>,
}

impl<T: Copy + Ord + Hash + Into<i64>> Latencies<T> {
    pub fn new(keeps_all: bool) -> Self {
        Self {
            count: 0,
            counts: FxHashMap::default(),
            maxima: Vec::new(),
            window_length: 1,
            all: keeps_all.then(Vec::new),
        }
    }

    #[inline]
    pub fn add(&mut self, latency: T) {
        *self.counts.entry(latency).or_default() += 1;
        match self.maxima.last_mut() {
            // The length is a power of two.
            Some(largest) if self.count & (self.window_length - 1) != 0 => *largest = latency.max(*largest),
            _ => self.open_window(latency),
        }
        self.count += 1;
        if let Some(all) = &mut self.all {
            all.push(latency);
        }
    }

    fn open_window(&mut self, latency: T) {
        if self.maxima.len() == MOST_WINDOWS {
            self.maxima = self.maxima.chunks(2).map(|pair| pair[0].max(pair[1])).collect();
            self.window_length *= 2;
        }
        self.maxima.push(latency);
    }

    /// Each value with how often it came, in no order.
    pub fn values(&self, step_ns: i64) -> impl Iterator<Item = (i64, u64)> {
        self.counts.iter().map(move |(&value, &count)| (value.into() * step_ns, count))
    }

    /// The largest sample of each window, with the share of the thread's samples that came before that window.
    pub fn maxima(&self, step_ns: i64) -> impl Iterator<Item = (f64, i64)> {
        let share = |index: usize| (index as u64 * self.window_length) as f64 / self.count as f64;
        self.maxima.iter().enumerate().map(move |(index, &value)| (share(index), value.into() * step_ns))
    }
}
