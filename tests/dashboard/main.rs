//! The dashboard, by plain requests and in Chromium.

#![cfg(all(feature = "dashboard", feature = "sqlite"))]

mod access;
mod app;
mod browser;
mod in_browser;
mod mounting;
mod pages;
