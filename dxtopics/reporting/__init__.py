"""One self-contained HTML page about a fit, safe to share."""
