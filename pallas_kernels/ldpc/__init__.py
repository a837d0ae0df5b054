"""The LDPC decoder's kernel, and the description of a code, which its XLA version shares."""
