//! Seeded host and guest traces with known causes.
