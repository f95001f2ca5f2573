from support.environments import command, loopback_only
from support.index_servers import serve

__all__ = ["command", "loopback_only", "serve"]
