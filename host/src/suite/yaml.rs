//! YAML as the format's own tools read it, and a file laid over the one that it extends.

use std::path::{Path, PathBuf};

use serde_json::Value;

use crate::{ConfigError, text};

const MAX_FILE_BYTES: u64 = 16 << 20;
const MAX_LEVELS: usize = 8;

pub(super) fn read(path: &Path) -> Result<Value, ConfigError> {
    parse(&text::read_file(path, MAX_FILE_BYTES)?)
        .map_err(|reason| ConfigError::File { path: path.into(), reason })
}

/// YAML 1.1, where `no` is false. A number with a leading zero is an id, and stays text.
/// The library would take `n` for false too, which PyYAML does not.
fn parse(text: &str) -> Result<Value, String> {
    let read = |strict_booleans| {
        let options = serde_saphyr::options! { with_snippet: false, strict_booleans: strict_booleans, local_tags_as_maps: true, leading_zero_numbers_as_strings: true, allow_numeric_underscores: true };
        serde_saphyr::from_str_with_options::<Option<Value>>(text, options)
            .map(Option::unwrap_or_default)
            .map_err(|error| error.to_string())
    };
    fn keep_letters(value: &mut Value, spelled: Value) {
        match (value, spelled) {
            (value @ Value::Bool(_), Value::String(letter)) if letter.len() == 1 => {
                *value = letter.into()
            }
            (Value::Array(items), Value::Array(spelled)) => items
                .iter_mut()
                .zip(spelled)
                .for_each(|(item, spelled)| keep_letters(item, spelled)),
            (Value::Object(fields), Value::Object(spelled)) => fields
                .values_mut()
                .zip(spelled.into_values())
                .for_each(|(item, spelled)| keep_letters(item, spelled)),
            _ => {}
        }
    }
    let mut value = read(false)?;
    keep_letters(&mut value, read(true)?);
    Ok(value)
}

/// The file over all that it extends, and their paths, with the base last.
pub(super) fn read_layers(path: &Path) -> Result<(Value, Vec<PathBuf>), ConfigError> {
    let (mut paths, mut layers, mut next) = (Vec::new(), Vec::new(), Some(path.to_owned()));
    while let Some(path) = next {
        let refuse = |reason: &str| ConfigError::File { path: path.clone(), reason: reason.into() };
        if paths.len() > MAX_LEVELS {
            return Err(refuse("`extends` goes round in a circle, or through more than 8 files"));
        }
        let Value::Object(mut layer) = read(&path)? else {
            return Err(refuse("it is not a map of settings"));
        };
        next = match layer.shift_remove("extends") {
            Some(Value::String(base)) => Some(path.with_file_name(base)),
            None | Some(Value::Null) => None,
            Some(_) => return Err(refuse("`extends` takes one path")),
        };
        layers.push(Value::Object(layer));
        paths.push(path);
    }
    let mut merged = Value::Null;
    layers.into_iter().rev().for_each(|layer| lay(&mut merged, layer, ""));
    Ok((merged, paths))
}

fn lay(base: &mut Value, over: Value, key: &str) {
    match (base, over) {
        // How the tag `!replace` is read.
        (base, Value::Object(mut tagged))
            if tagged.len() == 1 && tagged.get("replace").is_some_and(Value::is_array) =>
        {
            *base = tagged["replace"].take()
        }
        (base, Value::Object(over)) => {
            if !base.is_object() {
                *base = Value::Object(Default::default());
            }
            over.into_iter().for_each(|(key, value)| lay(&mut base[&key], value, &key));
        }
        (Value::Array(base), Value::Array(over)) => {
            let name = [("judges", "name"), ("steps", "id")]
                .into_iter()
                .find(|it| it.0 == key)
                .map(|it| it.1);
            for item in over {
                match base
                    .iter_mut()
                    .find(|it| name.map_or(**it == item, |name| it[name] == item[name]))
                {
                    Some(same) => lay(same, item, ""),
                    None => base.push(item),
                }
            }
        }
        (base, over) => *base = over,
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn words_are_booleans_and_letters_are_not() {
        let read = parse(
            "a: &a {on: yes, b: n, e: 0089, c: 'no', d: [Off, Y]}\r\nb: {<<: *a, b: 2026-01-02}",
        )
        .unwrap();
        assert_eq!(
            read["a"],
            json!({"on": true, "b": "n", "e": "0089", "c": "no", "d": [false, "Y"]})
        );
        assert_eq!(
            (&read["b"]["on"], &read["b"]["b"], parse("# none\n").unwrap()),
            (&json!(true), &json!("2026-01-02"), Value::Null)
        );
    }

    #[test]
    fn a_layer_merges_maps_appends_lists_and_finds_judges_by_name() {
        let mut base =
            parse("{m: {a: 1, b: 1}, l: [x, z], r: [x], judges: [{name: j, check: c}]}").unwrap();
        lay(
            &mut base,
            parse("{m: {b: 2}, l: [z, w], r: !replace [w], judges: [{name: j, if: i}, {name: k}]}")
                .unwrap(),
            "",
        );
        assert_eq!(
            base,
            json!({"m": {"a": 1, "b": 2}, "l": ["x", "z", "w"], "r": ["w"], "judges": [{"name": "j", "check": "c", "if": "i"}, {"name": "k"}]})
        );
    }
}
