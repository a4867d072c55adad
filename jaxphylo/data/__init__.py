"""Trees and trait tables: reading them, matching them, and checking their values."""
