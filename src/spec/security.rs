//! Who may use the API, what it records, and how it stores Secrets.

use std::collections::BTreeMap;
use std::path::PathBuf;

use nodebake_core::platform::keywords;
use nodebake_core::values::{DnsName, Line, Name, PlainPath, checked_text, web_url};

use super::overrides::Config;
use super::section::{record, section};

keywords! { PodLevel { Privileged = "privileged", Baseline = "baseline", Restricted = "restricted" } }

checked_text!(Issuer, "an https:// URL with no query", |text| {
    let url = web_url(text).filter(|url| url.scheme() == "https" && url.username().is_empty());
    url.is_some_and(|url| url.query().is_none() && url.fragment().is_none())
});

section! {
    Encryption {
        /// Whether Secrets are encrypted. The default is true for a new cluster. To change a running cluster, also run `nodebake encryption rotate`.
        enabled: Option<bool>,
        /// Lets the API servers decrypt with the keys that rotations have retired, which an older snapshot needs.
        read_retired_keys: bool,
    }
}

section! {
    Audit {
        /// A file with an audit `Policy` that replaces nodebake's policy.
        policy: Option<PathBuf>,
        /// Audit rules that replace nodebake's rules. Give these or `policy`.
        rules: Vec<Config>,
        /// The path of the log on each control-plane node.
        path: PlainPath = PlainPath("/var/log/kubernetes/audit/audit.log".into()),
        /// For how many days old logs are kept.
        max_age: u16 = 30,
        /// How many old logs are kept.
        max_backups: u16 = 10,
        /// The size in MB at which a new log is started.
        max_size: u16 = 100,
    }
}

record! {
    Oidc {
        /// The provider's URL, exactly as it appears in the provider's tokens.
        issuer: Issuer,
        /// The audience that a token must have.
        client_id: Line,
        /// A file with the CA of the provider's certificate. The default is to trust the node's CAs.
        ca: Option<PathBuf>,
        /// The claim that names the user. The default is `sub`.
        username_claim: Option<Line>,
        /// The prefix of user names. The default is the issuer and `#`, or nothing for the claim `email`.
        username_prefix: Option<Line>,
        /// The claim that lists the user's groups.
        groups_claim: Option<Line>,
        /// The prefix of group names. The default is `oidc:`, so that the provider cannot name `system:masters`.
        groups_prefix: Option<Line>,
        /// Claims that a token must have, with their values.
        #[serde(default)]
        required_claims: BTreeMap<Line, Line>,
    }
}

section! {
    PodSecurity {
        /// The level that pods must meet, in a namespace that has no `enforce` label of its own.
        enforce: PodLevel = PodLevel::Baseline,
        /// A pod that violates this level is noted in the audit log.
        audit: PodLevel = PodLevel::Restricted,
        /// A pod that violates this level causes a warning to the client.
        warn: PodLevel = PodLevel::Restricted,
        /// Namespaces that are exempt, besides `kube-system`.
        exempt_namespaces: Vec<DnsName>,
        /// Users who are exempt.
        exempt_users: Vec<Line>,
        /// Runtime classes that are exempt.
        exempt_runtime_classes: Vec<Name>,
    }
}
