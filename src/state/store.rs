//! The state directory. All of the state is one file, so every change is one atomic rename.

use std::fs::{self, DirBuilder, File, TryLockError};
use std::io::{ErrorKind, Write};
use std::os::unix::fs::{DirBuilderExt, MetadataExt, OpenOptionsExt, PermissionsExt};
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use anyhow::{Context, Result};

use super::fingerprints::Fingerprints;
use super::{FORMAT_VERSIONS, State};
use crate::document::versioned_json;
use crate::error::{bad_input, refuse};
use crate::publish;
use crate::report::Reporter;
use crate::spec::Spec;

#[derive(Clone, Debug, Default, clap::Args)]
#[command(next_help_heading = "State")]
pub struct StateOptions {
    /// Where CAs, certificates and the token are kept [default: .nodebake beside the spec]
    #[arg(long, value_name = "DIR")]
    pub state: Option<PathBuf>,

    /// Fail if there is no state yet, so that a pipeline never makes a second CA
    #[arg(long)]
    pub require_state: bool,

    /// Never write the state, and fail if it lacks something
    #[arg(long)]
    pub read_only_state: bool,

    /// Take the spec's name, subnets, members and versions, although the state remembers others
    #[arg(long)]
    pub accept_changes: bool,
}

pub struct Store {
    dir: PathBuf,
    options: StateOptions,
    fingerprints: Fingerprints,
}

/// The state in memory, while its lock is held. Dropped, it leaves the stored state as it was.
pub struct Change<'a> {
    pub state: State,
    lock: Lock<'a>,
    had_ca: bool,
    report: &'a dyn Reporter,
}

struct Lock<'a> {
    store: &'a Store,
    made_dir: bool,
    _file: File,
}

impl Change<'_> {
    pub fn commit(mut self) -> Result<State> {
        self.report.warnings().check()?;
        self.state.version = *FORMAT_VERSIONS.end();
        let store = self.lock.store;
        (store.make_private().and_then(|()| store.write(&self.state)))
            .with_context(|| format!("writing the state in {}", store.dir.display()))?;
        if !self.had_ca && !self.state.authorities.is_empty() {
            self.report.notice(&format!(
                "made the CA of a new cluster in {}; back that folder up, and keep it secret",
                store.dir.display()
            ));
        }
        store.leave_fingerprints(&self.state, self.report);
        Ok(self.state)
    }
}

impl Drop for Lock<'_> {
    fn drop(&mut self) {
        if self.made_dir && !self.store.file().exists() {
            let _ = fs::remove_file(self.store.dir.join("lock"));
            let _ = fs::remove_dir(&self.store.dir);
        }
    }
}

impl Store {
    pub fn new(options: &StateOptions, spec: &Spec) -> Self {
        let dir = options
            .state
            .clone()
            .unwrap_or_else(|| spec.host_path(".nodebake"));
        Self {
            dir,
            options: options.clone(),
            fingerprints: Fingerprints::of(spec),
        }
    }

    pub fn dir(&self) -> &Path {
        &self.dir
    }

    pub fn is_read_only(&self) -> bool {
        self.options.read_only_state
    }

    pub fn accepts_changes(&self) -> bool {
        self.options.accept_changes
    }

    pub fn file(&self) -> PathBuf {
        self.dir.join("state.json")
    }

    /// `None` when there is no state yet.
    pub fn read(&self) -> Result<Option<State>> {
        let file = self.file();
        let name = file.display().to_string();
        let bytes = match fs::read(&file) {
            Ok(bytes) => bytes,
            Err(error) if error.kind() != ErrorKind::NotFound => {
                refuse!("{name}: cannot read the state: {error}")
            }
            Err(_) if self.options.require_state || self.options.read_only_state => {
                return Err(self.missing());
            }
            Err(_) => return Ok(None),
        };
        let remedy = "restore it from a backup, as a new one would be another cluster's";
        versioned_json(&bytes, FORMAT_VERSIONS, &name, "the state", remedy).map(Some)
    }

    pub fn read_existing(&self) -> Result<State> {
        self.read()?.ok_or_else(|| self.missing())
    }

    /// Refuses another cluster's state, and the lack of this one's.
    pub fn check_cluster(&self) -> Result<()> {
        self.read_checked().map(drop)
    }

    fn read_checked(&self) -> Result<State> {
        let (known, state) = (self.fingerprints.read()?, self.read()?.unwrap_or_default());
        known
            .check(&state, &self.dir, self.accepts_changes())
            .map(|()| state)
    }

    /// The nodes are good without them, so a folder that cannot be written is no failure.
    pub fn leave_fingerprints(&self, state: &State, report: &dyn Reporter) {
        let path = self.fingerprints.path.display();
        match (!self.is_read_only()).then(|| self.fingerprints.note(state)) {
            Some(Ok(true)) => report.notice(&format!(
                "{path} has the fingerprints of the cluster's CAs; commit it"
            )),
            Some(Err(error)) => report.notice(&format!(
                "the CAs' fingerprints are not noted in {path}: {error:#}"
            )),
            Some(Ok(false)) | None => {}
        }
    }

    fn missing(&self) -> anyhow::Error {
        bad_input!(
            "{}: there is no state here; restore it, name it with --state, or start a new cluster with `nodebake certs issue`",
            self.dir.display()
        )
    }

    /// Waits for the state's lock, and reads the state anew.
    pub fn change<'a>(&'a self, report: &'a dyn Reporter) -> Result<Change<'a>> {
        let dir = self.dir.display();
        if self.options.read_only_state {
            refuse!(
                "{dir}: the state would have to change, but --read-only-state is set; run `nodebake certs issue` on it first"
            );
        }
        let started = Instant::now();
        let mut has_told = false;
        loop {
            report.cancellation().check()?;
            let locked = self.try_lock();
            if let Some(lock) = locked.with_context(|| format!("locking the state in {dir}"))? {
                let state = self.read_checked()?;
                let had_ca = !state.authorities.is_empty();
                return Ok(Change {
                    state,
                    lock,
                    had_ca,
                    report,
                });
            }
            if !has_told && started.elapsed() > Duration::from_secs(2) {
                has_told = true;
                report.notice(&format!(
                    "waiting for another run that is changing the state in {dir}"
                ));
            }
            std::thread::sleep(Duration::from_millis(20));
        }
    }

    /// The lock makes one name enough for the draft, so the next write replaces a killed run's.
    fn write(&self, state: &State) -> Result<()> {
        let draft = self.dir.join("state.json.new");
        let _ = fs::remove_file(&draft);
        let publish = || {
            let mut file = publish::create(&draft, true)?;
            file.write_all(&serde_json::to_vec_pretty(state)?)?;
            publish::publish_file(&draft, &self.file(), true)
        };
        publish().inspect_err(|_| drop(fs::remove_file(&draft)))
    }

    /// `None` while another run holds it, or if that run has just taken its new folder away.
    fn try_lock(&self) -> Result<Option<Lock<'_>>> {
        fs::create_dir_all(publish::parent(&self.dir))?;
        let made_dir = match DirBuilder::new().mode(0o700).create(&self.dir) {
            Err(error) if error.kind() != ErrorKind::AlreadyExists => return Err(error.into()),
            made => made.is_ok(),
        };
        let path = self.dir.join("lock");
        let file = match File::options()
            .create(true)
            .append(true)
            .mode(0o600)
            .open(&path)
        {
            Err(error)
                if error.kind() == ErrorKind::NotFound
                    && !self.dir.is_symlink()
                    && !path.is_symlink() =>
            {
                return Ok(None);
            }
            opened => opened?,
        };
        match file.try_lock() {
            Err(TryLockError::WouldBlock) => return Ok(None),
            locked => locked?,
        }
        let inode = file.metadata()?.ino();
        let is_current = path.metadata().is_ok_and(|it| it.ino() == inode);
        Ok(is_current.then(|| Lock {
            store: self,
            made_dir,
            _file: file,
        }))
    }

    /// A folder that holds other things, as with `--state .`, keeps its mode and its place in git.
    fn make_private(&self) -> Result<()> {
        // A run that was killed here, or found the disk full, has left these two empty.
        let is_ours = fs::read_dir(&self.dir)?.flatten().all(|entry| {
            ["lock", ".gitignore"]
                .map(Some)
                .contains(&entry.file_name().to_str())
                && entry.metadata().is_ok_and(|it| it.len() == 0)
        });
        if is_ours {
            fs::set_permissions(&self.dir, fs::Permissions::from_mode(0o700))?;
            fs::write(self.dir.join(".gitignore"), "*\n")?;
        }
        Ok(())
    }
}
