//! A simulated LINSTOR controller with DRBD, for tests.
