//! Answers the requests of `connection.py`.

use std::fs::File;
use std::io::{BufRead, BufReader, Write};
use std::os::unix::net::UnixStream;
use std::path::PathBuf;

use anyhow::{Context, Result};
use base64::Engine as _;
use base64::prelude::BASE64_STANDARD;
use nodebake_core::plan::{Content, HostFile};
use nodebake_core::rootfs::ReadFs;
use serde::Deserialize;
use serde_json::{Value, json};

use crate::guestfs::chroot::Session;

#[derive(Deserialize)]
#[serde(tag = "action", rename_all = "lowercase")]
enum Request {
    Run { command: String, stdin: String },
    Put { host: PathBuf, image: PathBuf },
    Fetch { image: PathBuf, host: PathBuf },
}

/// Answers one request. Its failure is for Ansible to report, with the task that it belongs to.
pub fn answer(mut stream: &UnixStream, session: &Session) {
    let answer = read(stream).and_then(|request| carry_out(request, session));
    let answer = answer.unwrap_or_else(|error| json!({"error": format!("{error:#}")}));
    // A task that has timed out no longer listens.
    let _ = stream.write_all(format!("{answer}\n").as_bytes());
}

fn read(stream: &UnixStream) -> Result<Request> {
    let mut line = String::new();
    BufReader::new(stream).read_line(&mut line)?;
    Ok(serde_json::from_str(&line)?)
}

fn carry_out(request: Request, session: &Session) -> Result<Value> {
    let chroot = session.chroot;
    match request {
        Request::Run { command, stdin } => {
            let finished = session.run(&command, &BASE64_STANDARD.decode(stdin)?)?;
            return Ok(json!({
                "status": finished.status,
                "stdout": BASE64_STANDARD.encode(finished.stdout),
                "stderr": BASE64_STANDARD.encode(finished.stderr),
            }));
        }
        Request::Put { host, image } => {
            let metadata =
                (host.metadata()).with_context(|| format!("reading {}", host.display()))?;
            let content = Content::Host(HostFile::new(host, &metadata));
            let path = chroot.real_path(image)?;
            chroot.appliance.put(&path, &content, &drop)?;
        }
        Request::Fetch { image, host } => {
            let mut file =
                File::create(&host).with_context(|| format!("writing {}", host.display()))?;
            chroot
                .files()
                .copy_out(&chroot.real_path(image)?, &mut file)?;
        }
    }
    Ok(json!({}))
}
