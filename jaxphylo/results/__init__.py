"""The entry points that fit and test, and their results, whose methods reach every layer below."""
