"""The SQLite file: learned windows, threads' last figures and a ledger. Numbers, ids and names."""
