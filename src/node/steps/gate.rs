//! When a step runs, as data, so that `plan` and the manual can both explain it.

use std::fmt;

use crate::node::Node;
use crate::release::Span;

pub struct Gate {
    pub span: Span,
    pub conditions: &'static [Condition],
}

pub struct Condition {
    /// Completes "runs when …".
    pub text: &'static str,
    pub holds: fn(&Node) -> bool,
}

impl Gate {
    pub const fn when(conditions: &'static [Condition]) -> Self {
        Self {
            span: Span::ALL,
            conditions,
        }
    }

    pub const fn within(self, span: Span) -> Self {
        Self { span, ..self }
    }

    /// Returns the first requirement that the node does not meet, if there is one.
    pub fn unmet(&self, node: &Node) -> Option<String> {
        match self
            .conditions
            .iter()
            .find(|condition| !(condition.holds)(node))
        {
            Some(condition) => Some(condition.text.to_owned()),
            None => {
                (!self.span.contains(node.version)).then(|| format!("Kubernetes {}", self.span))
            }
        }
    }
}

impl fmt::Display for Gate {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut parts: Vec<_> = self
            .conditions
            .iter()
            .map(|condition| condition.text.to_owned())
            .collect();
        if self.span != Span::ALL {
            parts.push(format!("Kubernetes {}", self.span));
        }
        if parts.is_empty() {
            f.write_str("any node")
        } else {
            f.write_str(&parts.join(", "))
        }
    }
}

/// Declares conditions as `NAME: "text", |node| test;`.
macro_rules! conditions {
    ($($visibility:vis $name:ident: $text:literal, $holds:expr;)+) => {
        $($visibility const $name: $crate::node::steps::gate::Condition =
            $crate::node::steps::gate::Condition { text: $text, holds: $holds };)+
    };
}

pub(crate) use conditions;
