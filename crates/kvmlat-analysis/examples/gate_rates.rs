//! Measures how often `diff` fails on pairs of simulated runs: those that differ only in their
//! seed, and those in which a cause was added. docs/gates.md sums up what it prints.
//!
//! `cargo run --release -p kvmlat-analysis --example gate_rates [PAIRS [FIRST_SEED]]`

#[path = "../tests/it/trials.rs"]
mod trials;

fn main() -> Result<(), std::num::ParseIntError> {
    let mut numbers = std::env::args().skip(1).map(|argument| argument.parse::<u64>());
    let (pairs, first_seed) = (numbers.next().unwrap_or(Ok(200))?, numbers.next().unwrap_or(Ok(0))?);
    println!("| System | New run | Spike rate | p99 | Pairs that fail | Inconclusive | Name the added cause |");
    println!("|---|---|--:|--:|--:|--:|--:|");
    for system in trials::systems() {
        for result in system.try_pairs(first_seed, pairs) {
            let [rate, p99] = [result.spike_rates, result.p99s_ns];
            println!(
                "| {} | {} | {:.2}% to {:.2}% | {:.0} to {:.0} µs | {} of {pairs} | {} | {} |",
                system.name,
                result.change,
                100.0 * rate[0],
                100.0 * rate[1],
                p99[0] / 1e3,
                p99[1] / 1e3,
                result.failed,
                result.inconclusive,
                result.named.map_or(String::new(), |named| named.to_string()),
            );
        }
    }
    Ok(())
}
