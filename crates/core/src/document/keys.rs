//! The keys that lead to a value: matching them, and showing them.

/// Whether `keys` start with a pattern such as `files.*.source`.
pub fn starts_as(keys: &[String], pattern: &str) -> bool {
    let mut keys = keys.iter();
    pattern.split('.').all(|wanted| {
        keys.next()
            .is_some_and(|key| wanted == "*" || wanted == key)
    })
}

/// Keys as `--set` takes them: `nodes["w1.example.org"].files[0].path`.
pub fn display_keys<S: AsRef<str>>(keys: impl IntoIterator<Item = S>) -> String {
    let mut path = String::new();
    for key in keys {
        let key = key.as_ref();
        path += &if key.parse::<usize>().is_ok() {
            format!("[{key}]")
        } else if key.is_empty() || key.contains(|c: char| ".[]= \"".contains(c) || c.is_control())
        {
            format!("[{key:?}]")
        } else if path.is_empty() {
            key.to_owned()
        } else {
            format!(".{key}")
        };
    }
    path
}
