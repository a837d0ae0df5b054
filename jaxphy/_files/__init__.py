"""Reading and writing that the modules share: array files, atomic writes and safe text."""
