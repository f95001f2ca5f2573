"""What the commands that write wheels share: open and validate, edit, tag, write."""
