// A CUDA handler for test_ffi.py, written against the headers that jaxlib ships.

#include "xla/ffi/api/ffi.h"

namespace ffi = xla::ffi;

__global__ void ReverseKernel(const float* x, float* y, float scale, size_t count) {
  size_t i = blockIdx.x * blockDim.x + threadIdx.x;
  if (i < count) y[i] = scale * x[count - 1 - i];
}

// y = scale * x[::-1], by way of scratch memory.
static ffi::Error Reverse(cudaStream_t stream, ffi::ScratchAllocator scratch,
                          ffi::Buffer<ffi::F32> x, float scale, ffi::ResultBuffer<ffi::F32> y) {
  size_t count = x.element_count();
  float* staged = static_cast<float*>(*scratch.Allocate(x.size_bytes(), alignof(float)));
  ReverseKernel<<<(count + 255) / 256, 256, 0, stream>>>(x.typed_data(), staged, scale, count);
  cudaError_t status =
      cudaMemcpyAsync(y->typed_data(), staged, x.size_bytes(), cudaMemcpyDeviceToDevice, stream);
  return status == cudaSuccess ? ffi::Error::Success()
                               : ffi::Error::Internal(cudaGetErrorString(status));
}

XLA_FFI_DEFINE_HANDLER_SYMBOL(reverse, Reverse,
                              ffi::Ffi::Bind()
                                  .Ctx<ffi::PlatformStream<cudaStream_t>>()
                                  .Ctx<ffi::ScratchAllocator>()
                                  .Arg<ffi::Buffer<ffi::F32>>()
                                  .Attr<float>("scale")
                                  .Ret<ffi::Buffer<ffi::F32>>());
