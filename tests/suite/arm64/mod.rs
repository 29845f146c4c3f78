//! Baking and booting arm64 images on an amd64 machine.
