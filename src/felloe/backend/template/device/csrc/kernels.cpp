// The kernels of the ops in ops.yaml. One that is listed there and missing here fails the link.
#include <ATen/Dispatch.h>
#include <ATen/core/Tensor.h>

#include "PrivateUse1NativeFunctions.h"

namespace torch_acme {

at::Tensor PrivateUse1NativeFunctions::neg(const at::Tensor& self) {
  const at::Tensor input = self.contiguous();
  at::Tensor output = input.new_empty(input.sizes());
  AT_DISPATCH_ALL_TYPES_AND_COMPLEX_AND2(at::kHalf, at::kBFloat16, input.scalar_type(), "neg_acme", [&] {
    const scalar_t* from = input.const_data_ptr<scalar_t>();
    scalar_t* to = output.mutable_data_ptr<scalar_t>();
    for (int64_t at = 0, count = input.numel(); at < count; ++at) to[at] = -from[at];
  });
  return output;
}

}  // namespace torch_acme
