// Under torch.autocast, the ops listed here have their inputs cast. Every other op takes them as they come.
#include <ATen/core/Tensor.h>
#include <ATen/core/dispatch/Dispatcher.h>
#include <torch/library.h>

// From <ATen/autocast_mode.h>, which includes the declaration of every op.
namespace at::autocast {
TORCH_API at::ScalarType get_autocast_dtype(at::DeviceType device_type);
TORCH_API Tensor cached_cast(at::ScalarType to_type, const Tensor& arg, c10::DeviceType device_type);
}  // namespace at::autocast

namespace torch_acme {
namespace {

// These gain from a narrow type.
constexpr const char* kLowerPrecisionOps[] = {
    "addbmm", "addmm", "addmv", "baddbmm", "bmm", "conv1d", "conv2d", "conv3d", "conv_transpose1d",
    "conv_transpose2d.input", "conv_transpose3d.input", "convolution", "linear", "matmul", "mm", "mv", "prelu",
    "scaled_dot_product_attention"};

// These would overflow in one, or lose too much.
constexpr const char* kFloat32Ops[] = {
    "binary_cross_entropy_with_logits", "cross_entropy_loss", "cumsum", "exp", "group_norm", "kl_div", "l1_loss",
    "layer_norm", "log", "log_softmax.int", "logsumexp", "mse_loss", "nll_loss", "pow.Tensor_Scalar", "rsqrt",
    "softmax.int", "softplus", "sum", "sum.dim_IntList"};

void call_with_type(at::ScalarType type, const c10::OperatorHandle& op, torch::jit::Stack* stack) {
  const c10::impl::ExcludeDispatchKeyGuard no_autocast(c10::DispatchKey::AutocastPrivateUse1);
  const auto arguments = stack->end() - op.schema().arguments().size();
  for (auto argument = arguments; argument != stack->end(); ++argument) {
    // This leaves alone integers, doubles, and tensors of other devices.
    if (argument->isTensor()) *argument = at::autocast::cached_cast(type, argument->toTensor(), c10::kPrivateUse1);
  }
  op.callBoxed(stack);
}

void in_lower_precision(const c10::OperatorHandle& op, torch::jit::Stack* stack) {
  call_with_type(at::autocast::get_autocast_dtype(c10::kPrivateUse1), op, stack);
}

void in_float32(const c10::OperatorHandle& op, torch::jit::Stack* stack) { call_with_type(at::kFloat, op, stack); }

}  // namespace

TORCH_LIBRARY_IMPL(_, AutocastPrivateUse1, m) { m.fallback(torch::CppFunction::makeFallthrough()); }

TORCH_LIBRARY_IMPL(aten, AutocastPrivateUse1, m) {
  for (const char* op : kLowerPrecisionOps) {
    m.impl(op, torch::CppFunction::makeFromBoxedFunction<&in_lower_precision>());
  }
  for (const char* op : kFloat32Ops) {
    m.impl(op, torch::CppFunction::makeFromBoxedFunction<&in_float32>());
  }
}

}  // namespace torch_acme
