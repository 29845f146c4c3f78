//! The OCI distribution protocol, for one repository.

use std::cell::{OnceCell, RefCell};
use std::collections::BTreeMap;

use ::url::Url;
use anyhow::{Context, Result, bail, ensure};
use nodebake_core::digest::Digest;
use nodebake_core::oci::ImageName;
use serde::Deserialize;
use ureq::http::{StatusCode, Uri};

use super::cache::{PendingDownload, WrongDigest};
use super::credentials::{self, DOCKER_HUB, Login};
use super::http::{Call, Http, Refused, Reply};
use super::retry::retrying;
use super::url;
use crate::spec::{Mirrors, Registry};

const MANIFEST_TYPES: &str = "application/vnd.oci.image.index.v1+json, \
    application/vnd.oci.image.manifest.v1+json, \
    application/vnd.docker.distribution.manifest.list.v2+json, \
    application/vnd.docker.distribution.manifest.v2+json";

const MAX_TAG_PAGES: usize = 200;
const MAX_TAG_PAGE_MIB: u64 = 32;

pub struct Repository<'a> {
    http: &'a Http<'a>,
    server: Url,
    /// The host as it was written, since Docker keeps a login for `host:443` apart from one for
    /// `host`.
    host: String,
    path: String,
    login: OnceCell<Option<Login>>,
    authorization: RefCell<Option<String>>,
}

#[derive(Default, Deserialize)]
struct Token {
    token: Option<String>,
    access_token: Option<String>,
}

#[derive(Deserialize)]
struct TagList {
    tags: Option<Vec<String>>,
}

impl<'a> Repository<'a> {
    pub fn new(http: &'a Http<'a>, name: &ImageName, mirrors: &Mirrors) -> Result<Self> {
        let mirror = mirrors.registries.get(&Registry(name.registry().into()));
        let written = match (mirror, name.registry()) {
            (Some(mirror), _) => mirror.to_string(),
            (None, "docker.io") => format!("https://{DOCKER_HUB}"),
            (None, host) => {
                let secure = url::parse(&format!("https://{host}/v2/"))?;
                // As in Docker, a registry on this machine need not have TLS.
                if url::is_loopback(&secure) && http.is_plain(&secure) {
                    format!("http://{host}")
                } else {
                    format!("https://{host}")
                }
            }
        };
        let server = url::parse(&written)?;
        let repository = name.repository();
        let prefix = server.path().split('/').filter(|part| !part.is_empty());
        let path = prefix.skip_while(|part| *part == "v2");
        let host = written.parse::<Uri>()?.into_parts().authority;
        Ok(Self {
            http,
            path: path.chain([&*repository]).collect::<Vec<_>>().join("/"),
            host: host.context("the registry has no host")?.to_string(),
            server,
            login: OnceCell::new(),
            authorization: RefCell::default(),
        })
    }

    /// The manifest or index that a tag or digest names.
    pub fn manifest(&self, reference: &str) -> Result<Vec<u8>> {
        let url = self.url("manifests", reference);
        let mut call = Call::get(&url);
        call.accept = Some(MANIFEST_TYPES);
        let result = retrying(self.http.report, || {
            let reply = self.send(call)?;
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

    /// Lists the repository's tags, through all of the registry's pages.
    pub fn tags(&self) -> Result<Vec<String>> {
        let mut page = url::parse(&self.url("tags", "list"))?;
        let mut tags = Vec::new();
        for _ in 0..MAX_TAG_PAGES {
            let answer = retrying(self.http.report, || {
                let reply = self.send(Call::get(page.as_str()))?;
                let link = reply.header("link").map(String::from);
                Ok((reply.bytes_up_to(MAX_TAG_PAGE_MIB)?, link))
            });
            let (bytes, link) = answer.context("listing its tags")?;
            let list: TagList =
                serde_json::from_slice(&bytes).context("its list of tags is malformed")?;
            tags.extend(list.tags.unwrap_or_default());
            let Some(next) = link.as_deref().and_then(next_page) else {
                return Ok(tags);
            };
            // Only the query is taken, as the login must not go to another server.
            let next = url::follow(&page, next)?;
            page.set_query(next.query());
        }
        bail!("its list of tags has more pages than the limit of {MAX_TAG_PAGES}")
    }

    pub fn blob(&self, digest: &Digest, size: u64, draft: &mut PendingDownload) -> Result<()> {
        let url = self.url("blobs", &digest.to_string());
        self.http
            .download(&url, draft, size, |call| self.send(call))
    }

    fn url(&self, kind: &str, reference: &str) -> String {
        let origin = self.server.origin().ascii_serialization();
        format!("{origin}/v2/{}/{kind}/{reference}", self.path)
    }

    /// Adds a remedy to an error for a denied or unknown image.
    fn advise(&self, error: anyhow::Error) -> anyhow::Error {
        let host = &self.host;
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

    /// Sends a request, and repeats it once with credentials if the registry asks for
    /// authentication. This also renews an expired token.
    fn send(&self, call: Call) -> Result<Reply> {
        let send = || {
            let authorization = self.authorization.borrow();
            self.http.send(Call {
                authorization: authorization.as_deref(),
                ..call
            })
        };
        let reply = send()?;
        // The registry's login must not be sent to a server that a redirect led to.
        let is_challenge = reply.status() == StatusCode::UNAUTHORIZED && reply.is_same_origin;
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
        let found = credentials::login(&self.host, self.http.report)?;
        Ok(self.login.get_or_init(|| found).as_ref())
    }

    fn token(&self, challenge: &BTreeMap<String, String>, login: Option<&Login>) -> Result<String> {
        let realm = challenge
            .get("realm")
            .context("the registry names no token server")?;
        let mut server = url::parse(realm)?;
        ensure!(
            url::is_secure(&server) || !url::is_secure(&self.server),
            "the registry's token server {} has no TLS, so nodebake does not request a token from it",
            url::shown(realm)
        );
        let scope = format!("repository:{}:pull", self.path);
        let mut fields = vec![("scope", challenge.get("scope").unwrap_or(&scope).as_str())];
        let service = challenge.get("service");
        fields.extend(service.map(|service| ("service", service.as_str())));
        let mut call = Call::get(realm);
        if let Some(Login::IdentityToken(token)) = login {
            fields.extend([
                ("grant_type", "refresh_token"),
                ("refresh_token", token),
                ("client_id", "nodebake"),
            ]);
            call.form = Some(&fields);
        } else {
            server.query_pairs_mut().extend_pairs(&fields);
            call.url = server.as_str();
        }
        if let Some(Login::Basic(header)) = login {
            call.authorization = Some(header);
        }
        let reply = self.http.send(call)?.bytes()?;
        let reply: Token = serde_json::from_slice(&reply).unwrap_or_default();
        let mut tokens = [reply.token, reply.access_token].into_iter().flatten();
        let token = tokens.find(|token| !token.is_empty());
        token.with_context(|| format!("{} sent no token", url::shown(realm)))
    }
}

/// The target of the link `next` in a `Link` header.
fn next_page(header: &str) -> Option<&str> {
    let link = header
        .split('<')
        .find(|link| link.contains("rel=\"next\""))?;
    let (target, _) = link.split_once('>')?;
    Some(target)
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
}
