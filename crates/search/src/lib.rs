//! Tuning: [`sampling`] draws the values of a search's trials, and [`stopping`] decides which runs will not win.
//!
//! Reports go in and decisions come out. There is no I/O and no clock, and nothing here has to be stored: the same
//! trials and curves give the same answers after a restart.

pub mod sampling;
pub mod stopping;
