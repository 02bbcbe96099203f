"""`m2a finetune`: from labelled frames to a folder that the server loads."""
