"""Code mode for agent frameworks. Each module needs its own framework, and no other."""
