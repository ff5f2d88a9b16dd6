//! When is the next slot? Pure: time is always an argument.
