//! Typed options of passes.

use std::borrow::Cow;
use std::fmt;

/// The value of an option, of any type.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum OptionValue {
    Bool(bool),
    Number(usize),
    Text(String),
}

impl OptionValue {
    /// Returns the name of the value's type, as `rcopt passes` lists it.
    pub fn type_name(&self) -> &'static str {
        match self {
            OptionValue::Bool(_) => "bool",
            OptionValue::Number(_) => "number",
            OptionValue::Text(_) => "text",
        }
    }

    /// Converts this value to the type of `default`, parsing it if it is text. The error describes the valid values.
    pub(super) fn convert_to_type_of(&self, default: &OptionValue) -> Result<OptionValue, &'static str> {
        let text = self.to_string();
        match default {
            OptionValue::Bool(_) => text.parse().map(OptionValue::Bool).or(Err("`true` or `false`")),
            OptionValue::Number(_) => text.parse().map(OptionValue::Number).or(Err("a whole number, 0 or more")),
            OptionValue::Text(_) => Ok(OptionValue::Text(text)),
        }
    }
}

impl fmt::Display for OptionValue {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            OptionValue::Bool(value) => value.fmt(f),
            OptionValue::Number(value) => value.fmt(f),
            OptionValue::Text(value) => value.fmt(f),
        }
    }
}

impl From<bool> for OptionValue {
    fn from(value: bool) -> OptionValue {
        OptionValue::Bool(value)
    }
}

impl From<usize> for OptionValue {
    fn from(value: usize) -> OptionValue {
        OptionValue::Number(value)
    }
}

impl From<&str> for OptionValue {
    fn from(value: &str) -> OptionValue {
        OptionValue::Text(value.to_owned())
    }
}

impl From<Cow<'static, str>> for OptionValue {
    fn from(value: Cow<'static, str>) -> OptionValue {
        OptionValue::Text(value.into_owned())
    }
}

/// A type that an option can have: `bool`, `usize` or `Cow<'static, str>`.
pub trait OptionType: Clone + Into<OptionValue> {
    /// Returns the contents of `value` if it has this type.
    fn from_value(value: &OptionValue) -> Option<Self>;
}

impl OptionType for bool {
    fn from_value(value: &OptionValue) -> Option<bool> {
        if let OptionValue::Bool(value) = value { Some(*value) } else { None }
    }
}

impl OptionType for usize {
    fn from_value(value: &OptionValue) -> Option<usize> {
        if let OptionValue::Number(value) = value { Some(*value) } else { None }
    }
}

impl OptionType for Cow<'static, str> {
    fn from_value(value: &OptionValue) -> Option<Self> {
        if let OptionValue::Text(value) = value { Some(value.clone().into()) } else { None }
    }
}

/// An option's name, type, default and help. It holds no value, so it can be a `const` beside its pass, which reads
/// the value with [`Context::get`](super::Context::get).
#[derive(Clone, Debug)]
pub struct PassOption<T> {
    pub(super) name: &'static str,
    pub(super) default: T,
    help: &'static str,
}

impl<T: OptionType> PassOption<T> {
    /// Creates an option from its `name`, its `default` value and one line of `help`.
    pub const fn new(name: &'static str, default: T, help: &'static str) -> PassOption<T> {
        PassOption { name, default, help }
    }

    pub(super) fn to_info(&self) -> OptionInfo {
        OptionInfo { name: self.name, default: self.default.clone().into(), help: self.help }
    }
}

/// An option as a registry lists it. Its type is that of its default.
#[derive(Clone, Debug)]
pub struct OptionInfo {
    pub name: &'static str,
    pub default: OptionValue,
    pub help: &'static str,
}
