//! Renders units, scripts and other text. The templates are embedded, and can be overridden by name.

pub mod quote;

use std::collections::BTreeMap;
use std::path::Path;

use anyhow::Result;
use include_dir::{Dir, include_dir};
use minijinja::syntax::SyntaxConfig;
use minijinja::value::Serde;
use minijinja::{AutoEscape, Environment, ErrorKind, UndefinedBehavior};
use nodebake_core::deep_stack::on_deep_stack;
use nodebake_core::error::{bad_input, did_you_mean, refuse};

/// One instruction, or 64 bytes of text made or read, takes one step. So this bounds memory too.
const MAX_STEPS: u64 = 200_000;
/// The limit on a template's size. The time to compile a chain of operators grows with the square
/// of its length.
const MAX_KIB: usize = 16;

const MAX_PARTS_DEPTH: usize = 10;

/// A template's name is that of the file it becomes, with `.j2` added. A `.sh` file is a plain script.
static EMBEDDED: [Dir; 2] = [
    include_dir!("$CARGO_MANIFEST_DIR/templates"),
    include_dir!("$CARGO_MANIFEST_DIR/windows"),
];

pub struct Templates {
    engine: Environment<'static>,
    has_overrides: bool,
    /// The scripts that the user has overridden, by their names.
    scripts: BTreeMap<String, String>,
}

impl Templates {
    pub fn new(overrides: Option<&Path>) -> Result<Self> {
        let mut engine = Environment::new();
        engine.set_syntax(
            SyntaxConfig::builder()
                .trim_blocks(true)
                .lstrip_blocks(true)
                .keep_trailing_newline(true)
                .build()?,
        );
        engine.set_undefined_behavior(UndefinedBehavior::Strict);
        engine.set_auto_escape_callback(|_| AutoEscape::None);
        engine.set_fuel(Some(MAX_STEPS));
        engine.set_debug(false);
        quote::add_filters(&mut engine);
        let mut scripts = BTreeMap::new();
        if let Some(folder) = overrides {
            on_deep_stack(|| add_overrides(&mut engine, &mut scripts, folder))?;
        }
        engine.set_loader(|name| Ok(embedded(name).map(str::to_owned)));
        Ok(Self {
            engine,
            has_overrides: overrides.is_some(),
            scripts,
        })
    }

    /// The name and the text of each plain script whose name starts with `prefix`.
    pub fn scripts(&self, prefix: &str) -> impl Iterator<Item = (&str, &str)> {
        let files = EMBEDDED.iter().flat_map(Dir::files);
        files.filter_map(move |file| {
            let name = file
                .path()
                .to_str()
                .filter(|name| name.starts_with(prefix) && name.ends_with(".sh"))?;
            let overridden = self.scripts.get(name).map(String::as_str);
            Some((name, overridden.or(file.contents_utf8())?))
        })
    }

    /// The text of a plain script, whose `name` is without `.sh`. Each part that it reads by a line
    /// `. ./PART.sh` stands in that line's place, so that the node gets one file, which an update replaces whole.
    pub fn script(&self, name: &str) -> Result<String> {
        let mut text = String::new();
        self.append_script(&mut text, &format!("{name}.sh"), 0)?;
        Ok(text)
    }

    fn append_script(&self, text: &mut String, file: &str, depth: usize) -> Result<()> {
        if depth > MAX_PARTS_DEPTH {
            refuse!(
                "--templates: the parts of a script source each other in a cycle, which includes {file}"
            );
        }
        let overridden = self.scripts.get(file).map(String::as_str);
        let Some(script) = overridden.or(embedded(file)) else {
            refuse!("--templates: a script reads ./{file}, and nodebake has no part of that name");
        };
        for line in script.lines() {
            match line
                .strip_prefix(". ./")
                .filter(|part| part.ends_with(".sh"))
            {
                Some(part) => self.append_script(text, part, depth + 1)?,
                None => text.extend([line, "\n"]),
            }
        }
        Ok(())
    }

    /// Renders the template `name`, which is given without `.j2`.
    pub fn render(&self, name: &str, values: &serde_json::Value) -> Result<String> {
        if self.has_overrides {
            on_deep_stack(|| self.render_here(name, values))
        } else {
            self.render_here(name, values)
        }
    }

    fn render_here(&self, name: &str, values: &serde_json::Value) -> Result<String> {
        let template = self.engine.get_template(&format!("{name}.j2"));
        template
            .and_then(|template| template.render(Serde(values)))
            .map_err(|error| match error.kind() {
                ErrorKind::OutOfFuel => bad_input!(
                    "template {name}.j2:{}: this takes more work than the limit of {MAX_STEPS} steps",
                    error.line().unwrap_or(1)
                ),
                _ => bad_input!("template {name}.j2: {error}"),
            })
    }
}

fn embedded(name: &str) -> Option<&'static str> {
    EMBEDDED
        .iter()
        .find_map(|dir| dir.get_file(name)?.contents_utf8())
}

fn add_overrides(
    engine: &mut Environment,
    scripts: &mut BTreeMap<String, String>,
    folder: &Path,
) -> Result<()> {
    let unreadable = |error| {
        bad_input!(
            "--templates {}: cannot read the folder: {error}",
            folder.display()
        )
    };
    for entry in std::fs::read_dir(folder).map_err(unreadable)? {
        let entry = entry.map_err(unreadable)?;
        let path = entry.path();
        let file_name = entry.file_name().to_string_lossy().into_owned();
        let name = format!("{}.j2", file_name.trim_end_matches(".j2"));
        if file_name.ends_with(".sh") && embedded(&file_name).is_some() {
            scripts.insert(file_name, nodebake_core::text::read(&path)?);
        } else if embedded(&name).is_some() {
            let text = nodebake_core::text::read(&path)?;
            if text.len() > MAX_KIB << 10 {
                refuse!(
                    "{}: it is larger than the limit of {MAX_KIB} KiB for a template",
                    path.display()
                );
            }
            engine
                .add_template_owned(name, text)
                .map_err(|error| bad_input!("{}: {error}", path.display()))?;
        } else if let Some(script) = script_named_like(&file_name) {
            refuse!(
                "{}: this is a plain script, not a template; start from nodebake's templates/{script}, and give your copy that name",
                path.display()
            );
        } else if file_name == name {
            let known = EMBEDDED.iter().flat_map(Dir::files);
            let nearest = did_you_mean(&name, known.filter_map(|file| file.path().to_str()));
            refuse!(
                "{}: nodebake has no template of this name to override{nearest}",
                path.display()
            );
        }
    }
    Ok(())
}

/// The plain script that has this file's name, apart from what follows the first dot.
fn script_named_like(file_name: &str) -> Option<String> {
    let stem = file_name.split('.').next()?;
    let script = format!("{stem}.sh");
    let is_template = file_name.ends_with(".j2") || file_name == stem;
    (is_template && embedded(&script).is_some()).then_some(script)
}
