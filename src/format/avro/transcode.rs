//! Writes an Avro datum as JSON, in one pass.
//!
//! The library's reader is not used: it builds a tree first, reorders map keys, and has only process-wide limits.

use apache_avro::Schema;
use apache_avro::schema::{DecimalSchema, InnerDecimalSchema, UuidSchema};
use base64::display::Base64Display;
use base64::prelude::BASE64_STANDARD;
use jslt::json::write_string;
use num_bigint::{BigInt, Sign};
use serde::Serialize;

use super::WriterSchema;
use crate::model::Limits;

/// Limits both the byte length and the scale of a decimal, since conversion to digits takes quadratic time.
const MAX_DECIMAL_LENGTH: usize = 1000;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum AvroDecodeError {
    /// The cause, and the byte offset in the datum at which it was detected.
    Datum(&'static str, usize),
    TooDeep,
    TooLarge,
}

type DecodeResult<T> = Result<T, AvroDecodeError>;

/// Writes `datum` as JSON to `out`, which must be empty.
pub fn transcode_to_json(schema: &WriterSchema, datum: &[u8], limits: &Limits, out: &mut Vec<u8>) -> DecodeResult<()> {
    let mut transcoder = AvroTranscoder { schema, limits, datum_length: datum.len(), remaining: datum, out };
    transcoder.write_value(&schema.root, 0)?;
    match transcoder.remaining {
        [] => Ok(()),
        _ => Err(transcoder.build_error("the datum has trailing bytes")),
    }
}

struct AvroTranscoder<'a> {
    schema: &'a WriterSchema,
    limits: &'a Limits,
    datum_length: usize,
    remaining: &'a [u8],
    out: &'a mut Vec<u8>,
}

impl<'a> AvroTranscoder<'a> {
    fn write_value(&mut self, schema: &Schema, depth: usize) -> DecodeResult<()> {
        match schema {
            Schema::Null => self.out.extend_from_slice(b"null"),
            Schema::Boolean => match self.read_array()? {
                [byte @ (0 | 1)] => self.write_scalar(byte == 1),
                _ => return Err(self.build_error("a boolean is neither 0 nor 1")),
            },
            Schema::Int | Schema::Date | Schema::TimeMillis => {
                let number = i32::try_from(self.read_long()?);
                self.write_scalar(number.map_err(|_| self.build_error("an int is out of range"))?);
            }
            Schema::Long
            | Schema::TimeMicros
            | Schema::TimestampMillis
            | Schema::TimestampMicros
            | Schema::TimestampNanos
            | Schema::LocalTimestampMillis
            | Schema::LocalTimestampMicros
            | Schema::LocalTimestampNanos => self.read_long().map(|number| self.write_scalar(number))?,
            Schema::Float => self.read_array().map(|bytes| self.write_scalar(f32::from_le_bytes(bytes)))?,
            Schema::Double => self.read_array().map(|bytes| self.write_scalar(f64::from_le_bytes(bytes)))?,
            Schema::String | Schema::Uuid(UuidSchema::String) => self.write_string_value()?,
            Schema::Bytes | Schema::Uuid(UuidSchema::Bytes) => {
                self.read_bytes().map(|bytes| self.write_base64(bytes))?
            }
            Schema::Fixed(fixed) | Schema::Duration(fixed) => {
                self.read_slice(fixed.size).map(|bytes| self.write_base64(bytes))?
            }
            Schema::Uuid(UuidSchema::Fixed(_)) => {
                (self.read_array()).map(|bytes| self.write_scalar(uuid::Uuid::from_bytes(bytes)))?
            }
            Schema::Decimal(DecimalSchema { scale, inner, .. }) => {
                let unscaled = match inner {
                    InnerDecimalSchema::Bytes => self.read_bytes()?,
                    InnerDecimalSchema::Fixed(fixed) => self.read_slice(fixed.size)?,
                };
                self.write_decimal(unscaled, i64::try_from(*scale).unwrap_or(i64::MAX))?;
            }
            Schema::BigDecimal => {
                let inner = self.read_bytes()?;
                let outer_remaining = std::mem::replace(&mut self.remaining, inner);
                let (unscaled, scale) = (self.read_bytes()?, self.read_long()?);
                self.remaining = outer_remaining;
                self.write_decimal(unscaled, scale)?;
            }
            Schema::Enum(symbols) => {
                let symbol = self.read_choice(&symbols.symbols, "an enum has no such symbol")?;
                write_string(symbol, self.out);
            }
            Schema::Union(union) => {
                let branch = self.read_choice(union.variants(), "a union has no such branch")?;
                self.write_value(branch, depth)?;
            }
            Schema::Ref { name } => {
                let named = self.schema.named_types.get(name);
                self.write_value(named.ok_or(self.build_error("a type is not defined"))?, depth)?;
            }
            Schema::Record(record) => self.write_container(*b"{}", depth, |transcoder| {
                record.fields.iter().try_for_each(|field| {
                    write_string(&field.name, transcoder.out);
                    transcoder.out.push(b':');
                    transcoder.write_item(&field.schema, depth)
                })
            })?,
            Schema::Array(array) => self.write_container(*b"[]", depth, |transcoder| {
                transcoder.read_blocks(|transcoder| transcoder.write_item(&array.items, depth))
            })?,
            Schema::Map(map) => self.write_container(*b"{}", depth, |transcoder| {
                transcoder.read_blocks(|transcoder| {
                    transcoder.write_string_value()?;
                    transcoder.out.push(b':');
                    transcoder.write_item(&map.types, depth)
                })
            })?,
        }
        // Checked after every value: an array of nulls grows the output without consuming input.
        match self.out.len() > self.limits.event_bytes {
            true => Err(AvroDecodeError::TooLarge),
            false => Ok(()),
        }
    }

    fn write_container(
        &mut self,
        [open, close]: [u8; 2],
        depth: usize,
        write_items: impl FnOnce(&mut Self) -> DecodeResult<()>,
    ) -> DecodeResult<()> {
        if depth >= self.limits.nesting {
            return Err(AvroDecodeError::TooDeep);
        }
        self.out.push(open);
        write_items(self)?;
        self.out.pop_if(|last| *last == b',');
        self.out.push(close);
        Ok(())
    }

    fn write_item(&mut self, schema: &Schema, depth: usize) -> DecodeResult<()> {
        self.write_value(schema, depth + 1)?;
        self.out.push(b',');
        Ok(())
    }

    fn read_blocks(&mut self, mut write_item: impl FnMut(&mut Self) -> DecodeResult<()>) -> DecodeResult<()> {
        loop {
            let count = self.read_long()?;
            match count {
                0 => return Ok(()),
                // The block's size follows, for readers that skip it.
                ..0 => _ = self.read_long()?,
                _ => {}
            }
            (0..count.unsigned_abs()).try_for_each(|_| write_item(self))?;
        }
    }

    fn read_choice<'c, T>(&mut self, choices: &'c [T], cause: &'static str) -> DecodeResult<&'c T> {
        let index = usize::try_from(self.read_long()?).ok();
        (index.and_then(|index| choices.get(index))).ok_or(self.build_error(cause))
    }

    fn read_long(&mut self) -> DecodeResult<i64> {
        let mut zigzag = 0;
        for shift in (0..64).step_by(7) {
            let [byte] = self.read_array()?;
            zigzag |= u64::from(byte & 0x7f) << shift;
            if byte < if shift == 63 { 2 } else { 0x80 } {
                return Ok((zigzag >> 1).cast_signed() ^ -(zigzag & 1).cast_signed());
            }
        }
        Err(self.build_error("a number has over 64 bits"))
    }

    fn read_slice(&mut self, count: usize) -> DecodeResult<&'a [u8]> {
        (self.remaining.split_off(..count)).ok_or(self.build_error("the datum is truncated"))
    }

    fn read_array<const N: usize>(&mut self) -> DecodeResult<[u8; N]> {
        Ok(self.read_slice(N)?.try_into().expect("the slice has N bytes"))
    }

    fn read_bytes(&mut self) -> DecodeResult<&'a [u8]> {
        let count = usize::try_from(self.read_long()?);
        self.read_slice(count.map_err(|_| self.build_error("a length is negative"))?)
    }

    fn write_string_value(&mut self) -> DecodeResult<()> {
        let text = str::from_utf8(self.read_bytes()?);
        let text = text.map_err(|_| self.build_error("a string is not UTF-8"))?;
        write_string(text, self.out);
        Ok(())
    }

    fn write_base64(&mut self, bytes: &[u8]) {
        let text = Base64Display::new(bytes, &BASE64_STANDARD);
        self.write_scalar(format_args!("{text}"));
    }

    fn write_decimal(&mut self, unscaled: &[u8], scale: i64) -> DecodeResult<()> {
        if unscaled.len() > MAX_DECIMAL_LENGTH || scale.unsigned_abs() > MAX_DECIMAL_LENGTH as u64 {
            return Err(self.build_error("a decimal has over 1,000 bytes or decimal places"));
        }
        let number = BigInt::from_signed_bytes_be(unscaled);
        let text = match usize::try_from(scale) {
            Ok(0) => number.to_string(),
            Ok(scale) => {
                let digits = format!("{:01$}", number.magnitude(), scale + 1);
                let (whole, fraction) = digits.split_at(digits.len() - scale);
                let sign = if number.sign() == Sign::Minus { "-" } else { "" };
                format!("{sign}{whole}.{fraction}")
            }
            Err(_) => format!("{number}E{}", -scale),
        };
        self.out.extend_from_slice(text.as_bytes());
        Ok(())
    }

    /// A float that is not finite becomes `null`.
    fn write_scalar(&mut self, value: impl Serialize) {
        serde_json::to_writer(&mut *self.out, &value).expect("a scalar serializes");
    }

    fn build_error(&self, cause: &'static str) -> AvroDecodeError {
        AvroDecodeError::Datum(cause, self.datum_length - self.remaining.len())
    }
}
