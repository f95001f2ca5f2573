// What each op asks of its arguments, on any device.
#pragma once

#include <ATen/core/Tensor.h>

inline void check_scale_add(const at::Tensor& x, const at::Tensor& y) {
  TORCH_CHECK(x.sizes() == y.sizes(), "scale_add: x is ", x.sizes(), " but y is ", y.sizes());
  TORCH_CHECK(x.dtype() == y.dtype(), "scale_add: x is ", x.dtype(), " but y is ", y.dtype());
  TORCH_CHECK(x.device() == y.device(), "scale_add: x is on ", x.device(), " but y is on ", y.device());
}
