//! Parses the value of a job key's flag. Most follow from the key's type, and a few have a syntax of their own.

use std::any::TypeId;

use clap::builder::{BoolValueParser, StringValueParser, TypedValueParser, ValueParser};
use clap::value_parser;
use serde_json::{Value, json};
use trainyard_model::ParseError;
use trainyard_model::spec::{Each, Input, JobKey, KeyShape, Track, value_list};

use super::key_names;
use crate::commands::key_value;
use crate::exit::UsageError;

/// The parser gives JSON. For a table, that is a table with one entry.
pub(super) fn parser(key: &JobKey) -> ValueParser {
    match key.name {
        key_names::GPUS => gpu_count.map(Value::from).into(),
        key_names::ENV => variable.map(entry).into(),
        key_names::INPUT => input.map(entry).into(),
        key_names::EACH => each.map(entry).into(),
        key_names::SWEEP | key_names::ON_OOM => axis.map(entry).into(),
        key_names::TRACK => StringValueParser::new().map(Value::from).into(),
        _ if key.shape == KeyShape::Table => key_value.map(entry).into(),
        // For these types, clap's own errors say which values are possible.
        _ if key.value_type == TypeId::of::<bool>() => BoolValueParser::new().map(Value::from).into(),
        _ if key.value_type == TypeId::of::<u16>() => value_parser!(u16).map(Value::from).into(),
        _ if key.value_type == TypeId::of::<u32>() => value_parser!(u32).map(Value::from).into(),
        _ if key.value_type == TypeId::of::<i32>() => value_parser!(i32).map(Value::from).into(),
        _ => key.parse.into(),
    }
}

fn entry<T: Into<Value>>((name, value): (String, T)) -> Value {
    Value::from_iter([(name, value)])
}

/// One `--track` may name several trackers. An empty one opts out of a default.
pub(super) fn trackers(flags: &[Value]) -> Result<Value, UsageError> {
    let texts = flags.iter().filter_map(Value::as_str).filter(|text| !text.is_empty()).flat_map(Track::split);
    let tracks: Result<Vec<Track>, _> = texts.map(|text| text.parse()).collect();
    tracks.map(|tracks| json!(tracks)).map_err(|problem| UsageError(format!("--track: {problem}")))
}

fn gpu_count(text: &str) -> Result<u16, &'static str> {
    text.parse().map_err(|_| {
        if text.contains(':') {
            "expected how many cards; choose their type with --require, or on Slurm like --sbatch=--gres=gpu:a100:2"
        } else {
            "expected how many cards, like 2; trainyard picks which"
        }
    })
}

/// A bare name takes this shell's value, which keeps a secret off the command line.
fn variable(text: &str) -> Result<(String, String), &'static str> {
    key_value(text).or_else(|_| {
        let value = std::env::var(text).map_err(|_| "expected KEY=VALUE, or the name of a variable that is set")?;
        Ok((text.to_owned(), value))
    })
}

fn axis(text: &str) -> Result<(String, Vec<String>), &'static str> {
    let (name, list) = text.split_once('=').ok_or("expected KEY=A,B, like lr=1e-3,1e-4")?;
    Ok((name.to_owned(), value_list::split(list)?))
}

fn input(text: &str) -> Result<(String, String), String> {
    let (name, input) = text.split_once('=').ok_or("expected NAME=JOB:GLOB, like model=12:best.pt")?;
    let input: Input = input.parse().map_err(|error: ParseError| error.to_string())?;
    Ok((name.to_owned(), input.to_string()))
}

fn each(text: &str) -> Result<(String, String), String> {
    let (name, each) = text.split_once('=').ok_or("expected NAME=JOBS:GLOB, like model=@sweep:best.pt")?;
    each.parse::<Each>().map_err(|error| error.to_string())?;
    Ok((name.to_owned(), each.to_owned()))
}
