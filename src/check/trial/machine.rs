//! One running machine: its process, the line to its agent, and its logs.

use std::fs::File;
use std::io::{self, BufRead, BufReader, Read, Write};
use std::os::unix::net::UnixStream;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::Result;
use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use nodebake_core::text::printable;
use nodebake_core::tool::{Running, Said};

use super::qemu::{Qemu, REMEDY};

const TICK: Duration = Duration::from_millis(100);
/// A guest could send a line without end.
const LONGEST_LINE: u64 = 2 << 20;

pub struct Machine {
    pub process: Running,
    control: Line,
    /// To qemu's guest agent, if the image has one.
    agent: Line,
    /// The last call's number and line. A guest that restarts is sent it again.
    call: (u32, String),
    pub has_greeted: bool,
    pub console: Log,
    pub journal: Log,
    /// What qemu itself has said.
    pub complaints: Log,
}

impl Machine {
    /// Its logs start with `stem`.
    pub fn start(mut qemu: Qemu, stem: &Path, may_outlive: bool) -> Result<Self> {
        let log = |kind: &str| Log::create(stem.with_extension(format!("{kind}.log")));
        let console = log("console")?;
        let journal = log("journal")?;
        let complaints = log("qemu")?;
        qemu.log_console(&console.path)?;
        qemu.log_port("nodebake.journal", &journal.path)?;
        let mut connect = |name| -> Result<Line> {
            let (ours, theirs) = UnixStream::pair()?;
            qemu.connect_port(name, theirs.into())?;
            ours.set_read_timeout(Some(TICK))?;
            Ok(Line(BufReader::new(ours), Vec::new()))
        };
        let control = connect("nodebake.control")?;
        let agent = connect("org.qemu.guest_agent.0")?;
        let output = File::options().append(true).open(&complaints.path)?;
        Ok(Self {
            process: Running::start_lasting(&mut qemu.command, REMEDY, output, may_outlive)?,
            control,
            agent,
            call: (0, String::new()),
            has_greeted: false,
            console,
            journal,
            complaints,
        })
    }

    /// Calls a function of `guest.sh`. No word may hold a line break.
    pub fn call(&mut self, words: &[&str]) -> Result<()> {
        let number = self.call.0 + 1;
        self.call = (
            number,
            format!("{number} {}\n", shlex::try_join(words.iter().copied())?),
        );
        if self.has_greeted {
            self.control.send(&self.call.1);
        }
        Ok(())
    }

    /// The answer to the last call, if it comes within a moment.
    pub fn answer(&mut self) -> Option<Said> {
        let line = self.control.receive()?;
        if line == "hello" {
            self.has_greeted = true;
            self.control.send(&self.call.1);
        }
        let (status, said) = line
            .strip_prefix(&format!("{} ", self.call.0))?
            .split_once(' ')?;
        let said = String::from_utf8_lossy(&BASE64_STANDARD.decode(said).ok()?).into_owned();
        Some(if status == "0" { Ok(said) } else { Err(said) })
    }

    /// Whether qemu's guest agent answers within a moment.
    pub fn ping_agent(&mut self) -> bool {
        self.agent.send("{\"execute\": \"guest-ping\"}\n");
        (0..20).any(|_| {
            self.agent
                .receive()
                .is_some_and(|line| line.contains("\"return\""))
        })
    }
}

/// A socket, and what has come of its next line.
struct Line(BufReader<UnixStream>, Vec<u8>);

impl Line {
    /// That qemu has ended is noticed elsewhere.
    fn send(&mut self, text: &str) {
        let _ = self.0.get_mut().write_all(text.as_bytes());
    }

    fn receive(&mut self) -> Option<String> {
        if let Ok(0) = (&mut self.0)
            .take(LONGEST_LINE)
            .read_until(b'\n', &mut self.1)
        {
            std::thread::sleep(TICK);
        }
        if self.1.last() != Some(&b'\n') && (self.1.len() as u64) < LONGEST_LINE {
            return None;
        }
        let line = std::mem::take(&mut self.1);
        Some(String::from_utf8_lossy(&line).trim_end_matches('\n').into())
    }
}

/// A file that qemu writes.
pub struct Log {
    pub path: PathBuf,
    file: File,
    /// The start of a line that has not ended.
    rest: Vec<u8>,
}

impl Log {
    fn create(path: PathBuf) -> io::Result<Self> {
        File::create(&path)?;
        Ok(Self {
            file: File::open(&path)?,
            path,
            rest: Vec::new(),
        })
    }

    /// The lines since the last call. One that has not ended, such as a prompt, comes each time.
    pub fn news(&mut self) -> io::Result<Vec<String>> {
        (&self.file)
            .take(LONGEST_LINE)
            .read_to_end(&mut self.rest)?;
        let lines = lines(&self.rest);
        let end = self.rest.iter().rposition(|byte| *byte == b'\n');
        self.rest.drain(..end.map_or(0, |end| end + 1));
        self.rest.truncate(LONGEST_LINE as usize);
        Ok(lines)
    }

    pub fn all(&self) -> Vec<String> {
        lines(&std::fs::read(&self.path).unwrap_or_default())
    }
}

/// Fit for a terminal, whatever the guest wrote.
pub fn lines(bytes: &[u8]) -> Vec<String> {
    let text = String::from_utf8_lossy(bytes);
    let text = console::strip_ansi_codes(&text);
    let lines = text
        .split(['\n', '\r'])
        .filter(|line| !line.trim().is_empty());
    lines
        .map(|line| printable(&line.replace('\t', " ")))
        .collect()
}
