"""The models that a server offers by name, and loading them again."""
