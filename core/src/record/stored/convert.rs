//! Helpers for converting between stored and in-memory types.

use litemap::LiteMap;

/// Converts each item, into a vector with no spare capacity. `collect` could reuse the source's larger allocation.
pub fn list<T: Into<U>, U>(items: impl IntoIterator<Item = T, IntoIter: ExactSizeIterator>) -> Vec<U> {
    let items = items.into_iter();
    let mut converted = Vec::with_capacity(items.len());
    converted.extend(items.map(Into::into));
    converted
}

/// Converts each key and value, into a map with no spare capacity.
pub fn map<K: Into<L>, V: Into<W>, L: Ord, W>(len: usize, pairs: impl IntoIterator<Item = (K, V)>) -> LiteMap<L, W> {
    let mut converted = LiteMap::with_capacity(len);
    for (key, value) in pairs {
        converted.insert(key.into(), value.into());
    }
    converted
}

pub fn is_false(value: &bool) -> bool {
    !value
}

/// Defines a stored enum without fields, and its conversions to and from the in-memory enum with the same variants.
///
/// If an in-memory variant is renamed, write that enum's conversions out instead of renaming the stored variant.
macro_rules! stored_enum {
    ($(#[$attribute:meta])* $stored:ident for $memory:ty { $($variant:ident),+ $(,)? }) => {
        #[derive(serde::Serialize, serde::Deserialize)]
        $(#[$attribute])*
        pub enum $stored {
            $($variant),+
        }

        impl From<$memory> for $stored {
            fn from(value: $memory) -> Self {
                match value {
                    $(<$memory>::$variant => Self::$variant),+
                }
            }
        }

        impl From<$stored> for $memory {
            fn from(value: $stored) -> Self {
                match value {
                    $($stored::$variant => Self::$variant),+
                }
            }
        }
    };
}

/// Defines a stored struct whose fields have the same types in memory, and its conversions.
macro_rules! stored_struct {
    ($stored:ident for $memory:path { $($field:ident: $type:ty),+ $(,)? }) => {
        #[derive(serde::Serialize, serde::Deserialize)]
        #[serde(rename_all = "camelCase")]
        pub struct $stored {
            $($field: $type),+
        }

        impl From<&$memory> for $stored {
            fn from(value: &$memory) -> Self {
                let $memory { $($field),+ } = value.clone();
                Self { $($field),+ }
            }
        }

        impl From<$stored> for $memory {
            fn from(value: $stored) -> Self {
                Self { $($field: value.$field),+ }
            }
        }
    };
}

pub(super) use stored_enum;
pub(super) use stored_struct;
