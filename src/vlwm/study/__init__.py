"""The paper's whole study: what it runs, running it, and what it finds."""
