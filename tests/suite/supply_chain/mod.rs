//! SBOMs, provenance statements and newer releases.
