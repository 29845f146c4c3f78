//! Container image names.

use crate::digest::Digest;
use crate::values::{checked_text, only};

const DEFAULT_REGISTRY: &str = "docker.io";

checked_text!(
    /// An image's name as it was written. A spec may also give just a prefix, such as a registry.
    ImageName,
    "an image or registry name, such as registry.example.org/k8s/pause:3.10",
    |text| {
        text.starts_with(|c: char| c.is_ascii_alphanumeric())
            && only(text, "_-./:@")
            && !text.contains("://")
    }
);

/// The parts of an image's name. The registry is the default one if the name has none.
struct Parts<'a> {
    registry: &'a str,
    path: &'a str,
    tag: Option<&'a str>,
    digest: Option<&'a str>,
}

impl ImageName {
    pub fn registry(&self) -> &str {
        self.parts().registry
    }

    /// The path within the registry, such as `library/nginx`.
    pub fn repository(&self) -> String {
        let Parts { registry, path, .. } = self.parts();
        if registry == DEFAULT_REGISTRY && !path.contains('/') {
            format!("library/{path}")
        } else {
            path.to_owned()
        }
    }

    /// The tag that was written, even beside a digest.
    pub fn tag(&self) -> Option<&str> {
        self.parts().tag
    }

    /// The digest in the name. It is `None` also if the digest is malformed or does not name its
    /// algorithm.
    pub fn digest(&self) -> Option<Digest> {
        let written = self.parts().digest.filter(|digest| digest.contains(':'));
        written?.parse().ok()
    }

    /// Returns the reference to request from a registry. As in a runtime, a digest overrides the tag.
    pub fn tag_or_digest(&self) -> &str {
        self.parts().digest.or(self.tag()).unwrap_or("latest")
    }

    /// The name that runtimes store: `nginx` is `docker.io/library/nginx:latest`.
    pub fn full(&self) -> String {
        let registry = self.registry();
        let repository = self.repository();
        let mark = if self.contains('@') { '@' } else { ':' };
        format!("{registry}/{repository}{mark}{}", self.tag_or_digest())
    }

    /// Whether the name's parts are safe in a registry's URL, so that they cannot lead out of the
    /// repository.
    pub fn can_be_pulled(&self) -> bool {
        let is_word =
            |word: &str| word.starts_with(|c: char| c.is_ascii_alphanumeric() || c == '_');
        let is_tag = |tag: &str| is_word(tag) && !tag.contains(['/', ':']);
        let Parts {
            path, tag, digest, ..
        } = self.parts();
        path.split('/').all(is_word)
            && !path.contains(char::is_uppercase)
            && match digest {
                Some(_) => self.digest().is_some(),
                None => tag.is_none_or(is_tag),
            }
    }

    fn parts(&self) -> Parts<'_> {
        let (registry, rest) = match self.split_once('/') {
            Some(("index.docker.io", rest)) => (DEFAULT_REGISTRY, rest),
            Some((host, rest)) if host.contains(['.', ':']) || host == "localhost" => (host, rest),
            _ => (DEFAULT_REGISTRY, &**self),
        };
        let (tagged, digest) = rest.split_once('@').unzip();
        let tagged = tagged.unwrap_or(rest);
        let (path, tag) = tagged.split_once(':').unzip();
        Parts {
            registry,
            path: path.unwrap_or(tagged),
            tag,
            digest,
        }
    }
}

/// [`ImageName::full`], for any text.
pub fn normalize(name: &str) -> String {
    ImageName(name.to_owned()).full()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn short_names_get_their_defaults() {
        for (short, full) in [
            ("nginx", "docker.io/library/nginx:latest"),
            ("docker.io/nginx:1", "docker.io/library/nginx:1"),
            ("calico/node:v3", "docker.io/calico/node:v3"),
            ("localhost:5000/pause", "localhost:5000/pause:latest"),
            (
                "registry.k8s.io/pause:3.10@sha256:ab",
                "registry.k8s.io/pause@sha256:ab",
            ),
        ] {
            assert_eq!(normalize(short), full);
        }
    }

    #[test]
    fn a_name_cannot_leave_its_repository() {
        assert!(ImageName("a.example:5000/b/c:v1.0_x".into()).can_be_pulled());
        for name in [
            "a.example/../b:1",
            "a.example/b:1/../x",
            "a.example/B:1",
            "a.example/b@sha256:ab",
            "a.example/b:",
        ] {
            assert!(!ImageName(name.into()).can_be_pulled(), "{name}");
        }
    }

    #[test]
    fn a_port_and_a_digest_are_not_taken_for_the_tag() {
        let digest = Digest::of("");
        let name = ImageName(format!("a.example:5000/b:1@{digest}"));
        assert_eq!((name.tag(), name.digest()), (Some("1"), Some(digest)));
        assert_eq!(ImageName("a.example:5000/b".into()).tag(), None);
    }
}
