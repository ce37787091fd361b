"""From a config to checked settings, and from the names in them to parts."""
