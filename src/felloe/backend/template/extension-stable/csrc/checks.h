// What each op asks of its arguments, on any device.
#pragma once

#include <torch/csrc/stable/tensor.h>
#include <torch/headeronly/util/Exception.h>

#include <string>

inline std::string shape_of(const torch::stable::Tensor& tensor) {
  std::string text;
  for (const int64_t size : tensor.sizes()) {
    text += (text.empty() ? "" : ", ") + std::to_string(size);
  }
  return "[" + text + "]";
}

inline void check_scale_add(const torch::stable::Tensor& x, const torch::stable::Tensor& y) {
  using torch::headeronly::toString;
  STD_TORCH_CHECK(x.sizes().equals(y.sizes()), "scale_add: x is ", shape_of(x), " but y is ", shape_of(y));
  STD_TORCH_CHECK(x.scalar_type() == y.scalar_type(), "scale_add: x is ", toString(x.scalar_type()),
                  " but y is ", toString(y.scalar_type()));
  STD_TORCH_CHECK(x.device() == y.device(), "scale_add: x and y are on different devices");
}
