//! Stopping a job so that its trainers can save: they get the stop signal first, and the other processes only when the
//! trainers have exited.
//!
//! [`traits`] reads from `/proc` which processes catch the signal, have loaded a framework, are ranks or loader workers, or
//! read another's output. From that table, a pure function in [`recipients`] chooses who gets the signal. [`rounds`] sends
//! it, and pauses the trainers' idle ancestors until they have exited. The KILL at the end of the grace period is not sent
//! from here, but by the supervisor's event loop.

mod hold;
mod pause;
mod recipients;
pub(crate) mod remote;
mod rounds;
mod scope;
mod traits;

pub(crate) use hold::HeldStop;
pub(crate) use rounds::{GracefulStop, stop_tasks};
pub(crate) use scope::ProcessScope;
