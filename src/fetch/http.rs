//! One HTTP request, with its redirects. Failures that are worth a retry are [`Transient`].

use std::io;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use ::url::Url;
use anyhow::{Result, anyhow, bail, ensure};
use derive_more::{Display, Error};
use nodebake_core::report::{Cancellation, Reporter};
use ureq::http::StatusCode;
use ureq::tls::{Certificate, RootCerts, TlsConfig};
use ureq::{Agent, Body, Proxy};

use super::cache::{Encoded, PendingDownload};
use super::retry::{Attempt, Transient, retry_after, retrying_with_progress};
use super::{url, waiting};

const MAX_REDIRECTS: usize = 10;
const MAX_DOCUMENT_MIB: u64 = 4;
const TIMEOUT: Duration = Duration::from_secs(30);

type Response = ureq::http::Response<Body>;

pub struct Http<'a> {
    agent: Agent,
    pub report: &'a dyn Reporter,
    /// `done` and `total` count the bytes received and announced, over all downloads.
    done: AtomicU64,
    total: AtomicU64,
}

/// One request. It has no `Debug`, as it may hold a secret.
#[derive(Clone, Copy, Default)]
pub struct Call<'a> {
    pub url: &'a str,
    pub accept: Option<&'a str>,
    /// This header is sent only to the origin of `url`.
    pub authorization: Option<&'a str>,
    /// A form makes the request a POST, which follows no redirect.
    pub form: Option<&'a [(&'a str, &'a str)]>,
    /// The first byte of the content to ask for.
    pub offset: u64,
}

pub struct Reply {
    response: Response,
    /// The URL that was asked for, without its secrets.
    shown: String,
    /// Whether the reply came from the origin that was asked, and not from one that a redirect led
    /// to.
    pub is_same_origin: bool,
    cancellation: Cancellation,
}

/// An HTTP error status that a retry will not change, such as 404.
#[derive(Debug, Display, Error)]
#[display("{shown} answers {status}")]
pub struct Refused {
    pub status: StatusCode,
    shown: String,
}

impl<'a> Call<'a> {
    pub fn get(url: &'a str) -> Self {
        Self {
            url,
            ..Self::default()
        }
    }
}

impl<'a> Http<'a> {
    pub fn new(private_roots: Vec<Vec<u8>>, report: &'a dyn Reporter) -> Self {
        let native = rustls_native_certs::load_native_certs().certs;
        let private = private_roots.iter().map(Vec::as_slice);
        let roots = native.iter().map(|der| &der[..]).chain(private);
        let roots = roots.map(|der| Certificate::from_der(der).to_owned());
        #[allow(
            deprecated,
            reason = "it lacks only post-quantum key exchange, and certificates use ring already"
        )]
        let provider = Arc::new(rustls::crypto::ring::default_provider());
        let tls = TlsConfig::builder()
            .root_certs(RootCerts::from(roots))
            .unversioned_rustls_crypto_provider(provider);
        let config = Agent::config_builder()
            .tls_config(tls.build())
            .user_agent(concat!("nodebake/", env!("CARGO_PKG_VERSION")))
            .http_status_as_error(false)
            .max_redirects(0)
            .proxy(None)
            .timeout_connect(Some(TIMEOUT))
            .timeout_per_read(Some(TIMEOUT))
            .timeout_per_write(Some(TIMEOUT));
        Self {
            agent: config.build().new_agent(),
            report,
            done: AtomicU64::new(0),
            total: AtomicU64::new(0),
        }
    }

    pub fn send(&self, mut call: Call) -> Result<Reply> {
        let shown = url::shown(call.url).to_owned();
        let mut uri = url::parse(call.url)?;
        let first = uri.origin();
        let authorization = call.authorization;
        for _ in 0..=MAX_REDIRECTS {
            let is_same_origin = uri.origin() == first;
            call.authorization = authorization.filter(|_| is_same_origin);
            let place = if is_same_origin {
                shown.clone()
            } else {
                format!("{shown}, at {}", uri.origin().ascii_serialization())
            };
            let proxy = url::proxy(&uri)?;
            let place = match &proxy {
                Some(proxy) => format!(
                    "{place}, through the proxy {}:{} that the environment names",
                    proxy.host(),
                    proxy.port()
                ),
                None => place,
            };
            let response = self.send_once(&uri, proxy, call)?;
            let response = response.map_err(|error| explain(&place, &error))?;
            let is_redirect = response.status().is_redirection() && call.form.is_none();
            let Some(location) = header(&response, "location").filter(|_| is_redirect) else {
                return Ok(Reply {
                    response,
                    shown,
                    is_same_origin,
                    cancellation: self.report.cancellation().clone(),
                });
            };
            let next = url::follow(&uri, location)?;
            ensure!(
                url::is_secure(&next) || !url::is_secure(&uri),
                "{shown} redirects from HTTPS to plain HTTP, which is not followed"
            );
            uri = next;
        }
        bail!("{shown} redirects more than {MAX_REDIRECTS} times")
    }

    /// Whether the server answers a TLS handshake with something other than TLS, such as plain
    /// HTTP.
    pub fn is_plain(&self, secure_url: &Url) -> bool {
        let error = self.send_once(secure_url, None, Call::default());
        let error = error.ok().and_then(Result::err);
        matches!(
            error.as_ref().and_then(tls_fault),
            Some(rustls::Error::InvalidMessage(_))
        )
    }

    fn send_once(
        &self,
        uri: &Url,
        proxy: Option<Proxy>,
        call: Call,
    ) -> Result<Result<Response, ureq::Error>> {
        let cancellation = self.report.cancellation();
        if let Some(form) = call.form {
            let post = self.agent.post(uri.as_str()).config().proxy(proxy).build();
            let form: Vec<_> = form
                .iter()
                .map(|(key, value)| (key.to_string(), value.to_string()))
                .collect();
            return waiting::result_of(move || post.send_form(form), cancellation);
        }
        let mut get = self.agent.get(uri.as_str()).config().proxy(proxy).build();
        let range = (call.offset > 0).then(|| format!("bytes={}-", call.offset));
        for (name, value) in [
            ("accept", call.accept),
            ("accept-encoding", Some("identity")),
            ("authorization", call.authorization),
            ("range", range.as_deref()),
        ] {
            if let Some(value) = value {
                get = get.header(name, value);
            }
        }
        waiting::result_of(move || get.call(), cancellation)
    }

    /// Fills `draft` from `url`, and resumes the download after a failure.
    pub fn download(
        &self,
        url: &str,
        draft: &mut PendingDownload,
        limit: u64,
        send: impl Fn(Call) -> Result<Reply>,
    ) -> Result<()> {
        let mut call = Call::get(url);
        let mut furthest = draft.size;
        retrying_with_progress(self.report, || {
            call.offset = draft.size;
            let result = send(call).and_then(|reply| self.receive(reply, draft, limit));
            let has_progressed = draft.size > furthest;
            furthest = furthest.max(draft.size);
            Attempt {
                result,
                has_progressed,
            }
        })
    }

    /// Appends the reply to `draft`. The request asked for the bytes from `draft.size` on; if the
    /// server sends the entire file instead, the draft starts again.
    fn receive(&self, reply: Reply, draft: &mut PendingDownload, limit: u64) -> Result<()> {
        let resumed = format!("bytes {}-", draft.size);
        let status = reply.status();
        let is_resumed = status == StatusCode::PARTIAL_CONTENT
            && reply
                .header("content-range")
                .is_some_and(|range| range.starts_with(&resumed));
        if !is_resumed && (status.is_success() || status == StatusCode::RANGE_NOT_SATISFIABLE) {
            self.done.fetch_sub(draft.size, Relaxed);
            self.total.fetch_sub(draft.size, Relaxed);
            draft.restart()?;
            if status != StatusCode::OK {
                return Err(transient(&reply.shown, "the server sent the wrong range"));
            }
        }
        draft.encoding = reply.encoding();
        let (body, shown) = reply.successful()?;
        let too_large = || anyhow!("{shown} is larger than the limit of {limit} bytes");
        let mut left = body.content_length().unwrap_or(0);
        ensure!(left.saturating_add(draft.size) <= limit, too_large());
        self.total.fetch_add(left, Relaxed);
        let chunks = waiting::chunks_of(body.into_reader())?;
        while let Some(chunk) = chunks.next(self.report.cancellation())? {
            let chunk = chunk.map_err(|error| {
                self.total.fetch_sub(left, Relaxed);
                interrupted(&shown, &error)
            })?;
            draft.write(&chunk)?;
            ensure!(draft.size <= limit, too_large());
            let count = chunk.len() as u64;
            let unannounced = count.saturating_sub(left);
            left = left.saturating_sub(count);
            let total = self.total.fetch_add(unannounced, Relaxed) + unannounced;
            self.report
                .progress(self.done.fetch_add(count, Relaxed) + count, total);
        }
        Ok(())
    }
}

impl Reply {
    pub fn status(&self) -> StatusCode {
        self.response.status()
    }

    pub fn header(&self, name: &str) -> Option<&str> {
        header(&self.response, name)
    }

    /// Reads the whole body, which must be a small document.
    pub fn bytes(self) -> Result<Vec<u8>> {
        self.bytes_up_to(MAX_DOCUMENT_MIB)
    }

    pub fn bytes_up_to(self, max_mib: u64) -> Result<Vec<u8>> {
        let encoding = self.encoding();
        let cancellation = self.cancellation.clone();
        let (body, shown) = self.successful()?;
        if let Some(encoding) = encoding {
            bail!("{shown}: {}", Encoded(encoding));
        }
        let chunks = waiting::chunks_of(body.into_reader())?;
        let mut bytes = Vec::new();
        while let Some(chunk) = chunks.next(&cancellation)? {
            bytes.extend(chunk.map_err(|error| interrupted(&shown, &error))?);
            ensure!(
                bytes.len() as u64 <= max_mib << 20,
                "{shown} is larger than the limit of {max_mib} MiB"
            );
        }
        Ok(bytes)
    }

    fn encoding(&self) -> Option<String> {
        let stated = self
            .header("content-encoding")
            .filter(|encoding| !encoding.eq_ignore_ascii_case("identity"));
        stated.map(str::to_owned)
    }

    /// The body and the URL to show, or the error that the status stands for.
    fn successful(self) -> Result<(Body, String)> {
        let status = self.status();
        let shown = self.shown;
        if status.is_success() {
            return Ok((self.response.into_body(), shown));
        }
        let refused = Refused { status, shown };
        ensure!(
            matches!(status.as_u16(), 408 | 429 | 500 | 502..=504),
            refused
        );
        let now = time::OffsetDateTime::now_utc();
        let wait = header(&self.response, "retry-after").and_then(|text| retry_after(text, now));
        let cause = refused.to_string();
        Err(Transient { cause, wait }.into())
    }
}

impl Refused {
    pub fn status_of(error: &anyhow::Error) -> Option<u16> {
        Some(error.downcast_ref::<Self>()?.status.as_u16())
    }
}

fn header<'a>(response: &'a Response, name: &str) -> Option<&'a str> {
    response.headers().get(name)?.to_str().ok()
}

fn tls_fault(error: &ureq::Error) -> Option<&rustls::Error> {
    match error {
        ureq::Error::Rustls(fault) => Some(fault),
        ureq::Error::Io(error) => error.get_ref()?.downcast_ref(),
        _ => None,
    }
}

fn explain(shown: &str, error: &ureq::Error) -> anyhow::Error {
    match tls_fault(error) {
        Some(fault @ rustls::Error::InvalidCertificate(_)) => {
            anyhow!("{shown}: {fault}; for a private CA, name its certificate in artifacts.ca")
        }
        Some(fault) => anyhow!("{shown}: {fault}; if the server has no TLS, use an http:// mirror"),
        None => transient(shown, error),
    }
}

fn interrupted(shown: &str, error: &io::Error) -> anyhow::Error {
    transient(shown, format!("the download was interrupted ({error})"))
}

fn transient(shown: &str, cause: impl std::fmt::Display) -> anyhow::Error {
    let cause = format!("{shown}: {cause}");
    Transient { cause, wait: None }.into()
}
