//! X.509 certificates of version 1, which rustls does not parse. PostgreSQL's manual has a recipe that makes them.

use rustls::pki_types::SubjectPublicKeyInfoDer;

const INTEGER: u8 = 2;
/// The serial number, the algorithm, the issuer, the validity and the subject.
const FIELDS_BEFORE_KEY: usize = 5;

/// Gives `None` for a later version, whose fields begin with that version and not with the serial number.
pub(crate) fn public_key(certificate: &[u8]) -> Option<SubjectPublicKeyInfoDer<'_>> {
    let (signed, _) = split_value(certificate)?;
    let (mut fields, _) = split_value(signed)?;
    if fields.first() != Some(&INTEGER) {
        return None;
    }
    for _ in 0..FIELDS_BEFORE_KEY {
        fields = split_value(fields)?.1;
    }
    let (_, rest) = split_value(fields)?;
    Some(fields[..fields.len() - rest.len()].into())
}

/// The contents of the first DER value, and what follows it.
fn split_value(der: &[u8]) -> Option<(&[u8], &[u8])> {
    let (length, rest) = match *der.get(1..)? {
        [length @ ..=0x7f, ref rest @ ..] | [0x81, length, ref rest @ ..] => (u16::from(length), rest),
        [0x82, high, low, ref rest @ ..] => (u16::from_be_bytes([high, low]), rest),
        _ => return None,
    };
    rest.split_at_checked(length.into())
}
