"""Models: each declares its parameters and supplies the engine with a generator, tips and a root rule."""
