//! Declares a section of the spec: its keys, with each one's default beside it.

/// Defines a section whose keys are all optional. A key without `= default` takes its type's
/// default.
macro_rules! section {
    ($(#[$meta:meta])* $name:ident { $($(#[$doc:meta])* $key:ident: $type:ty $(= $default:expr)?),* $(,)? }) => {
        $crate::spec::section::record! {
            $(#[$meta])*
            #[serde(default)]
            $name { $($(#[$doc])* $key: $type),* }
        }

        #[allow(clippy::derivable_impls, reason = "only some sections name a default")]
        impl Default for $name {
            fn default() -> Self {
                Self { $($key: $crate::spec::section::section!(@default $($default)?)),* }
            }
        }
    };
    (@default) => { Default::default() };
    (@default $default:expr) => { $default };
}

/// A section that has required keys, and so no default.
macro_rules! record {
    ($(#[$meta:meta])* $name:ident { $($(#[$doc:meta])* $key:ident: $type:ty),* $(,)? }) => {
        #[derive(Clone, Debug, PartialEq, serde::Serialize, serde::Deserialize, schemars::JsonSchema)]
        $(#[$meta])*
        #[serde(rename_all = "camelCase", deny_unknown_fields)]
        pub struct $name {
            $($(#[$doc])* pub $key: $type),*
        }
    };
}

pub(crate) use {record, section};
