//! Tests of the engine as a whole, on SQLite in memory, with a clock and agents that the test moves by hand.

mod changes;
mod dependencies;
mod divergence;
mod fake_agent;
pub(crate) mod harness;
mod making_way;
mod nodes;
mod order;
mod pruning;
mod report_cost;
mod rescue;
mod resumes;
mod selectors;
mod store_failures;
mod tuning;
