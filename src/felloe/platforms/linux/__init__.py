"""Linux: the glibc and musl loaders, and the manylinux and musllinux policies."""
