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
/// Compiling a chain of operators takes time by the square of its length.
const MAX_KIB: usize = 16;

/// A template's name is that of the file it becomes, with `.j2` added. A `.sh` file is used as it is.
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

    /// The text of a plain script. `name` is without `.sh`.
    pub fn script(&self, name: &str) -> Result<&str> {
        let file = format!("{name}.sh");
        let text = self
            .scripts
            .get(&file)
            .map(String::as_str)
            .or(embedded(&file));
        text.ok_or_else(|| anyhow::anyhow!("there is no script {file}"))
    }

    /// `name` is without `.j2`.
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
