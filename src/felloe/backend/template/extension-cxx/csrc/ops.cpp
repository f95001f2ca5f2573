// The ops' schemas, and their CPU kernels. These few headers compile much sooner than <torch/extension.h>.
#include <ATen/Dispatch.h>
#include <ATen/OpMathType.h>
#include <torch/library.h>

#include "checks.h"

namespace {

at::Tensor scale_add(const at::Tensor& x, const at::Tensor& y, double alpha) {
  check_scale_add(x, y);
  const at::Tensor dense_x = x.contiguous();
  const at::Tensor dense_y = y.contiguous();
  at::Tensor result = x.new_empty(x.sizes());
  AT_DISPATCH_FLOATING_TYPES_AND2(at::kHalf, at::kBFloat16, x.scalar_type(), "scale_add", [&] {
    using math_t = at::opmath_type<scalar_t>;
    const scalar_t* xs = dense_x.const_data_ptr<scalar_t>();
    const scalar_t* ys = dense_y.const_data_ptr<scalar_t>();
    scalar_t* out = result.mutable_data_ptr<scalar_t>();
    for (int64_t i = 0, count = result.numel(); i < count; ++i) {
      out[i] = math_t(alpha) * math_t(xs[i]) + math_t(ys[i]);
    }
  });
  return result;
}

}  // namespace

TORCH_LIBRARY(myops, m) { m.def("scale_add(Tensor x, Tensor y, float alpha) -> Tensor"); }

TORCH_LIBRARY_IMPL(myops, CPU, m) { m.impl("scale_add", scale_add); }
