"""One model of how a library is found: the loaders' search orders, and what a platform tag promises."""
