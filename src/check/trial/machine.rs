//! One running machine: its process, the connection to its agent, and its logs.

use std::fs::File;
use std::io::{self, BufRead, BufReader, Read, Write};
use std::os::unix::net::UnixStream;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::Result;
use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use nodebake_core::text::printable;
use nodebake_core::tool::{Process, ToolOutput};

use super::qemu::Qemu;

const TICK: Duration = Duration::from_millis(100);
/// The limit on a line's length in bytes, as a guest could send an endless line.
const LONGEST_LINE: u64 = 2 << 20;

pub struct Machine {
    pub process: Process,
    control: Port,
    /// The port of qemu's guest agent, if the image has one.
    agent: Port,
    /// The latest call, which is sent again if the guest restarts.
    last_call: Call,
    pub has_greeted: bool,
    pub console: Log,
    pub journal: Log,
    /// The output of qemu itself.
    pub complaints: Log,
}

#[derive(Default)]
struct Call {
    number: u32,
    line: String,
}

impl Machine {
    /// Starts qemu. The paths of the machine's logs start with `stem`.
    pub fn start(mut qemu: Qemu, stem: &Path, may_outlive: bool) -> Result<Self> {
        let log = |kind: &str| Log::create(stem.with_extension(format!("{kind}.log")));
        let console = log("console")?;
        let journal = log("journal")?;
        let complaints = log("qemu")?;
        qemu.log_console(&console.path)?;
        qemu.log_port("nodebake.journal", &journal.path)?;
        let mut connect = |name| -> Result<Port> {
            let (ours, theirs) = UnixStream::pair()?;
            qemu.connect_port(name, theirs.into())?;
            ours.set_read_timeout(Some(TICK))?;
            Ok(Port {
                socket: BufReader::new(ours),
                partial: Vec::new(),
            })
        };
        let control = connect("nodebake.control")?;
        let agent = connect("org.qemu.guest_agent.0")?;
        let output = File::options().append(true).open(&complaints.path)?;
        Ok(Self {
            process: Process::start_lasting(&mut qemu.command, qemu.remedy, output, may_outlive)?,
            control,
            agent,
            last_call: Call::default(),
            has_greeted: false,
            console,
            journal,
            complaints,
        })
    }

    /// Calls a function of `guest.sh`. No word may hold a line break.
    pub fn call(&mut self, words: &[&str]) -> Result<()> {
        let number = self.last_call.number + 1;
        let line = format!("{number} {}\n", shlex::try_join(words.iter().copied())?);
        self.last_call = Call { number, line };
        if self.has_greeted {
            self.control.send(&self.last_call.line);
        }
        Ok(())
    }

    /// Returns the answer to the last call, if it arrives within one `TICK`.
    pub fn answer(&mut self) -> Option<ToolOutput> {
        let line = self.control.receive()?;
        if line == "hello" {
            self.has_greeted = true;
            self.control.send(&self.last_call.line);
        }
        let (status, said) = line
            .strip_prefix(&format!("{} ", self.last_call.number))?
            .split_once(' ')?;
        let said = String::from_utf8_lossy(&BASE64_STANDARD.decode(said).ok()?).into_owned();
        Some(if status == "0" { Ok(said) } else { Err(said) })
    }

    /// The journal's last line, or the console's while there is no journal.
    pub fn last_logged(&self) -> String {
        let line = self.journal.all().pop();
        line.or_else(|| self.console.all().pop())
            .unwrap_or_default()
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

/// A connection to a serial port of the guest.
struct Port {
    socket: BufReader<UnixStream>,
    /// The start of a line that has not ended.
    partial: Vec<u8>,
}

impl Port {
    /// Sends `text`. A failed write is ignored, as `Watch` notices that qemu has exited.
    fn send(&mut self, text: &str) {
        let _ = self.socket.get_mut().write_all(text.as_bytes());
    }

    fn receive(&mut self) -> Option<String> {
        if let Ok(0) = (&mut self.socket)
            .take(LONGEST_LINE)
            .read_until(b'\n', &mut self.partial)
        {
            std::thread::sleep(TICK);
        }
        if self.partial.last() != Some(&b'\n') && (self.partial.len() as u64) < LONGEST_LINE {
            return None;
        }
        let line = std::mem::take(&mut self.partial);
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

    /// Returns the lines since the last call. An unfinished line, such as a prompt, is returned each time.
    pub fn new_lines(&mut self) -> io::Result<Vec<String>> {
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

/// Splits a guest's output into lines that are safe to print on a terminal.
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
