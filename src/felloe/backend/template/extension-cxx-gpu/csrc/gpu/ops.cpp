// The ops on a GPU. Each picks the device, the stream and the type, and launches a kernel.
#include <ATen/Dispatch.h>
#include <c10/core/DeviceGuard.h>
@cuda #include <c10/cuda/CUDAStream.h>
@rocm #include <c10/hip/HIPStream.h>
#include <torch/library.h>

#include "../checks.h"
#include "kernels.h"

namespace {

at::Tensor scale_add(const at::Tensor& x, const at::Tensor& y, double alpha) {
  check_scale_add(x, y);
  const c10::DeviceGuard guard(x.device());
@cuda   const cudaStream_t stream = c10::cuda::getCurrentCUDAStream();
@rocm   const hipStream_t stream = c10::hip::getCurrentHIPStream();
  const at::Tensor dense_x = x.contiguous();
  const at::Tensor dense_y = y.contiguous();
  at::Tensor result = x.new_empty(x.sizes());
  AT_DISPATCH_FLOATING_TYPES_AND2(at::kHalf, at::kBFloat16, x.scalar_type(), "scale_add", [&] {
    const auto status = launch_scale_add(dense_x.const_data_ptr<scalar_t>(), dense_y.const_data_ptr<scalar_t>(),
                                         result.mutable_data_ptr<scalar_t>(), result.numel(), alpha, stream);
@cuda     TORCH_CHECK(status == cudaSuccess, "scale_add: ", cudaGetErrorString(status));
@rocm     TORCH_CHECK(status == hipSuccess, "scale_add: ", hipGetErrorString(status));
  });
  return result;
}

}  // namespace

@rocm // Torch calls an AMD GPU "CUDA" too.
TORCH_LIBRARY_IMPL(myops, CUDA, m) { m.impl("scale_add", scale_add); }
