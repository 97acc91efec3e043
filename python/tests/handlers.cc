// Handlers for test_ffi.py, written against the headers that jaxlib ships.

#include <memory>
#include <string>

#include "xla/ffi/api/ffi.h"

namespace ffi = xla::ffi;

// y = scale * x + sum(offsets) + len(label) + nested["shift"], by way of scratch memory.
static ffi::Error Affine(ffi::ScratchAllocator scratch, ffi::Buffer<ffi::F32> x, float scale,
                         ffi::Span<const int64_t> offsets, std::string_view label,
                         ffi::Dictionary nested, ffi::ResultBuffer<ffi::F32> y) {
  if (scale == 0) return ffi::Error::InvalidArgument("the scale is zero");
  float* shift = static_cast<float*>(*scratch.Allocate(sizeof(float), alignof(float)));
  *shift = label.size() + *nested.get<int32_t>("shift");
  for (int64_t offset : offsets) *shift += offset;
  for (size_t i = 0; i < x.element_count(); ++i) {
    y->typed_data()[i] = scale * x.typed_data()[i] + *shift;
  }
  return ffi::Error::Success();
}

XLA_FFI_DEFINE_HANDLER_SYMBOL(affine, Affine,
                              ffi::Ffi::Bind()
                                  .Ctx<ffi::ScratchAllocator>()
                                  .Arg<ffi::Buffer<ffi::F32>>()
                                  .Attr<float>("scale")
                                  .Attr<ffi::Span<const int64_t>>("offsets")
                                  .Attr<std::string_view>("label")
                                  .Attr<ffi::Dictionary>("nested")
                                  .Ret<ffi::Buffer<ffi::F32>>());

// Adds to each element its position in memory, in place, and finishes on the thread pool.
static ffi::Future Number(ffi::ThreadPool pool, ffi::Buffer<ffi::F32>,
                          ffi::ResultBuffer<ffi::F32> y) {
  ffi::Promise promise;
  ffi::Future future(promise);
  pool.Schedule([promise, y]() mutable {
    for (size_t i = 0; i < y->element_count(); ++i) y->typed_data()[i] += i;
    promise.SetAvailable();
  });
  return future;
}

XLA_FFI_DEFINE_HANDLER_SYMBOL(number, Number,
                              ffi::Ffi::Bind()
                                  .Ctx<ffi::ThreadPool>()
                                  .Arg<ffi::Buffer<ffi::F32>>()
                                  .Ret<ffi::Buffer<ffi::F32>>());
