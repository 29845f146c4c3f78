//! The OCI distribution protocol, for one repository.

use std::cell::{OnceCell, RefCell};
use std::collections::BTreeMap;

use anyhow::{Context, Result, bail, ensure};
use serde::Deserialize;
use ureq::http::{StatusCode, Uri};

use super::cache::{Draft, WrongDigest};
use super::credentials::{self, DOCKER_HUB, Login};
use super::http::{Http, Refused, Reply, Request};
use super::retry::retrying;
use super::url;
use crate::digest::Digest;
use crate::spec::Mirrors;

const MANIFEST_TYPES: &str = "application/vnd.oci.image.index.v1+json, \
    application/vnd.oci.image.manifest.v1+json, \
    application/vnd.docker.distribution.manifest.list.v2+json, \
    application/vnd.docker.distribution.manifest.v2+json";

/// The parts of an image's full name.
pub struct Name<'a> {
    pub registry: &'a str,
    pub repository: &'a str,
    /// A tag or a digest.
    pub reference: &'a str,
}

pub struct Repository<'a> {
    http: &'a Http<'a>,
    server: Uri,
    path: String,
    login: OnceCell<Option<Login>>,
    authorization: RefCell<Option<String>>,
}

#[derive(Deserialize)]
struct Token {
    token: Option<String>,
    access_token: Option<String>,
}

impl<'a> Name<'a> {
    pub fn parse(full: &'a str) -> Option<Self> {
        let (registry, rest) = full.split_once('/')?;
        let (repository, reference) = rest.split_once('@').or_else(|| rest.split_once(':'))?;
        let is_word =
            |word: &str| word.starts_with(|c: char| c.is_ascii_alphanumeric() || c == '_');
        let is_valid = repository.split('/').all(is_word)
            && !repository.contains(|c: char| c.is_uppercase() || c == ':')
            && match rest.contains('@') {
                true => reference.contains(':') && reference.parse::<Digest>().is_ok(),
                false => is_word(reference) && !reference.contains(['/', ':']),
            };
        is_valid.then_some(Self {
            registry,
            repository,
            reference,
        })
    }

    pub fn digest(&self) -> Option<Digest> {
        self.reference
            .parse()
            .ok()
            .filter(|_| self.reference.contains(':'))
    }
}

impl<'a> Repository<'a> {
    pub fn new(http: &'a Http<'a>, name: &Name, mirrors: &Mirrors) -> Result<Self> {
        let mirror = mirrors
            .registries
            .iter()
            .find(|(registry, _)| ***registry == *name.registry);
        let server = match (mirror, name.registry) {
            (Some((_, mirror)), _) => url::parse(&mirror.0)?,
            (None, "docker.io") => url::parse(&format!("https://{DOCKER_HUB}"))?,
            (None, host) => {
                let secure = url::parse(&format!("https://{host}/v2/"))?;
                // As in Docker, a registry on this machine need not have TLS.
                match url::is_loopback(&secure) && http.is_plain(&secure) {
                    true => url::parse(&format!("http://{host}"))?,
                    false => secure,
                }
            }
        };
        let prefix = server.path().split('/').filter(|part| !part.is_empty());
        let path = prefix
            .skip_while(|part| *part == "v2")
            .chain([name.repository]);
        Ok(Self {
            http,
            path: path.collect::<Vec<_>>().join("/"),
            server,
            login: OnceCell::new(),
            authorization: RefCell::default(),
        })
    }

    /// The manifest or index that a tag or digest names.
    pub fn manifest(&self, reference: &str) -> Result<Vec<u8>> {
        let url = self.url("manifests", reference);
        let request = Request {
            accept: Some(MANIFEST_TYPES),
            ..Request::get(&url)
        };
        let result = retrying(self.http.report, || {
            let reply = self.send(request)?;
            let claimed = reply
                .header("docker-content-digest")
                .and_then(|text| text.parse::<Digest>().ok());
            let bytes = reply.bytes()?;
            let found = Digest::of(&bytes);
            match claimed.filter(|claimed| claimed.algorithm() == found.algorithm()) {
                Some(expected) if expected != found => bail!(WrongDigest { found, expected }),
                _ => Ok(bytes),
            }
        });
        result.map_err(|error| self.advise(error))
    }

    pub fn blob(&self, digest: &Digest, size: u64, draft: &mut Draft) -> Result<()> {
        let url = self.url("blobs", &digest.to_string());
        retrying(self.http.report, || {
            let request = Request {
                offset: draft.size,
                ..Request::get(&url)
            };
            self.http.receive(self.send(request)?, draft, size)
        })
    }

    fn url(&self, kind: &str, reference: &str) -> String {
        format!(
            "{}/v2/{}/{kind}/{reference}",
            url::origin(&self.server),
            self.path
        )
    }

    fn host(&self) -> &str {
        self.server.authority().map_or("", |host| host.as_str())
    }

    fn advise(&self, error: anyhow::Error) -> anyhow::Error {
        let host = self.host();
        let advice = match (Refused::status_of(&error), self.login.get()) {
            (Some(401 | 403), Some(Some(_))) => {
                format!("check the name, and that the login for {host} may read it")
            }
            (Some(401 | 403), _) => format!("check the name, or run `docker login {host}`"),
            (Some(404), _) => "check the name and the tag".to_owned(),
            _ => return error,
        };
        anyhow::anyhow!("{error}; {advice}")
    }

    /// Answers one challenge, which also renews a token that has expired.
    fn send(&self, request: Request) -> Result<Reply> {
        let send = || {
            let authorization = self.authorization.borrow();
            self.http.send(Request {
                authorization: authorization.as_deref(),
                ..request
            })
        };
        let reply = send()?;
        // A server that a redirect led to has no claim to the registry's login.
        let is_challenge = reply.status() == StatusCode::UNAUTHORIZED && reply.is_first_hand;
        let Some(challenge) = reply.header("www-authenticate").filter(|_| is_challenge) else {
            return Ok(reply);
        };
        let (scheme, parameters) = parse_challenge(challenge);
        let answer = match (scheme.as_str(), self.login()?) {
            ("bearer", login) => format!("Bearer {}", self.token(&parameters, login)?),
            ("basic", Some(Login::Basic(header))) => header.clone(),
            _ => return Ok(reply),
        };
        self.authorization.replace(Some(answer));
        send()
    }

    fn login(&self) -> Result<Option<&Login>> {
        if let Some(known) = self.login.get() {
            return Ok(known.as_ref());
        }
        let found = credentials::login(self.host(), self.http.report)?;
        Ok(self.login.get_or_init(|| found).as_ref())
    }

    fn token(&self, challenge: &BTreeMap<String, String>, login: Option<&Login>) -> Result<String> {
        let realm = challenge
            .get("realm")
            .context("the registry names no token server")?;
        ensure!(
            url::is_secure(&url::parse(realm)?) || !url::is_secure(&self.server),
            "the registry's token server {} has no TLS, so it is not asked",
            url::shown(realm)
        );
        let scope = format!("repository:{}:pull", self.path);
        let mut fields = vec![("scope", challenge.get("scope").unwrap_or(&scope).as_str())];
        fields.extend(
            challenge
                .get("service")
                .map(|service| ("service", service.as_str())),
        );
        let reply = match login {
            Some(Login::IdentityToken(token)) => {
                fields.extend([
                    ("grant_type", "refresh_token"),
                    ("refresh_token", token),
                    ("client_id", "nodebake"),
                ]);
                self.http.send(Request {
                    form: Some(&fields),
                    ..Request::get(realm)
                })
            }
            Some(Login::Basic(header)) => self.http.send(Request {
                authorization: Some(header),
                ..Request::get(&with_query(realm, &fields))
            }),
            None => self.http.send(Request::get(&with_query(realm, &fields))),
        };
        let token = serde_json::from_slice(&reply?.bytes()?)
            .ok()
            .and_then(|reply: Token| {
                [reply.token, reply.access_token]
                    .into_iter()
                    .flatten()
                    .find(|token| !token.is_empty())
            });
        token.with_context(|| format!("{} sent no token", url::shown(realm)))
    }
}

fn with_query(url: &str, fields: &[(&str, &str)]) -> String {
    let escape = |byte: u8| match byte.is_ascii_alphanumeric() || b"-._".contains(&byte) {
        true => char::from(byte).to_string(),
        false => format!("%{byte:02X}"),
    };
    fields.iter().fold(url.to_owned(), |url, (name, value)| {
        let joint = if url.contains('?') { '&' } else { '?' };
        format!(
            "{url}{joint}{name}={}",
            value.bytes().map(escape).collect::<String>()
        )
    })
}

/// The scheme and the parameters of a `WWW-Authenticate` header, with names in lower case.
fn parse_challenge(header: &str) -> (String, BTreeMap<String, String>) {
    let (scheme, mut rest) = header.split_once(' ').unwrap_or((header, ""));
    let mut parameters = BTreeMap::new();
    while let Some((name, after)) = rest.split_once('=') {
        let (text, end) = after
            .strip_prefix('"')
            .map_or((after, ','), |text| (text, '"'));
        let (value, after) = text.split_once(end).unwrap_or((text, ""));
        parameters.insert(
            name.trim_matches([',', ' ']).to_lowercase(),
            value.to_owned(),
        );
        rest = after;
    }
    (scheme.to_lowercase(), parameters)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_challenge_may_hold_commas_and_bare_values() {
        let (scheme, found) = parse_challenge(
            r#"Bearer Realm="https://a.example/t?x=1", service=b,scope="repository:c:pull,push""#,
        );
        assert_eq!(scheme, "bearer");
        assert_eq!(found["realm"], "https://a.example/t?x=1");
        assert_eq!(found["service"], "b");
        assert_eq!(found["scope"], "repository:c:pull,push");
    }

    #[test]
    fn a_name_cannot_leave_its_repository() {
        assert!(Name::parse("a.example:5000/b/c:v1.0_x").is_some());
        for name in [
            "a.example/../b:1",
            "a.example/b:1/../x",
            "a.example/B:1",
            "a.example/b@sha256:ab",
            "a.example/b:",
        ] {
            assert!(Name::parse(name).is_none(), "{name}");
        }
    }
}
