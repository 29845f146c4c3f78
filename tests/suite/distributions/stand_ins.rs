//! A small base for each distribution. Its os-release, kernel and repository files have the form
//! of the real image's, with `SERVER` in place of each host.

pub struct StandIn {
    /// The name of its row in the table of distributions.
    pub row: &'static str,
    pub os_release: &'static str,
    /// The kernel's release.
    pub kernel: &'static str,
    /// A script that writes the other files into the base's tree.
    pub files: &'static str,
    pub repository: Repository,
    /// The start of the image's name on vSphere.
    pub image: &'static str,
    /// Where a bake says that a missing kernel module is to be had.
    pub modules: &'static str,
    pub boots_with_cgroup_v1: bool,
}

pub enum Repository {
    /// The folder on the server, and the suites that the base lists.
    Apt(&'static str, &'static str),
    Dnf {
        /// The name, the version and the further fields of the package that states the release.
        release: &'static str,
        /// The path and query of the list of mirrors, as the base's own dnf would ask for it.
        list: &'static str,
    },
    /// rpm older than 4.16 has a database that nodebake cannot read.
    Unreadable,
}

const ANOTHER_KERNEL: &str = "install a kernel that has them";

const DEBIAN_SOURCES: &str = r#"
put etc/apt/mirrors/debian.list SERVER/debian
put etc/apt/sources.list.d/debian.sources 'Types: deb deb-src\nURIs: mirror+file:///etc/apt/mirrors/debian.list\nSuites: trixie trixie-updates trixie-backports\nComponents: main\nSigned-By: /usr/share/keyrings/debian-archive-keyring.gpg'
install -D ../ours.gpg usr/share/keyrings/debian-archive-keyring.gpg"#;

const RASPBERRY_PI: &str = r#"
put etc/rpi-issue 'Raspberry Pi reference 2025-10-01'
put etc/apt/sources.list.d/raspi.sources 'Types: deb\nURIs: SERVER/raspi/\nSuites: trixie\nComponents: main\nSigned-By: /usr/share/keyrings/raspberrypi-archive-keyring.pgp'
install -D ../ours.gpg usr/share/keyrings/raspberrypi-archive-keyring.pgp"#;

const FOCAL_SOURCES: &str = r#"
put etc/apt/sources.list 'deb SERVER/focal/ focal main\n# deb-src SERVER/focal/ focal main\ndeb SERVER/focal/ focal-updates universe'
install -D ../ours.gpg etc/apt/trusted.gpg.d/ubuntu-keyring-2018-archive.gpg"#;

const UBUNTU_SOURCES: &str = r#"
. usr/lib/os-release; name=$VERSION_CODENAME
put etc/apt/sources.list '# The sources have moved.'
put etc/apt/sources.list.d/ubuntu.sources "Types: deb\nURIs: SERVER/$name/\nSuites: $name $name-updates\nComponents: main universe\nSigned-By: /usr/share/keyrings/ubuntu-archive-keyring.gpg"
install -D ../ours.gpg usr/share/keyrings/ubuntu-archive-keyring.gpg"#;

const ROCKY_REPOS: &str = r#"
put etc/dnf/vars/contentdir pub/rocky; put etc/dnf/vars/rltype ''
put etc/yum.repos.d/rocky.repo '[baseos]\nname=Rocky Linux $releasever - BaseOS\nmirrorlist=SERVER/mirrorlist?arch=$basearch&repo=BaseOS-$releasever$rltype\n#baseurl=SERVER/$contentdir/$releasever/BaseOS/$basearch/os/\ngpgcheck=1\nenabled=1\ncountme=1\ngpgkey=file:///etc/pki/rpm-gpg/RPM-GPG-KEY-Rocky-9'
install -D ../ours.asc etc/pki/rpm-gpg/RPM-GPG-KEY-Rocky-9"#;

const EPEL_REPOS: &str = r#"
put etc/yum.repos.d/epel.repo '[epel]\n#baseurl=SERVER/epel/$releasever${releasever_minor:+z}/Everything/$basearch/\nmetalink=SERVER/metalink?repo=epel${releasever_minor:+-z}-$releasever&arch=$basearch\ngpgkey=file:///etc/pki/rpm-gpg/RPM-GPG-KEY-EPEL-$releasever_major\ngpgcheck=1\nrepo_gpgcheck=0\nenabled=1'
install -D ../ours.asc etc/pki/rpm-gpg/RPM-GPG-KEY-EPEL-10"#;

const FEDORA_REPOS: &str = r#"
put etc/yum.repos.d/fedora.repo '[fedora]\nmetalink=SERVER/metalink?repo=fedora-$releasever&arch=$basearch\nenabled=1\ntype=rpm\ngpgcheck=1\ngpgkey=file:///etc/pki/rpm-gpg/RPM-GPG-KEY-fedora-$releasever-$basearch\nskip_if_unavailable=False'
install -D ../ours.asc etc/pki/rpm-gpg/RPM-GPG-KEY-fedora-43-primary
ln -s RPM-GPG-KEY-fedora-43-primary etc/pki/rpm-gpg/RPM-GPG-KEY-fedora-43-x86_64
mkdir -p usr/lib/sysimage; mv var/lib/rpm usr/lib/sysimage; ln -s ../../usr/lib/sysimage/rpm var/lib/rpm"#;

const AMAZON_REPOS: &str = r#"
put etc/yum.repos.d/amazonlinux.repo '[amazonlinux]\nmirrorlist=SERVER/al2023/core/mirrors/$releasever/$basearch/mirror.list\npriority=10\nenabled=1\ngpgcheck=1\ngpgkey=file:///etc/pki/rpm-gpg/RPM-GPG-KEY-amazon-linux-2023'
install -D ../ours.asc etc/pki/rpm-gpg/RPM-GPG-KEY-amazon-linux-2023"#;

const AMAZON_2023: StandIn = StandIn {
    row: "Amazon Linux 2023",
    os_release: r#"ID="amzn"\nID_LIKE="fedora"\nVERSION_ID="2023"\nPLATFORM_ID="platform:al2023""#,
    kernel: "6.1.155-176.282.amzn2023.x86_64",
    files: AMAZON_REPOS,
    repository: Repository::Dnf {
        release: "system-release 2023.9.20251027 'Provides: system-release(releasever) = 2023.9.20251027'",
        list: "al2023/core/mirrors/2023.9.20251027/x86_64/mirror.list",
    },
    image: "amazon-2023",
    modules: "package kernel-modules-extra-6.1.155-176.282.amzn2023.x86_64",
    boots_with_cgroup_v1: false,
};

pub const STAND_INS: &[StandIn] = &[
    StandIn {
        row: "Debian 8 to 10",
        os_release: r#"ID=debian\nVERSION_ID="10"\nVERSION_CODENAME=buster"#,
        kernel: "4.19.0-27-cloud-amd64",
        files: "put etc/apt/sources.list 'deb SERVER/buster buster main'; install -D ../ours.gpg etc/apt/trusted.gpg.d/debian-archive-buster-stable.gpg",
        repository: Repository::Apt("buster", "buster"),
        image: "debian-10",
        modules: ANOTHER_KERNEL,
        boots_with_cgroup_v1: true,
    },
    StandIn {
        row: "Debian 11 and later",
        os_release: r#"ID=debian\nVERSION_ID="13"\nVERSION_CODENAME=trixie"#,
        kernel: "6.12.48+deb13-cloud-amd64",
        files: DEBIAN_SOURCES,
        repository: Repository::Apt("debian", "trixie trixie-updates trixie-backports"),
        image: "debian-13",
        modules: ANOTHER_KERNEL,
        boots_with_cgroup_v1: false,
    },
    StandIn {
        row: "Raspberry Pi OS",
        os_release: r#"ID=debian\nVERSION_ID="13"\nVERSION_CODENAME=trixie"#,
        kernel: "6.12.47+rpt-rpi-v8",
        files: RASPBERRY_PI,
        repository: Repository::Apt("raspi", "trixie"),
        image: "debian-13",
        modules: ANOTHER_KERNEL,
        boots_with_cgroup_v1: false,
    },
    StandIn {
        row: "Ubuntu 16 to 20",
        os_release: r#"ID=ubuntu\nID_LIKE=debian\nVERSION_ID="20.04"\nVERSION_CODENAME=focal"#,
        kernel: "5.4.0-1130-kvm",
        files: FOCAL_SOURCES,
        repository: Repository::Apt("focal", "focal focal-updates"),
        image: "ubuntu-2004",
        modules: ANOTHER_KERNEL,
        boots_with_cgroup_v1: true,
    },
    StandIn {
        row: "Ubuntu 21 to 24",
        os_release: r#"ID=ubuntu\nID_LIKE=debian\nVERSION_ID="24.04"\nVERSION_CODENAME=noble"#,
        kernel: "6.8.0-87-generic",
        files: UBUNTU_SOURCES,
        repository: Repository::Apt("noble", "noble noble-updates"),
        image: "ubuntu-2404",
        modules: "package linux-modules-extra-6.8.0-87-generic",
        boots_with_cgroup_v1: false,
    },
    StandIn {
        row: "Ubuntu 25 and later",
        os_release: r#"ID=ubuntu\nID_LIKE=debian\nVERSION_ID="26.04"\nVERSION_CODENAME=resolute"#,
        kernel: "7.0.0-14-generic",
        files: UBUNTU_SOURCES,
        repository: Repository::Apt("resolute", "resolute resolute-updates"),
        image: "ubuntu-2604",
        modules: ANOTHER_KERNEL,
        boots_with_cgroup_v1: false,
    },
    StandIn {
        row: "Enterprise Linux 7 and 8",
        os_release: r#"ID="almalinux"\nID_LIKE="rhel centos fedora"\nVERSION_ID="8.10"\nPLATFORM_ID="platform:el8""#,
        kernel: "4.18.0-553.el8_10.x86_64",
        files: "put var/lib/rpm/Packages 'Berkeley DB'",
        repository: Repository::Unreadable,
        image: "almalinux-8",
        modules: "package kernel-modules-extra-4.18.0-553.el8_10.x86_64",
        boots_with_cgroup_v1: true,
    },
    StandIn {
        row: "Enterprise Linux 9",
        os_release: r#"ID="rocky"\nID_LIKE="rhel centos fedora"\nVERSION_ID="9.6"\nPLATFORM_ID="platform:el9""#,
        kernel: "5.14.0-570.17.1.el9_6.x86_64",
        files: ROCKY_REPOS,
        repository: Repository::Dnf {
            release: "rocky-release 9.6 'Provides: system-release(releasever) = 9'",
            list: "mirrorlist?arch=x86_64&repo=BaseOS-9",
        },
        image: "rockylinux-9",
        modules: "package kernel-modules-extra-5.14.0-570.17.1.el9_6.x86_64",
        boots_with_cgroup_v1: false,
    },
    StandIn {
        row: "Enterprise Linux 10",
        os_release: r#"ID="almalinux"\nID_LIKE="rhel centos fedora"\nVERSION_ID="10.0"\nPLATFORM_ID="platform:el10""#,
        kernel: "6.12.0-55.9.1.el10_0.x86_64",
        files: EPEL_REPOS,
        repository: Repository::Dnf {
            release: r"almalinux-release 10.0 'Provides: system-release(releasever) = 10\nProvides: system-release(releasever_major) = 10\nProvides: system-release(releasever_minor) = 0'",
            list: "metalink?repo=epel-z-10&arch=x86_64",
        },
        image: "almalinux-10",
        modules: "package kernel-modules-extra-6.12.0-55.9.1.el10_0.x86_64",
        boots_with_cgroup_v1: false,
    },
    // CentOS Stream has no minor release, and so gets another repository from the same file.
    StandIn {
        row: "Enterprise Linux 10",
        os_release: r#"ID="centos"\nID_LIKE="rhel fedora"\nVERSION_ID="10"\nPLATFORM_ID="platform:el10""#,
        kernel: "6.12.0-150.el10.x86_64",
        files: EPEL_REPOS,
        repository: Repository::Dnf {
            release: "centos-stream-release 10.0 'Provides: system-release(releasever) = 10'",
            list: "metalink?repo=epel-10&arch=x86_64",
        },
        image: "centos-10",
        modules: "package kernel-modules-extra-6.12.0-150.el10.x86_64",
        boots_with_cgroup_v1: false,
    },
    StandIn {
        row: "Fedora",
        os_release: r"ID=fedora\nVERSION_ID=43\nVARIANT_ID=cloud",
        kernel: "6.17.1-300.fc43.x86_64",
        files: FEDORA_REPOS,
        repository: Repository::Dnf {
            release: "fedora-release-cloud 43 'Provides: system-release'",
            list: "metalink?repo=fedora-43&arch=x86_64",
        },
        image: "fedora-43",
        modules: "package kernel-modules-extra-6.17.1-300.fc43.x86_64",
        boots_with_cgroup_v1: false,
    },
    StandIn {
        row: "Amazon Linux 2",
        os_release: r#"ID="amzn"\nID_LIKE="centos rhel fedora"\nVERSION_ID="2""#,
        kernel: "5.10.245-241.976.amzn2.x86_64",
        files: "put var/lib/rpm/Packages 'Berkeley DB'",
        repository: Repository::Unreadable,
        image: "amazon-2",
        modules: ANOTHER_KERNEL,
        boots_with_cgroup_v1: true,
    },
    AMAZON_2023,
    StandIn {
        kernel: "6.12.53-69.119.amzn2023.x86_64",
        repository: Repository::Dnf {
            release: "system-release 2023.8.20250915",
            list: "al2023/core/mirrors/2023.8.20250915/x86_64/mirror.list",
        },
        modules: "package kernel6.12-modules-extra-6.12.53-69.119.amzn2023.x86_64",
        ..AMAZON_2023
    },
];
