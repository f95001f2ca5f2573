"""What a project asks for, and what that comes to on this machine. Nothing here builds."""
