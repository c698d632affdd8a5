"""From a call to a compiled route: planning is pure and cached, and running is tiny."""
