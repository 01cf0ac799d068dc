"""The papers' claims, put to the test: statistics, intervals and verdicts. docs/claims.md has the method."""
