"""Published methods that M2A is compared with. docs/methods.md says where ours differ."""
