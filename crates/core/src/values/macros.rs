//! Macros that declare a value which is written as text.

/// Gives a type with `FromStr` and `Display` its place in the spec and the schema, as text.
#[macro_export]
macro_rules! written_as_text {
    ($($type:ty),+) => {$(
        impl<'de> serde::Deserialize<'de> for $type {
            fn deserialize<D: serde::Deserializer<'de>>(reader: D) -> Result<Self, D::Error> {
                <String as serde::Deserialize>::deserialize(reader)?.parse().map_err(serde::de::Error::custom)
            }
        }

        impl serde::Serialize for $type {
            fn serialize<S: serde::Serializer>(&self, writer: S) -> Result<S::Ok, S::Error> {
                writer.collect_str(self)
            }
        }

        impl schemars::JsonSchema for $type {
            fn inline_schema() -> bool {
                true
            }

            fn schema_name() -> std::borrow::Cow<'static, str> {
                stringify!($type).into()
            }

            fn json_schema(_: &mut schemars::SchemaGenerator) -> schemars::Schema {
                schemars::json_schema!({"type": "string"})
            }
        }
    )+};
}

/// A wrapper with its own parser, which shows as what it wraps.
#[macro_export]
macro_rules! parsed {
    ($(#[$doc:meta])* $name:ident($inner:ty), $parse:expr) => {
        #[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, derive_more::Display)]
        $(#[$doc])*
        pub struct $name(pub $inner);

        impl std::str::FromStr for $name {
            type Err = String;

            fn from_str(text: &str) -> Result<Self, String> {
                let parse: fn(&str) -> Result<$inner, String> = $parse;
                parse(text).map(Self)
            }
        }

        $crate::written_as_text!($name);
    };
}

/// Text that passes `$valid`, and is otherwise refused as not being `$what`.
#[macro_export]
macro_rules! checked_text {
    ($(#[$doc:meta])* $name:ident, $what:literal, $valid:expr) => {
        $crate::parsed!(
            $(#[$doc])*
            #[derive(derive_more::Deref)]
            #[deref(forward)]
            $name(String),
            |text| {
                let valid: fn(&str) -> bool = $valid;
                if valid(text) {
                    Ok(text.to_owned())
                } else {
                    Err(format!("{text:?} is not {}", $what))
                }
            }
        );
    };
}

pub use {checked_text, parsed, written_as_text};
