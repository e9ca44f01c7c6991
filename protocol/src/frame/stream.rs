//! The four frames that move bytes. They look the same in both directions.

use std::fmt;

use serde::{Deserialize, Serialize};

/// Names a request, its replies and its channels. The host chooses it and never reuses it.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[serde(transparent)]
pub struct Id(u64);

impl From<u64> for Id {
    fn from(value: u64) -> Self {
        Self(value)
    }
}

impl fmt::Display for Id {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

/// One of a request's byte streams.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[serde(rename_all = "snake_case")]
pub enum Channel {
    /// From the host to the bridge.
    In,
    /// From the bridge to the host.
    Out,
    /// From the bridge to the host: a process's standard error.
    Err,
}

/// Bytes as JSON can hold them.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[serde(rename_all = "snake_case")]
pub enum Payload {
    /// Bytes that are valid UTF-8.
    Text(String),
    /// Any bytes, in standard base64 with padding.
    Base64(
        #[serde(with = "as_base64")]
        #[cfg_attr(feature = "schema", schemars(with = "String"))]
        Vec<u8>,
    ),
}

impl Payload {
    /// The bytes, whichever way they travelled.
    pub fn as_bytes(&self) -> &[u8] {
        match self {
            Self::Text(text) => text.as_bytes(),
            Self::Base64(bytes) => bytes,
        }
    }

    /// JSON spends six bytes on a NUL, and escapes a long text more slowly than base64 is made.
    pub(crate) fn as_text(bytes: &[u8]) -> Option<&str> {
        const MAX_TEXT_BYTES: usize = 4 << 10;
        let is_cheap = bytes.len() <= MAX_TEXT_BYTES && memchr::memchr(0, bytes).is_none();
        is_cheap.then(|| str::from_utf8(bytes).ok())?
    }
}

impl From<&[u8]> for Payload {
    fn from(bytes: &[u8]) -> Self {
        Self::as_text(bytes)
            .map_or_else(|| Self::Base64(bytes.to_vec()), |text| Self::Text(text.to_owned()))
    }
}

pub(crate) fn base64_engine() -> impl base64::Engine {
    base64::engine::Simd::standard(base64::engine::general_purpose::PAD)
}

/// Carries the next bytes of a channel.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
pub struct Data {
    /// The request that owns the channel.
    pub id: Id,
    /// The channel.
    pub channel: Channel,
    /// The bytes.
    #[serde(flatten)]
    pub payload: Payload,
}

/// From a channel's sender: no more data follows.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
pub struct End {
    /// The request that owns the channel.
    pub id: Id,
    /// The channel.
    pub channel: Channel,
    /// The sender gave up, so what arrived is not the whole.
    #[serde(default, skip_serializing_if = "super::is_false")]
    pub aborted: bool,
}

/// From a channel's receiver: it has consumed this many more bytes.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
pub struct Credit {
    /// The request that owns the channel.
    pub id: Id,
    /// The channel.
    pub channel: Channel,
    /// The payload bytes to add to the sender's window.
    pub bytes: usize,
}

/// From a channel's receiver: it will read no more.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
pub struct Close {
    /// The request that owns the channel.
    pub id: Id,
    /// The channel.
    pub channel: Channel,
}

mod as_base64 {
    use std::fmt;

    use base64::Engine;
    use serde::de::{Error, Visitor};
    use serde::{Deserializer, Serializer};

    pub(super) fn serialize<S: Serializer>(bytes: &[u8], out: S) -> Result<S::Ok, S::Error> {
        out.serialize_str(&super::base64_engine().encode(bytes))
    }

    pub(super) fn deserialize<'de, D: Deserializer<'de>>(input: D) -> Result<Vec<u8>, D::Error> {
        input.deserialize_str(Decode)
    }

    struct Decode;

    impl Visitor<'_> for Decode {
        type Value = Vec<u8>;

        fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
            f.write_str("a base64 string")
        }

        fn visit_str<E: Error>(self, text: &str) -> Result<Vec<u8>, E> {
            super::base64_engine().decode(text).map_err(E::custom)
        }
    }
}
