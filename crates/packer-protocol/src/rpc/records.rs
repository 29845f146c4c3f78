//! Go's structs, as MessagePack maps.

use rmpv::Value;

/// A Go struct.
pub fn record<'a>(fields: impl IntoIterator<Item = (&'a str, Value)>) -> Value {
    let fields = fields.into_iter();
    Value::Map(fields.map(|(name, value)| (name.into(), value)).collect())
}

pub fn field<'a>(record: &'a Value, name: &str) -> Option<&'a Value> {
    let mut fields = record.as_map()?.iter();
    let (_, value) = fields.find(|(key, _)| key.as_str() == Some(name))?;
    Some(value)
}
