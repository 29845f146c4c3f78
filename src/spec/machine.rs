//! The operating system's settings: logins, a proxy, time, kernel arguments and disks.

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use nodebake_core::document::OneOrMore;
use nodebake_core::values::{Device, Host, Line, PlainPath, checked_text, only, parsed, web_url};

use super::section::{record, section};

checked_text!(
    AccountName,
    "the name of a user or a group: use up to 32 letters, digits, `_`, `-` and `.`, starting with a letter",
    |text| {
        let starts_well = text.starts_with(|c: char| c.is_ascii_alphabetic() || c == '_');
        starts_well && text.len() <= 32 && only(text, "_-.")
    }
);
checked_text!(
    KernelArg,
    "one kernel argument: give each its own item, of letters, digits and `_-.,:=/+@!%`",
    |text| only(text, "_-.,:=/+@!%") && !text.starts_with('-')
);
checked_text!(
    Unproxied,
    "one host, `.domain`, address or subnet; give each its own item",
    |text| only(text, "-._:/*")
);

// The errors of the next three types do not quote the value, which may be a secret.
parsed!(SshKey(String), |text| {
    match text.trim() {
    text if text.contains("PRIVATE KEY") || text.starts_with("PuTTY-User-Key") => Err(
        "this is a private key, which must stay with its owner; give the line in its .pub file"
            .into()
    ),
    text if text.split_whitespace().filter_map(key_type).count() > 1 => Err("this holds several public keys, of which sshd would read one; give each its own item".into()),
    line if line.parse::<Line>().is_ok() && has_public_key(line) => Ok(line.to_owned()),
    _ => Err("this is not a complete public key; give the one line in a .pub file, which starts with a type such as ssh-ed25519".into()),
}
});
parsed!(PasswordHash(String), |text| {
    if text.starts_with('$') && text.matches('$').count() >= 3 && only(text, "$./=,+-") {
        Ok(text.to_owned())
    } else {
        Err("this is not a password hash; make one with `openssl passwd -6`".into())
    }
});
parsed!(ProxyUrl(String), |text| {
    let url = web_url(text).filter(|url| url.path() == "/" && url.query().is_none());
    if url.is_some() && only(text, "-._~:/%@[]!$&'()*+,;=") {
        Ok(text.to_owned())
    } else {
        Err("this is not a proxy's URL, such as http://proxy.example.org:3128; write other characters of a password as %XX".into())
    }
});

/// Whether a line of `authorized_keys` has a key type followed by a complete key. Options may come
/// before the type. A key is a series of length-prefixed fields, of which the first repeats the
/// type.
fn has_public_key(line: &str) -> bool {
    let words: Vec<_> = line.split(' ').collect();
    let mut pairs = words.iter().zip(words.iter().skip(1));
    pairs.any(|(kind, key)| key_type(key).is_some_and(|found| found == kind.as_bytes()))
}

/// Returns the type that a public key in base64 states, or `None` if `word` is not a whole key.
fn key_type(word: &str) -> Option<Vec<u8>> {
    let bytes = BASE64_STANDARD.decode(word).ok()?;
    let mut rest = &bytes[..];
    let mut fields = Vec::new();
    while let Some((field, after)) = (rest.split_first_chunk())
        .and_then(|(length, after)| after.split_at_checked(u32::from_be_bytes(*length) as usize))
    {
        fields.push(field);
        rest = after;
    }
    let kind = fields
        .first()
        .filter(|_| rest.is_empty() && fields.len() > 1)?;
    Some(kind.to_vec())
}

section! {
    Login {
        /// Public keys, each as a line of `authorized_keys`.
        ssh_keys: OneOrMore<SshKey>,
        /// Lets the user run anything as root: sudo asks for a password only if the user has one. On Windows it makes them an administrator.
        sudo: bool,
        /// Extra groups for the user. A group that the base does not have is created.
        groups: Vec<AccountName>,
        /// The login shell. The default for a new user is bash, where the base has it.
        shell: Option<PlainPath>,
        /// The user ID of a new user. The default is the next free ID.
        uid: Option<u32>,
        /// The hash of the password for the console and for sudo, as `openssl passwd -6` prints it. It is a secret.
        password_hash: Option<PasswordHash>,
        /// Lets this user log in over SSH with that password too.
        ssh_password: bool,
    }
}

section! {
    Proxy {
        /// The proxy for `http://` addresses. A password in it is a secret.
        http: Option<ProxyUrl>,
        /// The proxy for `https://` addresses.
        https: Option<ProxyUrl>,
        /// Hosts, domains and subnets that bypass the proxy, in addition to the cluster itself.
        no_proxy: Vec<Unproxied>,
        /// Whether the API server and the controller manager use the proxy. The default is true unless the proxy has a password, which anyone who may read their pods would then see.
        control_plane: Option<bool>,
    }
}

impl Proxy {
    /// Returns each proxy's scheme and URL.
    pub fn urls(&self) -> impl Iterator<Item = (&'static str, &str)> {
        let both = [("http", &self.http), ("https", &self.https)].into_iter();
        both.filter_map(|(scheme, url)| Some((scheme, url.as_ref()?.0.as_str())))
    }

    pub fn has_password(&self) -> bool {
        self.urls().any(|(_, url)| url.contains('@'))
    }

    pub fn serves_control_plane(&self) -> bool {
        self.control_plane.unwrap_or(!self.has_password())
    }
}

section! {
    Ntp {
        /// Time servers that replace the base's. With none, the node only gets a time client.
        servers: OneOrMore<Host>,
    }
}

record! {
    Disk {
        /// The whole disk or a partition, such as `/dev/vdc` or a name in `/dev/disk/by-id`.
        device: Device,
        /// The mount point.
        mount: PlainPath,
    }
}
