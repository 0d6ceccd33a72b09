//! Tests of the real binary and a real daemon. Only the GPU is faked, beneath the real NVML binding.
//!
//! The ignored suites need something of the machine. `scripts/test` provides what it can, and runs them.
#![expect(clippy::unwrap_used)]

mod access;
mod api;
mod bad_input;
mod cards;
mod commands;
mod compare;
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
mod order;
mod outputs;
mod pipelines;
mod progress;
mod retries;
mod sharing;
mod shell;
mod stopping;
mod sweeps;
mod training;
mod wait_for;
mod yard;

mod amd;
mod as_root;
mod clock;
mod fuse;
mod hosts;
mod postgres;
mod pytorch;
mod real_gpu;
mod service;
mod slurm;
mod users;
