//! Splits a text into the blocks between its BEGIN and END lines, as PEM and OpenPGP write them.
//!
//! The usual readers pass over a block that has lost a line, so a file would lose a key in silence.

const BEGIN: &str = "-----BEGIN ";
const END: &str = "-----END ";
const DASHES: &str = "-----";

pub struct Block<'a> {
    /// The words after BEGIN, such as `CERTIFICATE`.
    pub label: &'a str,
    /// The text between the BEGIN and END lines.
    pub body: &'a str,
    pub position: Position,
}

/// Where a block is in its file. Both numbers start at 1.
#[derive(Clone, Copy, derive_more::Display)]
#[display("block {number}, at line {line},")]
pub struct Position {
    number: usize,
    line: usize,
}

/// Returns every block, or the position of the first that is cut short.
pub fn blocks(text: &str) -> Result<Vec<Block<'_>>, Position> {
    let mut found = Vec::new();
    let mut rest = text;
    let mut line = 1;
    loop {
        let (before, block) = rest.split_at(rest.find(BEGIN).unwrap_or(rest.len()));
        let number = found.len() + 1;
        let position_after = |text: &str| Position {
            number,
            line: line + text.matches('\n').count(),
        };
        if let Some((start, _)) = before.split_once(END) {
            return Err(position_after(start));
        }
        let position = position_after(before);
        let Some(block) = block.strip_prefix(BEGIN) else {
            let last_line = before.rsplit('\n').next().unwrap_or_default();
            let is_cut_in_begin = !last_line.is_empty() && BEGIN.starts_with(last_line);
            return if is_cut_in_begin {
                Err(position)
            } else {
                Ok(found)
            };
        };
        let (label, inside) = block.split_once(DASHES).ok_or(position)?;
        let (body, after) = inside
            .split_once(&format!("{END}{label}{DASHES}"))
            .ok_or(position)?;
        if body.contains(DASHES) {
            return Err(position);
        }
        line = position.line + body.matches('\n').count();
        rest = after;
        found.push(Block {
            label,
            body,
            position,
        });
    }
}

impl Block<'_> {
    /// The block alone, with its BEGIN and END on lines of their own.
    pub fn text(&self) -> String {
        let Self { label, body, .. } = self;
        format!(
            "{BEGIN}{label}{DASHES}{}\n{END}{label}{DASHES}\n",
            body.trim_end()
        )
    }
}
