//! The scalars in TensorBoard's event files. Each record is a protocol buffer, framed by its length and two checksums.

use prost::Message;
use trainyard_formats::series::Point;
use trainyard_model::Timestamp;

use super::row::MetricsRow;

/// The length and its checksum.
const RECORD_HEADER_SIZE: usize = 12;
/// The checksum of the payload.
const RECORD_FOOTER_SIZE: usize = 4;
/// A longer record holds images or a graph, and is skipped without being buffered.
const MAX_RECORD_SIZE: u64 = 256 * 1024;
/// TensorFlow's `DataType` values.
const DT_FLOAT: i32 = 1;
const DT_DOUBLE: i32 = 2;

#[derive(Message)]
struct TensorboardEvent {
    #[prost(double, tag = "1")]
    wall_time: f64,
    #[prost(int64, tag = "2")]
    step: i64,
    #[prost(string, optional, tag = "3")]
    file_version: Option<String>,
    #[prost(message, optional, tag = "5")]
    summary: Option<Summary>,
}

#[derive(Message)]
struct Summary {
    #[prost(message, repeated, tag = "1")]
    values: Vec<SummaryValue>,
}

#[derive(Message)]
struct SummaryValue {
    #[prost(string, tag = "1")]
    tag: String,
    #[prost(float, optional, tag = "2")]
    simple: Option<f32>,
    #[prost(message, optional, tag = "8")]
    tensor: Option<TensorProto>,
}

#[derive(Message)]
struct TensorProto {
    #[prost(int32, tag = "1")]
    dtype: i32,
    #[prost(bytes = "vec", tag = "4")]
    content: Vec<u8>,
    #[prost(float, repeated, tag = "5")]
    floats: Vec<f32>,
    #[prost(double, repeated, tag = "6")]
    doubles: Vec<f64>,
}

#[derive(Default)]
pub(super) struct EventParser {
    pending: Vec<u8>,
    to_skip: u64,
    /// Set after a damaged length, since the next record can then not be found.
    has_lost_framing: bool,
}

impl EventParser {
    /// Returns a row, or a problem, for each record with scalars that these bytes complete.
    pub(super) fn feed(&mut self, bytes: &[u8]) -> Vec<Result<MetricsRow, String>> {
        let mut rows = Vec::new();
        self.pending.extend_from_slice(bytes);
        let mut rest = self.pending.as_slice();
        while !self.has_lost_framing {
            let skipped = usize::try_from(self.to_skip).unwrap_or(usize::MAX).min(rest.len());
            rest = &rest[skipped..];
            self.to_skip -= skipped as u64;
            let Some((length, after)) = rest.split_first_chunk::<8>() else { break };
            let Some((length_checksum, after)) = after.split_first_chunk::<4>() else { break };
            let size = u64::from_le_bytes(*length);
            if *length_checksum != masked_crc(length) {
                self.has_lost_framing = true;
                rows.push(Err("a record is damaged, and so is what follows it".to_owned()));
            } else if size > MAX_RECORD_SIZE {
                self.to_skip = size.saturating_add((RECORD_HEADER_SIZE + RECORD_FOOTER_SIZE) as u64);
            } else {
                let Some((payload, after)) = usize::try_from(size).ok().and_then(|size| after.split_at_checked(size))
                else {
                    break;
                };
                let Some((checksum, after)) = after.split_first_chunk::<RECORD_FOOTER_SIZE>() else { break };
                match TensorboardEvent::decode(payload) {
                    Ok(event) if *checksum == masked_crc(payload) => rows.extend(scalars(event).map(Ok)),
                    _ => rows.push(Err("a record is damaged".to_owned())),
                }
                rest = after;
            }
        }
        self.pending = if self.has_lost_framing { Vec::new() } else { rest.to_vec() };
        rows
    }
}

/// The record with which an event file begins.
pub fn event_file_header(time: Timestamp) -> Vec<u8> {
    framed(&TensorboardEvent { file_version: Some("brain.Event:2".to_owned()), ..event_at(time) })
}

/// The record for one point. If the point has no step, its `place` in its series stands in.
#[expect(clippy::cast_possible_truncation)]
pub fn scalar_event(name: &str, place: u64, Point { step, time, value }: Point) -> Vec<u8> {
    let values = vec![SummaryValue { tag: name.to_owned(), simple: Some(value.0 as f32), tensor: None }];
    let step = step.unwrap_or(place).try_into().unwrap_or(i64::MAX);
    framed(&TensorboardEvent { step, summary: Some(Summary { values }), ..event_at(time) })
}

#[expect(clippy::cast_precision_loss)]
fn event_at(time: Timestamp) -> TensorboardEvent {
    TensorboardEvent { wall_time: time.0 as f64 / 1000.0, ..TensorboardEvent::default() }
}

fn framed(event: &TensorboardEvent) -> Vec<u8> {
    let payload = event.encode_to_vec();
    let length = (payload.len() as u64).to_le_bytes();
    [&length[..], &masked_crc(&length), &payload, &masked_crc(&payload)].concat()
}

fn masked_crc(bytes: &[u8]) -> [u8; 4] {
    crc32c::crc32c(bytes).rotate_right(15).wrapping_add(0xa282_ead8).to_le_bytes()
}

#[expect(clippy::cast_possible_truncation, clippy::cast_precision_loss)]
fn scalars(event: TensorboardEvent) -> Option<MetricsRow> {
    let mut values = vec![("step".to_owned(), event.step as f64)];
    for value in event.summary?.values {
        if let Some(number) = scalar(&value) {
            values.push((value.tag, number));
        }
    }
    let time = Some(Timestamp((event.wall_time * 1000.0) as i64));
    (values.len() > 1).then_some(MetricsRow { values, phase: None, time })
}

fn scalar(value: &SummaryValue) -> Option<f64> {
    // Going through the shortest decimal form keeps 0.1 from becoming 0.10000000149.
    let widen = |float: f32| float.to_string().parse().ok();
    let Some(tensor) = &value.tensor else { return widen(value.simple?) };
    match (tensor.dtype, &tensor.floats[..], &tensor.doubles[..]) {
        (DT_FLOAT, &[float], _) => widen(float),
        (DT_FLOAT, [], _) => widen(f32::from_le_bytes(tensor.content[..].try_into().ok()?)),
        (DT_DOUBLE, _, &[double]) => Some(double),
        (DT_DOUBLE, _, []) => Some(f64::from_le_bytes(tensor.content[..].try_into().ok()?)),
        _ => None,
    }
}
