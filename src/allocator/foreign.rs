//! Blocks that C code allocates, known by their address alone.
