"""The papers' tables, and our measurements beside them."""
