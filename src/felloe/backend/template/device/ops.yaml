# The ops that have kernels of their own. torchgen declares and registers them; csrc/kernels.cpp defines them.
backend: PrivateUse1
cpp_namespace: torch_acme
supported:
  - neg
