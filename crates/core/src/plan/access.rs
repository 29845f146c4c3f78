//! A file's owner, mode and further readers.

/// The owner, mode and extra readers of a path. On Windows, a mode that lets others read means "a program", 0750 on a
/// directory means "for containers", and any other mode means "private".
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Access {
    pub uid: u32,
    pub gid: u32,
    pub mode: u32,
    /// Users, by name or number, whom a POSIX ACL lets read (and search, for a directory).
    pub readers: Vec<String>,
}

impl Access {
    pub const fn root(mode: u32) -> Self {
        Self {
            uid: 0,
            gid: 0,
            mode,
            readers: Vec::new(),
        }
    }
}

/// An access is shown like `0600 0:0 +kube`.
impl std::fmt::Display for Access {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{:04o} {}:{}", self.mode, self.uid, self.gid)?;
        let mut readers = self.readers.iter();
        readers.try_for_each(|reader| write!(f, " +{reader}"))
    }
}

impl std::str::FromStr for Access {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let parse = || {
            let mut parts = text.split(" +");
            let (mode, owner) = parts.next()?.split_once(' ')?;
            let (uid, gid) = owner.split_once(':')?;
            Some(Self {
                uid: uid.parse().ok()?,
                gid: gid.parse().ok()?,
                mode: u32::from_str_radix(mode, 8).ok()?,
                readers: parts.map(str::to_owned).collect(),
            })
        };
        parse().ok_or("expected a mode and an owner, such as 0644 0:0")
    }
}

crate::values::written_as_text!(Access);
