"""Reading and editing containers of GPU code."""
