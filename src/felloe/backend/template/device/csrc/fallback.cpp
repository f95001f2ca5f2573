// An op with no kernel of its own copies its tensors to the CPU, runs there, and copies the results back.
#include <ATen/native/CPUFallback.h>
#include <ATen/ops/_native_batch_norm_legit.h>
#include <torch/library.h>

namespace torch_acme {
namespace {

void fall_back(const c10::OperatorHandle& op, torch::jit::Stack* stack) {
  // A view made of a copy would silently lose every write.
  at::native::cpu_fallback(op, stack, /*error_on_views=*/true);
}

// Its schema hides that it updates the running statistics, so the fallback would not copy them back.
std::tuple<at::Tensor, at::Tensor, at::Tensor> batch_norm(
    const at::Tensor& input, const std::optional<at::Tensor>& weight, const std::optional<at::Tensor>& bias,
    const std::optional<at::Tensor>& running_mean, const std::optional<at::Tensor>& running_var,
    bool training, double momentum, double eps) {
  at::Tensor mean = running_mean.value_or(at::Tensor()), var = running_var.value_or(at::Tensor());
  if (!mean.defined()) return at::_native_batch_norm_legit(input, weight, bias, training, momentum, eps);
  return at::_native_batch_norm_legit(input, weight, bias, mean, var, training, momentum, eps);
}

}  // namespace

TORCH_LIBRARY_IMPL(_, PrivateUse1, m) {
  m.fallback(torch::CppFunction::makeFromBoxedFunction<&fall_back>());
}

TORCH_LIBRARY_IMPL(aten, PrivateUse1, m) {
  m.impl("native_batch_norm", batch_norm);
  // Torch would send these on to `*_overrideable` ops, which have no CPU kernel to fall back to.
  m.impl("convolution", torch::CppFunction::makeFromBoxedFunction<&fall_back>());
  m.impl("convolution_backward", torch::CppFunction::makeFromBoxedFunction<&fall_back>());
  // Torch would send these on to their `out` forms, whose CPU kernels warn that they resize the output.
  m.impl("mse_loss", torch::CppFunction::makeFromBoxedFunction<&fall_back>());
  m.impl("smooth_l1_loss", torch::CppFunction::makeFromBoxedFunction<&fall_back>());
}

}  // namespace torch_acme
