// The ops' schemas, and their CPU kernels. Only the headers in torch/csrc/stable and torch/headeronly keep to
// the stable ABI, and the build refuses any other.
#include <torch/csrc/stable/library.h>
#include <torch/csrc/stable/ops.h>
#include <torch/headeronly/core/Dispatch_v2.h>

#include <type_traits>

#include "checks.h"

namespace {

using torch::headeronly::ScalarType;
using torch::stable::Tensor;

template <typename scalar_t>
void scale_add_kernel(const Tensor& x, const Tensor& y, const Tensor& result, double alpha) {
  using math_t = std::conditional_t<std::is_same_v<scalar_t, double>, double, float>;
  const scalar_t* xs = x.const_data_ptr<scalar_t>();
  const scalar_t* ys = y.const_data_ptr<scalar_t>();
  scalar_t* out = result.mutable_data_ptr<scalar_t>();
  for (int64_t i = 0, count = result.numel(); i < count; ++i) {
    out[i] = math_t(alpha) * math_t(xs[i]) + math_t(ys[i]);
  }
}

Tensor scale_add(const Tensor& x, const Tensor& y, double alpha) {
  check_scale_add(x, y);
  const Tensor dense_x = torch::stable::contiguous(x);
  const Tensor dense_y = torch::stable::contiguous(y);
  Tensor result = torch::stable::new_empty(x, x.sizes());
  THO_DISPATCH_V2(x.scalar_type(), "scale_add",
                  AT_WRAP([&] { scale_add_kernel<scalar_t>(dense_x, dense_y, result, alpha); }),
                  ScalarType::Double, ScalarType::Float, ScalarType::Half, ScalarType::BFloat16);
  return result;
}

}  // namespace

STABLE_TORCH_LIBRARY(myops, m) { m.def("scale_add(Tensor x, Tensor y, float alpha) -> Tensor"); }

STABLE_TORCH_LIBRARY_IMPL(myops, CPU, m) { m.impl("scale_add", TORCH_BOX(&scale_add)); }
