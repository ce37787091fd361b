"""The HTML report: what is measured for it, and how it is drawn."""
