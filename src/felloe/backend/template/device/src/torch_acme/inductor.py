"""What Inductor, the default backend of `torch.compile`, needs in order to generate code for the device.

While the device's memory is the host's, Inductor's own C++ generator will do. Once it is not, `Scheduling`
must be a `torch._inductor.scheduler.BaseScheduling` that writes kernels for the device. Until that is
written, `torch.compile(..., backend="aot_eager")` runs the traced graph with the ordinary kernels.
"""

from torch._dynamo.device_interface import CpuInterface, register_interface_for_device
from torch._inductor.codegen import wrapper
from torch._inductor.codegen.common import register_device_op_overrides
from torch._inductor.codegen.cpp import CppScheduling as Scheduling
from torch._inductor.codegen.cpp_wrapper_cpu import CppWrapperCpu as CppWrapperCodegen
from torch._inductor.codegen.cpu_device_op_overrides import CpuDeviceOpOverrides
from torch._inductor.codegen.wrapper_fxir import WrapperFxCodegen

__all__ = ["CppWrapperCodegen", "PythonWrapperCodegen", "Scheduling", "WrapperFxCodegen"]


class PythonWrapperCodegen(wrapper.PythonWrapperCodegen):
    """Writes the Python that allocates tensors and calls the generated kernels."""

    @staticmethod
    def create(is_subgraph, *args, **kwargs):
        if is_subgraph:
            raise NotImplementedError("to compile torch.cond or while_loop for acme, extend inductor.py")
        return PythonWrapperCodegen()

    def generate_kernel_call(self, kernel_name, call_args, **options):
        self.writeline(self.wrap_kernel_call(kernel_name, call_args))


register_interface_for_device("acme", CpuInterface)
register_device_op_overrides("acme", CpuDeviceOpOverrides())
