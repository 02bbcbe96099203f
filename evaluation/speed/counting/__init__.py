"""`m2a count` beside the stack that users build by hand."""
