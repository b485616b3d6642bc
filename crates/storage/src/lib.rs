//! LINSTOR storage, through the Piraeus API.
