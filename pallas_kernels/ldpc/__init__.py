"""The LDPC decoder's kernel."""
