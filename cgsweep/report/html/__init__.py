"""The HTML report: one file with no script, whose plots are inline SVG."""
