//! Settings that are written the same way in a flag and in `cofferdam.toml`.

use std::fmt;
use std::str::FromStr;

use serde::de::{Deserialize, Deserializer, Error, Visitor};

/// A number of bytes. As text it is read as Docker reads it: `512m` is 512 mebibytes.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Size(pub u64);

impl FromStr for Size {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let bytes = parse_size::Config::new().with_binary().parse_size(text);
        bytes
            .ok()
            .filter(|&bytes| bytes < 1 << 60)
            .map(Self)
            .ok_or("expected a size such as 512m or 4g")
    }
}

/// A limit that can be lifted on purpose, with the word `none`.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Limit<T> {
    /// This much.
    At(T),
    /// No limit.
    Lifted,
}

impl<T> Limit<T> {
    pub(crate) fn amount(self) -> Option<T> {
        match self {
            Self::At(amount) => Some(amount),
            Self::Lifted => None,
        }
    }
}

impl<T: FromStr<Err: fmt::Display>> FromStr for Limit<T> {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        if text.eq_ignore_ascii_case("none") {
            return Ok(Self::Lifted);
        }
        text.parse().map(Self::At).map_err(|error| format!("{error}; none lifts the limit"))
    }
}

/// Reads a string or a number with the parser of its flag.
pub(crate) fn parsed<'de, D: Deserializer<'de>, T, E: fmt::Display>(
    input: D,
    parse: impl FnOnce(&str) -> Result<T, E>,
) -> Result<T, D::Error> {
    parse(&input.deserialize_any(AsText)?).map_err(D::Error::custom)
}

/// For `deserialize_with`.
pub(crate) fn duration<'de, D: Deserializer<'de>>(
    input: D,
) -> Result<Option<std::time::Duration>, D::Error> {
    parsed(input, humantime::parse_duration).map(Some)
}

struct AsText;

impl Visitor<'_> for AsText {
    type Value = String;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a string")
    }

    fn visit_str<E: Error>(self, text: &str) -> Result<String, E> {
        Ok(text.to_owned())
    }

    fn visit_i64<E: Error>(self, number: i64) -> Result<String, E> {
        Ok(number.to_string())
    }

    fn visit_u64<E: Error>(self, number: u64) -> Result<String, E> {
        Ok(number.to_string())
    }

    fn visit_f64<E: Error>(self, number: f64) -> Result<String, E> {
        Ok(number.to_string())
    }
}

/// Makes types read from a file as they do from a flag.
macro_rules! as_in_flags {
    (text: $($name:ty),+) => {$(
        impl<'de> serde::Deserialize<'de> for $name {
            fn deserialize<D: serde::Deserializer<'de>>(input: D) -> Result<Self, D::Error> {
                $crate::value::parsed(input, str::parse)
            }
        }
    )+};
    (choice: $($name:ty),+) => {$(
        impl<'de> serde::Deserialize<'de> for $name {
            fn deserialize<D: serde::Deserializer<'de>>(input: D) -> Result<Self, D::Error> {
                $crate::value::parsed(input, $crate::value::choice)
            }
        }
    )+};
}
pub(crate) use as_in_flags;

as_in_flags!(text: Size);

impl<'de, T: FromStr<Err: fmt::Display>> Deserialize<'de> for Limit<T> {
    fn deserialize<D: Deserializer<'de>>(input: D) -> Result<Self, D::Error> {
        parsed(input, str::parse)
    }
}

pub(crate) fn choice<T: clap::ValueEnum>(text: &str) -> Result<T, String> {
    T::from_str(text, true).map_err(|_| {
        let known = T::value_variants().iter().filter_map(T::to_possible_value);
        let known: Vec<_> = known.map(|value| value.get_name().to_owned()).collect();
        format!("expected one of {}", known.join(", "))
    })
}

/// For `schema_with`: a value such as `"4g"`, `256` or `"none"`.
pub(crate) fn text_or_number(_: &mut schemars::SchemaGenerator) -> schemars::Schema {
    schemars::json_schema!({ "type": ["string", "number"] })
}
