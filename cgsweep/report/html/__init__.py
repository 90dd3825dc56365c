"""The HTML report: Jinja2 templates, and matplotlib plots as inline SVG."""
