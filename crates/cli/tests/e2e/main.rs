//! Tests of the real binary and a real daemon. Only the GPU is faked, beneath the real NVML binding.
//!
//! The ignored suites need something of the machine. `scripts/test` provides what it can, and runs them.
#![expect(clippy::unwrap_used)]

mod access;
mod api;
mod bad_input;
mod commands;
mod crashes;
mod daemon;
mod damage;
mod environment;
mod get;
mod gpus;
mod lab;
mod limits;
mod logs;
mod metrics;
mod nodes;
mod outputs;
mod progress;
mod retries;
mod stopping;
mod training;
mod yard;

mod as_root;
mod clock;
mod fuse;
mod hosts;
mod postgres;
mod pytorch;
mod real_gpu;
mod service;
mod users;
