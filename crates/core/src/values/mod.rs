//! Values that are parsed once, when the spec is read.

mod label;
mod lifetime;
mod macros;
mod mode;
mod network;
mod path;
mod switch;
mod text;
mod url;

pub use self::url::web_url;
pub use label::{Taint, check_kubelet_label, check_label, kubelet_may_set};
pub use lifetime::Lifetime;
pub use macros::{checked_text, parsed, written_as_text};
pub use mode::Mode;
pub use network::{Address, Endpoint, InterfaceAddress, PortRange, Subnet};
pub use path::ImagePath;
pub use switch::switch;
pub use text::{Device, DnsName, FilePath, Host, Line, Name, PlainPath, San, only};
