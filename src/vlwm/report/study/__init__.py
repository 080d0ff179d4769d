"""The study's page: the paper's tables and claims beside ours."""
