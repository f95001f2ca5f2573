// The ops on a GPU. Each picks the device, the stream and the type, and launches a kernel.
#include <torch/csrc/stable/accelerator.h>
#include <torch/csrc/stable/library.h>
#include <torch/csrc/stable/ops.h>
#include <torch/headeronly/core/Dispatch_v2.h>

#include "../checks.h"
#include "kernels.h"

namespace {

using torch::headeronly::ScalarType;
using torch::stable::Tensor;

template <typename scalar_t>
void launch(const Tensor& x, const Tensor& y, const Tensor& result, double alpha) {
  void* stream = nullptr;
  TORCH_ERROR_CODE_CHECK(aoti_torch_get_current_cuda_stream(x.get_device_index(), &stream));
  const auto status = launch_scale_add(x.const_data_ptr<scalar_t>(), y.const_data_ptr<scalar_t>(),
                                       result.mutable_data_ptr<scalar_t>(), result.numel(), alpha,
@cuda                                        static_cast<cudaStream_t>(stream));
@rocm                                        static_cast<hipStream_t>(stream));
@cuda   STD_TORCH_CHECK(status == cudaSuccess, "scale_add: ", cudaGetErrorString(status));
@rocm   STD_TORCH_CHECK(status == hipSuccess, "scale_add: ", hipGetErrorString(status));
}

Tensor scale_add(const Tensor& x, const Tensor& y, double alpha) {
  check_scale_add(x, y);
  const torch::stable::accelerator::DeviceGuard guard(x.get_device_index());
  const Tensor dense_x = torch::stable::contiguous(x);
  const Tensor dense_y = torch::stable::contiguous(y);
  Tensor result = torch::stable::new_empty(x, x.sizes());
  THO_DISPATCH_V2(x.scalar_type(), "scale_add",
                  AT_WRAP([&] { launch<scalar_t>(dense_x, dense_y, result, alpha); }),
                  ScalarType::Double, ScalarType::Float, ScalarType::Half, ScalarType::BFloat16);
  return result;
}

}  // namespace

@rocm // Torch calls an AMD GPU "CUDA" too.
STABLE_TORCH_LIBRARY_IMPL(myops, CUDA, m) { m.impl("scale_add", TORCH_BOX(&scale_add)); }
