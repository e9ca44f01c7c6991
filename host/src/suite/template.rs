//! The format's two styles of template: Jinja with Python's methods, and `{field}`.

use std::sync::LazyLock;

use minijinja::value::Serde;
use minijinja::{Environment, UndefinedBehavior, context};
use regex::Regex;
use serde_json::Value;

static FIELD: LazyLock<Regex> =
    LazyLock::new(|| Regex::new(r"\{([\w-]+)(\?)?\}").expect("the pattern is fixed"));

pub(super) fn jinja(undefined: UndefinedBehavior) -> Environment<'static> {
    let mut jinja = Environment::new();
    minijinja_contrib::add_to_environment(&mut jinja);
    jinja.set_undefined_behavior(undefined);
    jinja.set_unknown_method_callback(minijinja_contrib::pycompat::unknown_method_callback);
    jinja
}

/// A prompt or a skill's arguments, for the case with this input, after these steps.
pub(super) fn render(template: &str, input: &Value, steps: &Value) -> Result<String, String> {
    static STRICT: LazyLock<Environment<'static>> =
        LazyLock::new(|| jinja(UndefinedBehavior::Strict));
    if template.contains("{{") || template.contains("{%") {
        return STRICT
            .render_str(template, context! { input => Serde(input), steps => Serde(steps) })
            .map(|text| text.trim().into())
            .map_err(|error| error.to_string());
    }
    let value = |name: &str| {
        input
            .get(name)
            .filter(|it| !it.is_null())
            .map(|it| python_text(it).trim().to_owned())
            .filter(|it| !it.is_empty())
    };
    match FIELD
        .captures_iter(template)
        .find(|found| found.get(2).is_none() && value(&found[1]).is_none())
    {
        Some(found) => Err(format!("its input has no {0}: give one, or write {{{0}?}}", &found[1])),
        None => Ok(FIELD
            .replace_all(template, |found: &regex::Captures<'_>| {
                value(&found[1]).unwrap_or_default()
            })
            .trim()
            .into()),
    }
}

/// As Python's `str` gives it.
pub(super) fn python_text(value: &Value) -> String {
    minijinja::Value::from(Serde(value)).to_string()
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn both_styles_give_what_python_would() {
        let input = json!({"a": " {b} ", "on": true, "l": ["x", 1], "blank": " "});
        assert_eq!(
            render("{a} {on} {l} $X {\"j\": 1} {gone?}", &input, &Value::Null).unwrap(),
            "{b} True ['x', 1] $X {\"j\": 1}"
        );
        assert_eq!(
            render("{{ input.get('gone', 'd').upper() }} {{ input.l }} {a}", &input, &Value::Null)
                .unwrap(),
            "D ['x', 1] {a}"
        );
        ["{gone}", "{blank}", "{{ input.gone }}"].into_iter().for_each(|template| {
            assert!(render(template, &input, &Value::Null).is_err(), "{template}")
        });
    }
}
