// The kernels, as ordinary functions that launch them.
#pragma once

@cuda #include <cuda_runtime_api.h>
@rocm #include <hip/hip_runtime_api.h>

#include <cstdint>

template <typename scalar_t>
@cuda cudaError_t launch_scale_add(const scalar_t* x, const scalar_t* y, scalar_t* out, int64_t count, double alpha,
@cuda                              cudaStream_t stream);
@rocm hipError_t launch_scale_add(const scalar_t* x, const scalar_t* y, scalar_t* out, int64_t count, double alpha,
@rocm                             hipStream_t stream);
