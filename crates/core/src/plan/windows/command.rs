//! Windows hands a program one line of text, which the program splits into arguments itself.

/// The line that a C or Go program splits back into exactly these words.
pub fn command_line(words: impl IntoIterator<Item = impl AsRef<str>>) -> String {
    let words: Vec<_> = words.into_iter().map(|word| quote(word.as_ref())).collect();
    words.join(" ")
}

/// Quotes a word if needed. Backslashes are special only before a quotation mark, where they are read in pairs.
fn quote(word: &str) -> String {
    if !word.is_empty() && !word.contains([' ', '\t', '"']) {
        return word.to_owned();
    }
    let mut quoted = String::from('"');
    let mut backslashes = 0;
    for c in word.chars() {
        if c == '"' {
            quoted.push_str(&"\\".repeat(backslashes + 1));
        }
        quoted.push(c);
        backslashes = if c == '\\' { backslashes + 1 } else { 0 };
    }
    quoted + &"\\".repeat(backslashes) + "\""
}

/// The reverse of [`command_line`].
pub fn words(line: &str) -> Vec<String> {
    let mut words = Vec::new();
    let mut word = None::<String>;
    let mut backslashes = 0_usize;
    let mut is_quoted = false;
    for c in line.chars() {
        match c {
            ' ' | '\t' if !is_quoted => words.extend(word.take()),
            '"' => {
                let word = word.get_or_insert_default();
                word.truncate(word.len() - backslashes.div_ceil(2));
                match backslashes % 2 {
                    0 => is_quoted = !is_quoted,
                    _ => word.push(c),
                }
            }
            _ => word.get_or_insert_default().push(c),
        }
        backslashes = if c == '\\' { backslashes + 1 } else { 0 };
    }
    words.extend(word);
    words
}

/// Returns the first `%NAME%` that the service manager could expand as a variable. There is no way to escape one.
pub fn variable_in(line: &str) -> Option<&str> {
    let (_, rest) = line.split_once('%')?;
    let (between, _) = rest.rsplit_once('%')?;
    let in_name = |c: char| c.is_alphanumeric() || "_-.()".contains(c);
    between
        .split('%')
        .find(|name| !name.is_empty() && name.chars().all(in_name))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_words_that_need_it_are_quoted() {
        assert_eq!(
            command_line([r"C:\k\a.exe", "--b=", "", r"c d\", r#"e\"f"#]),
            r#"C:\k\a.exe --b= "" "c d\\" "e\\\"f""#
        );
    }

    #[test]
    fn a_line_splits_back_into_its_words() {
        let mut random = fastrand::Rng::with_seed(1);
        for _ in 0..2000 {
            let given = [0; 3].map(|_| {
                let length = random.usize(..6);
                (0..length)
                    .filter_map(|_| random.choice(['\\', '"', ' ', 'é']))
                    .collect::<String>()
            });
            assert_eq!(words(&command_line(&given)), given);
        }
    }

    #[test]
    fn percentages_are_not_variables() {
        assert_eq!(variable_in("memory<5%,nodefs<10% --a=7%"), None);
        assert_eq!(variable_in("a<5% --b=%Temp%"), Some("Temp"));
    }
}
