//! This HTTP server on loopback records its requests, and fails when a test tells it to.

use std::collections::BTreeMap;
use std::io::{self, BufRead, BufReader, Read, Write};
use std::net::{SocketAddr, TcpListener, TcpStream};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex};
use std::thread::{self, JoinHandle};

#[derive(Clone, Debug)]
pub struct Received {
    pub method: String,
    pub path: String,
    /// The names of the headers are in lower case.
    pub headers: BTreeMap<String, String>,
    pub body: String,
}

#[derive(Clone)]
pub struct Response {
    pub status: u16,
    pub headers: Vec<(String, String)>,
    pub body: Arc<[u8]>,
}

pub enum Fault {
    /// The server sends this response instead.
    Answer(Response),
    /// The server closes the connection halfway through the body.
    Cut,
    /// The server sends half of the body, and then nothing until the client disconnects.
    Stall,
    /// The server changes a byte of the body.
    Corrupt,
    /// The server sends the whole body, whatever range was asked for.
    IgnoreRange,
}

type Handler = Box<dyn Fn(&Received) -> Response + Send + Sync>;

struct Shared {
    handler: Handler,
    faults: Mutex<Vec<(String, Fault)>>,
    requests: Mutex<Vec<Received>>,
    is_stopped: AtomicBool,
}

/// The server stops when it is dropped. It also acts as an HTTP proxy, whose tunnels all end at the
/// server itself.
pub struct Server {
    pub address: SocketAddr,
    shared: Arc<Shared>,
    listener: Option<JoinHandle<()>>,
}

impl Response {
    pub fn ok(body: impl AsRef<[u8]>) -> Self {
        Self {
            body: body.as_ref().into(),
            ..Self::status(200)
        }
    }

    pub fn status(status: u16) -> Self {
        Self {
            status,
            headers: Vec::new(),
            body: Arc::default(),
        }
    }

    pub fn with(mut self, name: &str, value: impl ToString) -> Self {
        self.headers.push((name.to_owned(), value.to_string()));
        self
    }
}

impl Server {
    pub fn start(handler: impl Fn(&Received) -> Response + Send + Sync + 'static) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let shared = Arc::new(Shared {
            handler: Box::new(handler),
            faults: Mutex::default(),
            requests: Mutex::default(),
            is_stopped: AtomicBool::new(false),
        });
        let address = listener.local_addr().unwrap();
        let serving = Arc::clone(&shared);
        let listener = thread::spawn(move || {
            for stream in listener.incoming().flatten() {
                if serving.is_stopped.load(Ordering::SeqCst) {
                    break;
                }
                let serving = Arc::clone(&serving);
                thread::spawn(move || serving.serve(&stream));
            }
        });
        Self {
            address,
            shared,
            listener: Some(listener),
        }
    }

    /// Serves the files below `folder`.
    pub fn of_folder(folder: std::path::PathBuf) -> Self {
        Self::start(move |request| {
            let file = std::fs::read(folder.join(request.path.trim_start_matches('/')));
            file.map_or(Response::status(404), Response::ok)
        })
    }

    pub fn url(&self) -> String {
        format!("http://{}", self.address)
    }

    /// Spoils one later request whose path ends in `end`. Faults are used up in the order given.
    pub fn fail(&self, end: &str, fault: Fault) {
        self.shared
            .faults
            .lock()
            .unwrap()
            .push((end.to_owned(), fault));
    }

    /// The requests so far whose paths end in `end`.
    pub fn requests(&self, end: &str) -> Vec<Received> {
        let mut all = self.shared.requests.lock().unwrap().clone();
        all.retain(|request| request.path.ends_with(end));
        all
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        self.shared.is_stopped.store(true, Ordering::SeqCst);
        let _ = TcpStream::connect(self.address);
        let _ = self.listener.take().map(JoinHandle::join);
    }
}

impl Shared {
    fn serve(&self, mut stream: &TcpStream) -> io::Result<()> {
        let request = read_request(&mut BufReader::new(stream))?;
        self.requests.lock().unwrap().push(request.clone());
        if request.method == "CONNECT" {
            stream.write_all(b"HTTP/1.1 200 OK\r\n\r\n")?;
            return self.serve(stream);
        }
        let fault = {
            let mut faults = self.faults.lock().unwrap();
            let position = faults
                .iter()
                .position(|(end, _)| request.path.ends_with(end));
            position
                .map(|position| faults.remove(position))
                .map(|(_, fault)| fault)
        };
        let mut response = match &fault {
            Some(Fault::Answer(response)) => response.clone(),
            _ => (self.handler)(&request),
        };
        let range = request.headers.get("range");
        if let Some(range) =
            range.filter(|_| response.status == 200 && !matches!(fault, Some(Fault::IgnoreRange)))
        {
            let from: usize = range
                .trim_matches(|c: char| !c.is_ascii_digit())
                .parse()
                .unwrap();
            let size = response.body.len();
            response.status = 206;
            response.body = response.body[from..].into();
            response = response.with("Content-Range", format!("bytes {from}-{}/{size}", size - 1));
        }
        let status = response.status;
        let size = response.body.len();
        let mut head =
            format!("HTTP/1.1 {status} X\r\nConnection: close\r\nContent-Length: {size}\r\n");
        for (name, value) in &response.headers {
            head += &format!("{name}: {value}\r\n");
        }
        stream.write_all((head + "\r\n").as_bytes())?;
        let (first, second) = response.body.split_at(size / 2);
        stream.write_all(first)?;
        match fault {
            Some(Fault::Cut) => Ok(()),
            Some(Fault::Stall) => io::copy(&mut stream, &mut io::sink()).map(drop),
            Some(Fault::Corrupt) => stream.write_all(&[&[second[0] ^ 1], &second[1..]].concat()),
            _ => stream.write_all(second),
        }
    }
}

fn read_request(reader: &mut impl BufRead) -> io::Result<Received> {
    let mut lines = reader.lines();
    let first = lines.next().ok_or(io::ErrorKind::UnexpectedEof)??;
    let [method, path, _] = first.split(' ').collect::<Vec<_>>()[..] else {
        return Err(io::ErrorKind::InvalidData.into());
    };
    let header = |line: io::Result<String>| {
        let line = line.ok()?;
        let (name, value) = line.split_once(": ")?;
        Some((name.to_lowercase(), value.to_owned()))
    };
    let headers: BTreeMap<_, _> = lines.map_while(header).collect();
    let size = headers
        .get("content-length")
        .map_or(0, |size| size.parse().unwrap());
    let body = io::read_to_string(reader.take(size))?;
    Ok(Received {
        method: method.to_owned(),
        path: path.to_owned(),
        headers,
        body,
    })
}
