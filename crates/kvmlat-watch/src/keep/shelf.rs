//! Which spikes to keep when not all fit: each VM's worst, and the first of each cause.
//!
//! Room is made in this order, so that a flood of one sort pushes out only its own like:
//!
//! 1. the least of the worst spikes, down to [`FEWEST_WORST`] for each VM;
//! 2. the least of the firsts, from the kind of cause that has the most;
//! 3. the least of what is left.

use kvmlat_model::cause::{Kind, LastingIdentity};

/// The worst spikes of each VM that are kept, if there is room.
const MOST_WORST: usize = crate::merge::LISTED_SPIKES;
const FEWEST_WORST: usize = 3;
const MOST_FIRSTS: usize = 256;

/// A spike that is kept, or wants to be.
#[derive(Debug, Clone, PartialEq)]
pub struct Entry {
    /// It rises with each spike that is offered.
    pub number: u64,
    pub vm: String,
    pub latency_ns: i64,
    pub kind: Kind,
    /// Its cause, if it is kept as the first of that.
    pub first_of: Option<LastingIdentity>,
    pub bytes: u64,
    /// The name of its directory.
    pub name: String,
    /// The files that the watch has written there.
    pub files: Vec<String>,
}

#[derive(Debug, Clone, Default)]
pub struct Shelf {
    /// The worst first, and the earlier of equals.
    entries: Vec<Entry>,
}

impl Shelf {
    pub fn len(&self) -> usize {
        self.entries.len()
    }

    pub fn bytes(&self) -> u64 {
        self.entries.iter().map(|entry| entry.bytes).sum()
    }

    pub fn has_first_of(&self, vm: &str, cause: &LastingIdentity) -> bool {
        self.entries.iter().any(|entry| entry.first_of.as_ref() == Some(cause) && entry.vm == vm)
    }

    /// The spikes that must go for `entry` to be kept within `room` bytes. `None` if it is not worth that.
    pub fn displaced_by(&self, entry: &Entry, room: u64) -> Option<Vec<u64>> {
        let mut entries: Vec<_> = self.entries.iter().collect();
        entries.insert(self.place_of(entry), entry);
        let mut displaced = Vec::new();
        while let Some(at) = next_to_go(&entries, room) {
            let number = entries.remove(at).number;
            if number == entry.number {
                return None;
            }
            displaced.push(number);
        }
        Some(displaced)
    }

    pub fn insert(&mut self, entry: Entry) {
        self.entries.insert(self.place_of(&entry), entry);
    }

    pub fn remove(&mut self, number: u64) -> Option<Entry> {
        let at = self.entries.iter().position(|entry| entry.number == number)?;
        Some(self.entries.remove(at))
    }

    fn place_of(&self, entry: &Entry) -> usize {
        self.entries.partition_point(|other| other.latency_ns >= entry.latency_ns)
    }
}

/// The place of the entry to drop, if any must be.
fn next_to_go(entries: &[&Entry], room: u64) -> Option<usize> {
    let ranks = ranks(entries.iter().map(|entry| entry.vm.as_str()));
    let least_from =
        |rank: usize| (0..entries.len()).rev().find(|&at| entries[at].first_of.is_none() && ranks[at] >= rank);
    let least_first = || {
        let firsts: Vec<_> =
            (0..entries.len()).filter(|&at| entries[at].first_of.is_some() && ranks[at] >= FEWEST_WORST).collect();
        let in_kind = self::ranks(firsts.iter().map(|&at| entries[at].kind));
        firsts.into_iter().zip(in_kind).max_by_key(|&(_, rank)| rank).map(|(at, _)| at)
    };
    if entries.iter().map(|entry| entry.bytes).sum::<u64>() > room {
        return least_from(FEWEST_WORST).or_else(least_first).or(entries.len().checked_sub(1));
    }
    if entries.iter().filter(|entry| entry.first_of.is_some()).count() > MOST_FIRSTS {
        return least_first();
    }
    least_from(MOST_WORST)
}

/// For each of `groups`, how many before it are the same.
fn ranks<G: PartialEq>(groups: impl Iterator<Item = G>) -> Vec<usize> {
    let mut counts: Vec<(G, usize)> = Vec::new();
    let rank = |group: G| match counts.iter_mut().find(|(other, _)| *other == group) {
        Some((_, rank)) => {
            *rank += 1;
            *rank
        }
        None => {
            counts.push((group, 0));
            0
        }
    };
    groups.map(rank).collect()
}

#[cfg(test)]
mod tests {
    use kvmlat_model::cause::Label;
    use kvmlat_model::report::Part;

    use super::*;

    /// Offers spikes of one byte each, and gives the names of the causes that stay.
    fn kept(room: u64, spikes: impl IntoIterator<Item = (Kind, String, i64)>) -> Vec<String> {
        let mut shelf = Shelf::default();
        for (number, (kind, name, latency_ns)) in (0..).zip(spikes) {
            let cause = Part { kind, name: Label::Kernel(name.clone()), ..Part::default() }.identity().lasting();
            let first_of = Some(cause).filter(|cause| !shelf.has_first_of("vm", cause));
            let entry =
                Entry { number, vm: "vm".into(), latency_ns, kind, first_of, bytes: 1, name, files: Vec::new() };
            let Some(displaced) = shelf.displaced_by(&entry, room) else { continue };
            for number in displaced {
                shelf.remove(number);
            }
            shelf.insert(entry);
        }
        shelf.entries.iter().map(|entry| format!("{} {}", entry.name, entry.latency_ns)).collect()
    }

    #[test]
    fn a_flood_of_one_cause_keeps_its_worst_and_its_first_beside_a_rare_one() {
        let spike = |ns| (Kind::HostTask, if ns == 500 { "rare" } else { "hog" }.to_owned(), ns);
        assert_eq!(kept(6, (1..1_000).map(spike)), ["hog 999", "hog 998", "hog 997", "hog 996", "rare 500", "hog 1"]);
    }

    #[test]
    fn a_flood_of_names_pushes_out_no_other_kind() {
        let task = |ns: i64| (Kind::HostTask, "x".repeat(ns as usize), ns);
        let spikes = (2..300).map(task).chain([(Kind::HostIrq, "nic".into(), 1)]).chain((300..600).map(task));
        let kept = kept(u64::MAX, spikes);
        assert_eq!((kept.len(), kept.last().unwrap().as_str()), (MOST_FIRSTS, "nic 1"));
    }
}
