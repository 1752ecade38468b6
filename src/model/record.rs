//! Records as passed between topics and the pipeline. They borrow from the consumer's or pipeline's buffers.

use serde::{Deserialize, Serialize};

/// A record header. Kafka allows arbitrary bytes, null values and duplicate names.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Header<'a> {
    pub name: &'a [u8],
    pub value: Option<&'a [u8]>,
}

/// A Kafka record. A `key` or `value` of `None` is null, which differs from empty.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Record<'a> {
    pub key: Option<&'a [u8]>,
    pub value: Option<&'a [u8]>,
    pub headers: &'a [Header<'a>],
    /// Epoch milliseconds. If `None`, the producer sets the current time.
    pub timestamp: Option<i64>,
}

/// A consumed record with its topic, partition and offset.
#[derive(Clone, Copy, Debug)]
pub struct Event<'a> {
    pub topic: &'a str,
    pub partition: i32,
    pub offset: i64,
    pub record: Record<'a>,
}

/// Identifies the input event from which a record in a job's internal topic was derived.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct EventOrigin<'a> {
    /// The ingress's uid.
    pub ingress: &'a str,
    pub topic: &'a str,
    pub topic_id: &'a str,
    pub partition: i32,
    pub offset: i64,
    pub timestamp: Option<i64>,
}

impl<'a> EventOrigin<'a> {
    #[inline]
    pub fn from_event(event: &Event<'a>, ingress: &'a str, topic_id: &'a str) -> Self {
        let Event { topic, partition, offset, record } = *event;
        Self { ingress, topic, topic_id, partition, offset, timestamp: record.timestamp }
    }

    /// Returns an event with these coordinates and timestamp, and no key, value or headers.
    pub fn to_event(&self) -> Event<'a> {
        let record = Record { timestamp: self.timestamp, ..Record::default() };
        Event { topic: self.topic, partition: self.partition, offset: self.offset, record }
    }
}

/// A copy of a record that outlives its batch.
pub struct OwnedRecord {
    key: Option<Box<[u8]>>,
    value: Option<Box<[u8]>>,
    headers: Vec<OwnedHeader>,
    timestamp: Option<i64>,
}

type OwnedHeader = (Box<[u8]>, Option<Box<[u8]>>);

impl OwnedRecord {
    pub fn from_record(record: &Record) -> Self {
        let headers = record.headers.iter();
        Self {
            key: record.key.map(Box::from),
            value: record.value.map(Box::from),
            headers: headers.map(|header| (header.name.into(), header.value.map(Box::from))).collect(),
            timestamp: record.timestamp,
        }
    }

    /// Returns the approximate memory usage in bytes.
    pub fn estimate_memory_bytes(&self) -> usize {
        let len = |bytes: &Option<Box<[u8]>>| bytes.as_ref().map_or(0, |bytes| bytes.len());
        let headers = self.headers.iter().map(|(name, value)| size_of::<OwnedHeader>() + name.len() + len(value));
        size_of::<Self>() + len(&self.key) + len(&self.value) + headers.sum::<usize>()
    }

    pub fn headers(&self) -> Vec<Header<'_>> {
        let headers = self.headers.iter();
        headers.map(|(name, value)| Header { name, value: value.as_deref() }).collect()
    }

    /// Borrows the record. `headers` is the result of [`Self::headers`].
    pub fn as_record<'a>(&'a self, headers: &'a [Header<'a>]) -> Record<'a> {
        Record { key: self.key.as_deref(), value: self.value.as_deref(), headers, timestamp: self.timestamp }
    }
}
