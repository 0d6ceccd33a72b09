//! Tests of the real binary and a real daemon. Only the GPU is faked, beneath the real NVML binding.
//!
//! The ignored suites need something of the machine. `scripts/test` provides what it can, and runs them.
#![cfg(daemon)]
#![expect(clippy::unwrap_used)]

mod access;
mod api;
mod backup;
mod bad_input;
mod cards;
mod ceilings;
mod chaos;
mod commands;
mod compare;
mod crashes;
mod daemon;
mod damage;
mod data;
mod doctor;
mod environment;
mod events;
mod get;
mod gpus;
mod job_files;
mod lab;
mod limits;
mod logs;
mod manifest;
mod manual;
mod metrics;
mod nodes;
mod notify;
mod order;
mod outputs;
mod own_files;
mod pipelines;
mod progress;
mod prune;
mod recipes;
mod recorded_code;
mod releases;
mod repo;
mod resuming;
mod retries;
mod secrets;
mod sharing;
mod shell;
mod snapshot;
mod starting;
mod stopping;
mod sweeps;
mod training;
mod wait_for;
mod web;
mod yard;

mod amd;
mod as_root;
mod browser;
mod clock;
mod containers;
mod fuse;
mod hosts;
mod installers;
mod postgres;
mod power;
mod prometheus;
mod pytorch;
mod real_gpu;
mod s3;
mod schemathesis;
mod sd_scripts;
mod service;
mod slurm;
mod top;
mod trackers;
mod users;
