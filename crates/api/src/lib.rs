//! The resource types that Nodeyard serves, and their validation.
