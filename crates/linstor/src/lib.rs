//! A client for the LINSTOR REST API.
