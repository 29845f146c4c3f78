//! The part of Packer's Go templates that variable files use: pipelines of text functions.

use anyhow::Result;

const MAX_PARENTHESES: usize = 8;

/// What a template can ask while one key is being expanded.
pub trait Context {
    fn fault(&self, cause: &str) -> anyhow::Error;

    fn user(&self, name: &str) -> Result<String>;

    fn env(&self, name: &str) -> String;

    /// Counts text of this size against the limit, before the text is made. Even empty text costs
    /// something.
    fn reserve(&self, bytes: usize) -> Result<()>;
}

pub fn expand<'a>(mut rest: &'a str, context: &'a dyn Context) -> Result<String> {
    context.reserve(rest.len())?;
    let mut text = String::new();
    while let Some((before, action)) = rest.split_once("{{") {
        let trimmed = action.strip_prefix("- ");
        text += if trimmed.is_some() {
            before.trim_end()
        } else {
            before
        };
        let mut parser = Parser {
            rest: trimmed.unwrap_or(action),
            context,
        };
        text += &parser.pipeline(0)?;
        rest = if parser.eat("-}}") {
            parser.rest.trim_start()
        } else if parser.eat("}}") {
            parser.rest
        } else {
            return Err(parser.malformed());
        };
    }
    Ok(text + rest)
}

struct Parser<'a> {
    rest: &'a str,
    context: &'a dyn Context,
}

impl<'a> Parser<'a> {
    fn malformed(&self) -> anyhow::Error {
        self.context.fault("cannot read this template; write a reference as {{user `name`}}, or write the value out")
    }

    fn eat(&mut self, mark: &str) -> bool {
        self.rest = self.rest.trim_start();
        (self.rest.strip_prefix(mark).map(|rest| self.rest = rest)).is_some()
    }

    fn take(&mut self, belongs: fn(char) -> bool) -> &'a str {
        let start = self.rest.trim_start();
        self.rest = start.trim_start_matches(belongs);
        start.strip_suffix(self.rest).unwrap_or_default()
    }

    /// Each command's result is the next one's last argument.
    fn pipeline(&mut self, depth: usize) -> Result<String> {
        let mut piped = None;
        loop {
            let function = self.take(|c| c.is_ascii_alphabetic() || c == '_');
            let mut arguments = Vec::new();
            while let Some(argument) = self.argument(depth)? {
                self.context.reserve(argument.len())?;
                arguments.push(argument);
            }
            arguments.extend(piped);
            let result = self.call(function, &arguments)?;
            self.context.reserve(result.len())?;
            if !self.eat("|") {
                return Ok(result);
            }
            piped = Some(result);
        }
    }

    fn argument(&mut self, depth: usize) -> Result<Option<String>> {
        if self.eat("(") {
            if depth >= MAX_PARENTHESES {
                return Err(self.malformed());
            }
            let value = self.pipeline(depth + 1)?;
            return self
                .eat(")")
                .then_some(Some(value))
                .ok_or_else(|| self.malformed());
        }
        if self.eat("`") {
            let (text, rest) = self.rest.split_once('`').ok_or_else(|| self.malformed())?;
            self.rest = rest;
            return Ok(Some(text.to_owned()));
        }
        if self.rest.starts_with('"') {
            // Go's escapes are JSON's, as far as names and separators need them.
            let mut strings = serde_json::Deserializer::from_str(self.rest).into_iter::<String>();
            let text = strings
                .next()
                .and_then(Result::ok)
                .ok_or_else(|| self.malformed())?;
            self.rest = self.rest.get(strings.byte_offset()..).unwrap_or_default();
            return Ok(Some(text));
        }
        if self.rest.starts_with("-}}") {
            return Ok(None);
        }
        let number = self.take(|c| c.is_ascii_digit() || c == '-');
        Ok((!number.is_empty()).then(|| number.to_owned()))
    }

    fn call(&self, function: &str, arguments: &[String]) -> Result<String> {
        let number = |text: &str| text.parse::<i64>().map_err(|_| self.malformed());
        let replace = |text: &str, old: &str, new: &str, count: i64| {
            let count = usize::try_from(count).unwrap_or(usize::MAX);
            let matches = text.matches(old).take(count).count();
            self.context.reserve(matches.saturating_mul(new.len()))?;
            Ok(text.replacen(old, new, count))
        };
        match (function, arguments) {
            ("", [text]) => Ok(text.clone()),
            ("user", [name]) => self.context.user(name),
            ("env", [name]) => Ok(self.context.env(name)),
            ("lower", [text]) => Ok(text.to_lowercase()),
            ("upper", [text]) => Ok(text.to_uppercase()),
            ("replace", [old, new, count, text]) => replace(text, old, new, number(count)?),
            ("replace_all", [old, new, text]) => replace(text, old, new, -1),
            ("split", [text, separator, index]) => (usize::try_from(number(index)?).ok())
                .and_then(|index| text.split(separator.as_str()).nth(index))
                .map(str::to_owned)
                .ok_or_else(|| self.context.fault("`split` has no part at that index")),
            ("", _) => Err(self.malformed()),
            _ => Err(self.context.fault(&format!(
                "nodebake cannot evaluate this use of `{function}`; write the value out"
            ))),
        }
    }
}
