"""The config: what may be said (`schema`), how layers combine (`load`), and how mistakes are told."""
