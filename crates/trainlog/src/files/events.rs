//! The scalars in TensorBoard's event files: protocol buffers, each framed by its length and two checksums.

use prost::Message;
use trainyard_formats::series::Point;
use trainyard_model::Timestamp;

use super::Record;

const HEADER: usize = 12;
const FOOTER: usize = 4;
/// A longer record holds images or a graph, and is passed over without being kept.
const MAX_RECORD: u64 = 256 * 1024;
const FLOAT: i32 = 1;
const DOUBLE: i32 = 2;

#[derive(Message)]
struct Event {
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
    values: Vec<Value>,
}

#[derive(Message)]
struct Value {
    #[prost(string, tag = "1")]
    tag: String,
    #[prost(float, optional, tag = "2")]
    simple: Option<f32>,
    #[prost(message, optional, tag = "8")]
    tensor: Option<Tensor>,
}

#[derive(Message)]
struct Tensor {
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
pub(super) struct Events {
    pending: Vec<u8>,
    to_skip: u64,
    /// After a bad length there is no finding the next record.
    is_lost: bool,
}

impl Events {
    pub(super) fn feed(&mut self, bytes: &[u8]) -> Vec<Result<Record, String>> {
        let mut records = Vec::new();
        self.pending.extend_from_slice(bytes);
        let mut rest = self.pending.as_slice();
        while !self.is_lost {
            let skipped = usize::try_from(self.to_skip).unwrap_or(usize::MAX).min(rest.len());
            (rest, self.to_skip) = (&rest[skipped..], self.to_skip - skipped as u64);
            let Some((length, checksum)) = rest.split_first_chunk::<8>().filter(|_| rest.len() >= HEADER) else {
                break;
            };
            let size = u64::from_le_bytes(*length);
            if checksum[..4] != masked_crc(length) {
                self.is_lost = true;
                records.push(Err("a record is damaged, and so is what follows it".to_owned()));
            } else if size > MAX_RECORD {
                self.to_skip = size.saturating_add((HEADER + FOOTER) as u64);
            } else {
                let Some((payload, after)) =
                    usize::try_from(size).ok().and_then(|size| rest[HEADER..].split_at_checked(size))
                else {
                    break;
                };
                let Some((checksum, after)) = after.split_first_chunk::<FOOTER>() else { break };
                let event = Event::decode(payload).ok().filter(|_| *checksum == masked_crc(payload));
                records.extend(event.map(scalars).ok_or_else(|| "a record is damaged".to_owned()).transpose());
                rest = after;
            }
        }
        self.pending = if self.is_lost { Vec::new() } else { rest.to_vec() };
        records
    }
}

/// What an event file begins with.
pub fn event_file_header(time: Timestamp) -> Vec<u8> {
    framed(&Event { file_version: Some("brain.Event:2".to_owned()), ..event_at(time) })
}

/// A point without a step gets its `place` in its series.
#[expect(clippy::cast_possible_truncation)]
pub fn scalar_event(name: &str, place: u64, Point { step, time, value }: Point) -> Vec<u8> {
    let values = vec![Value { tag: name.to_owned(), simple: Some(value.0 as f32), tensor: None }];
    let step = step.unwrap_or(place).try_into().unwrap_or(i64::MAX);
    framed(&Event { step, summary: Some(Summary { values }), ..event_at(time) })
}

#[expect(clippy::cast_precision_loss)]
fn event_at(time: Timestamp) -> Event {
    Event { wall_time: time.0 as f64 / 1000.0, ..Event::default() }
}

fn framed(event: &Event) -> Vec<u8> {
    let payload = event.encode_to_vec();
    let length = (payload.len() as u64).to_le_bytes();
    [&length[..], &masked_crc(&length), &payload, &masked_crc(&payload)].concat()
}

fn masked_crc(bytes: &[u8]) -> [u8; 4] {
    crc32c::crc32c(bytes).rotate_right(15).wrapping_add(0xa282_ead8).to_le_bytes()
}

#[expect(clippy::cast_possible_truncation, clippy::cast_precision_loss)]
fn scalars(event: Event) -> Option<Record> {
    let named = event.summary?.values.into_iter().filter_map(|value| Some((scalar(&value)?, value.tag)));
    let mut values: Vec<_> = named.map(|(number, tag)| (tag, number)).collect();
    values.first()?;
    values.insert(0, ("step".to_owned(), event.step as f64));
    Some((values, Some(Timestamp((event.wall_time * 1000.0) as i64))))
}

fn scalar(value: &Value) -> Option<f64> {
    // By way of its shortest digits, so that 0.1 does not become 0.10000000149.
    let widen = |float: f32| float.to_string().parse().ok();
    let Some(tensor) = &value.tensor else { return widen(value.simple?) };
    match (tensor.dtype, &tensor.floats[..], &tensor.doubles[..]) {
        (FLOAT, &[float], _) => widen(float),
        (FLOAT, [], _) => widen(f32::from_le_bytes(tensor.content[..].try_into().ok()?)),
        (DOUBLE, _, &[double]) => Some(double),
        (DOUBLE, _, []) => Some(f64::from_le_bytes(tensor.content[..].try_into().ok()?)),
        _ => None,
    }
}
